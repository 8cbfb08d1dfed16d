"""Shrink a program in exact rationals. An exact solver slows sharply with more rows and longer numbers."""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from clearance.solvers.program import Program, Row

# A form's key for its constant term.
_ONE = -1
# What a coarse row keeps of its largest term.
_BITS = 20


class Form(NamedTuple):
    """A linear form over one denominator, a power of two. Sums of fractions would take many times as long."""

    numerators: dict[int, int]
    denominator: int = 1

    @classmethod
    def total(cls, terms: list[tuple[float, "Form"]]) -> "Form":
        ratios = [(*factor.as_integer_ratio(), form) for factor, form in terms]
        denominator = max((below * form.denominator for _, below, form in ratios), default=1)
        numerators: dict[int, int] = defaultdict(int)
        for above, below, form in ratios:
            factor = above * denominator // (below * form.denominator)
            for variable, numerator in form.numerators.items():
                numerators[variable] += factor * numerator
        return cls(numerators, denominator)

    def weights(self) -> dict[int, Fraction]:
        return {variable: Fraction(numerator, self.denominator) for variable, numerator in self.numerators.items()}


@dataclass(frozen=True, eq=False)
class Substituted:
    """The program's rows, with each pinned or defined variable replaced by its form in the others."""

    program: Program
    forms: dict[int, Form]
    rows: list[Row]

    @classmethod
    def of(cls, program: Program) -> "Substituted":
        is_pinned = program.lower == program.upper
        is_pinned[program.pairs] = is_pinned[program.integers] = False
        one = Form({_ONE: 1})
        forms = {int(index): Form.total([(program.lower[index], one)]) for index in np.flatnonzero(is_pinned)}
        definitions, rows = set(program.definitions.tolist()), []
        for number, (entries, low, high) in enumerate(program.rows()):
            defined = max(entries)[0] if number in definitions else None
            terms = [(float(factor), forms.get(at) or Form({at: 1})) for at, factor in entries if at != defined]
            if defined is None:
                weights = Form.total(terms).weights()
                constant = weights.pop(_ONE, Fraction(0))
                rows.append(Row(list(weights.items()), _moved(low, -constant), _moved(high, -constant)))
            else:
                forms[defined] = Form.total([*terms, (-float(low), one)])
                rows.append(Row([], -math.inf, math.inf))
        return cls(program, forms, rows)

    def completed(self, values: list[Fraction]) -> list[Fraction]:
        """A solution of these rows, with the values of the variables that they lack."""
        known = [*values, Fraction(1)]
        for variable, form in self.forms.items():
            known[variable] = sum((weight * known[other] for other, weight in form.weights().items()), Fraction(0))
        return known[:-1]

    def quiet_rows(self) -> list[Row]:
        """The rows with the noise at zero: fewer solutions."""
        noise = set(self.program.noise.tolist())
        return [row._replace(entries=[term for term in row.entries if term[0] not in noise]) for row in self.rows]

    def coarse_rows(self) -> list[Row]:
        """The rows with short coefficients and no noise, widened by what that loses: more solutions."""
        noise = set(self.program.noise.tolist())
        sizes = [Fraction(size) for size in np.maximum(abs(self.program.lower), abs(self.program.upper))]
        powers, rows = [math.frexp(size)[1] for size in sizes], []
        for entries, low, high in self.rows:
            largest = max((abs(Fraction(weight)) * sizes[variable] for variable, weight in entries), default=0)
            power, kept, lost = math.frexp(largest)[1] - _BITS, [], Fraction(0)
            step = _power_of_two(power)
            for variable, weight in entries:
                grain = _power_of_two(power - powers[variable])
                short = 0 if variable in noise else round(weight / grain) * grain
                lost += abs(Fraction(weight) - short) * sizes[variable]
                kept += [(variable, short)] if short else []
            low = low if low == -math.inf else math.floor((Fraction(low) - lost) / step) * step
            high = high if high == math.inf else math.ceil((Fraction(high) + lost) / step) * step
            rows.append(Row([*kept], low, high))
        return rows


def _moved(limit: float | Fraction, shift: Fraction) -> float | Fraction:
    return limit if math.isinf(limit) else Fraction(limit) + shift


@cache
def _power_of_two(exponent: int) -> Fraction:
    return Fraction(2) ** exponent
