"""Reduce a formula to conjunctions of atoms, making each choice only when it is needed."""

from dataclasses import replace

import numpy as np

from clearance.arrays import Vector
from clearance.query.formula import All, AnyOf, shortfall
from clearance.query.query import Witness
from clearance.search.task import Branch, Found, Search, Task


def close_by_cases(task: Task, branch: Branch, search: Search) -> bool:
    """Refute a branch with choices, given a search that takes branches with none."""
    return _Cases(task, search).close(branch)


class _Cases:
    def __init__(self, task: Task, search: Search) -> None:
        self._task, self._search = task, search
        # The choice whose parts last all failed at once. Trying it first spares the choices that had no bearing.
        self._culprit: AnyOf | None = None

    def close(self, branch: Branch) -> bool:
        self._task.deadline.check()
        if branch.bounds.is_crossed:
            self._task.trace.close_crossed(np.array([branch.number]))
            return True
        if not branch.choices:
            return self._search(self._task, branch)
        choice = self._forced_choice(branch)
        if choice is not None:
            return self._split(branch, choice, branch.bounds.lower[self._task.query.atoms])

        # Leave the choices out. Either that is refuted too, or its solution shows which choice matters.
        mark = self._task.trace.mark()
        relaxed = replace(self._task, query=replace(self._task.query, formula=All(branch.atoms), replay=accept))
        try:
            if self._search(relaxed, replace(branch, choices=())):
                self._task.evidence = self._task.evidence.weaker(relaxed.evidence)
                return True
            point = branch.bounds.region.centre
        except Found as found:
            point = found.witness.point
            self._task.offer(point[:, None])
        self._task.trace.roll_back(mark)
        atoms = self._task.query.graph.evaluate(point[:, None])[-1]
        violated = [choice for choice in branch.choices if shortfall(choice, atoms)[0] >= 0] or branch.choices
        choice = self._culprit if self._culprit in violated else None
        return self._split(branch, choice or violated[0], atoms[:, 0])

    def _forced_choice(self, branch: Branch) -> AnyOf | None:
        """The only choice, or one that the bounds leave at most one part of."""
        if len(branch.choices) == 1:
            return branch.choices[0]
        least = branch.bounds.lower[self._task.query.atoms, None]
        for choice in branch.choices:
            if sum(shortfall(part, least)[0] <= 0 for part in choice.parts) <= 1:
                return choice
        return None

    def _split(self, branch: Branch, choice: AnyOf, atom_values: Vector) -> bool:
        first = self._task.trace.fresh(len(choice.parts))
        self._task.trace.cases(np.array([branch.number]), choice, np.array([first]))
        rest = replace(branch, choices=tuple(other for other in branch.choices if other is not choice))
        # The likeliest part first: a witness there saves refuting the others.
        order = np.argsort([shortfall(part, atom_values[:, None])[0] for part in choice.parts])
        self._culprit = choice
        closed = [self.close(rest.asserting(choice.parts[part], first + int(part))) for part in order]
        return all(closed)


def accept(point: Vector) -> Witness:
    """In place of a replay, for a relaxed query whose solutions only guide the search."""
    return Witness(point, {})
