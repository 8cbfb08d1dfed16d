"""The cases of a formula: the conjunctions that every box must refute one by one."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clearance.arrays import Indices
from clearance.proof.trace import Trace
from clearance.query.formula import All, Atom, Formula
from clearance.search.task import Branch


def count_cases(formula: Formula) -> int:
    if isinstance(formula, Atom):
        return 1
    counts = map(count_cases, formula.parts)
    return math.prod(counts) if isinstance(formula, All) else sum(counts)


class Cases:
    """A branch with its choices made in every possible way."""

    def __init__(self, branch: Branch) -> None:
        self._choice = branch.choices[0] if branch.choices else None
        rest = replace(branch, choices=branch.choices[1:])
        self._parts = (
            [Cases(rest.asserting(part, branch.number)) for part in self._choice.parts] if self._choice else []
        )
        # Cases that the bounds do not rule out already.
        self.possible: list[Branch] = [case for part in self._parts for case in part.possible]
        if not self._choice and not branch.bounds.is_crossed:
            self.possible = [branch]

    def split(self, trace: Trace, numbers: Indices) -> Iterator[Indices]:
        """Split branches by cases. Yields the new numbers for each possible case, and closes the others."""
        if self._choice:
            count = len(self._parts)
            children = trace.fresh(count * len(numbers)) + count * np.arange(len(numbers))
            trace.cases(numbers, self._choice, children)
            for index, part in enumerate(self._parts):
                yield from part.split(trace, children + index)
        elif self.possible:
            yield numbers
        else:
            trace.close_crossed(numbers)
