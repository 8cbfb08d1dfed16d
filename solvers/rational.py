"""Shrink a program in exact rationals. An exact solver slows sharply with more rows and longer numbers."""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from clearance.solvers.program import Program, Row

Form = dict[int, Fraction]

# A form's key for its constant term.
_ONE = -1
# What a coarse row keeps of its largest term.
_BITS = 20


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
        forms = {int(index): {_ONE: Fraction(program.lower[index])} for index in np.flatnonzero(is_pinned)}
        definitions, rows = set(program.definitions.tolist()), []
        for number, (entries, low, high) in enumerate(program.rows()):
            defined = max(entries)[0] if number in definitions else None
            form: Form = defaultdict(Fraction)
            for variable, coefficient in entries:
                if variable != defined:
                    factor = Fraction(coefficient)
                    for other, weight in forms.get(variable, {variable: Fraction(1)}).items():
                        form[other] += factor * weight
            if defined is None:
                constant = form.pop(_ONE, Fraction(0))
                rows.append(Row(list(form.items()), _moved(low, -constant), _moved(high, -constant)))
            else:
                form[_ONE] -= Fraction(low)
                forms[defined] = form
                rows.append(Row([], -math.inf, math.inf))
        return cls(program, forms, rows)

    def completed(self, values: list[Fraction]) -> list[Fraction]:
        """A solution of these rows, with the values of the variables that they lack."""
        known = [*values, Fraction(1)]
        for variable, form in self.forms.items():
            known[variable] = sum((weight * known[other] for other, weight in form.items()), Fraction(0))
        return known[:-1]

    def quiet_rows(self) -> list[Row]:
        """The rows with the noise at zero: fewer solutions."""
        noise = set(self.program.noise.tolist())
        return [row._replace(entries=[term for term in row.entries if term[0] not in noise]) for row in self.rows]

    def coarse_rows(self) -> list[Row]:
        """The rows with short coefficients and no noise, widened by what that loses: more solutions."""
        noise = set(self.program.noise.tolist())
        sizes = [Fraction(size) for size in np.maximum(abs(self.program.lower), abs(self.program.upper))]
        rows = []
        for entries, low, high in self.rows:
            largest = max((abs(Fraction(weight)) * sizes[variable] for variable, weight in entries), default=0)
            step, kept, lost = _power_of_two(largest) / 2**_BITS, [], Fraction(0)
            for variable, weight in entries:
                grain = step / _power_of_two(sizes[variable])
                short = 0 if variable in noise else round(Fraction(weight) / grain) * grain
                lost += abs(Fraction(weight) - short) * sizes[variable]
                kept += [(variable, short)] if short else []
            low = low if low == -math.inf else math.floor((Fraction(low) - lost) / step) * step
            high = high if high == math.inf else math.ceil((Fraction(high) + lost) / step) * step
            rows.append(Row([*kept], low, high))
        return rows


def _moved(limit: float | Fraction, shift: Fraction) -> float | Fraction:
    return limit if math.isinf(limit) else Fraction(limit) + shift


def _power_of_two(size: float | Fraction) -> Fraction:
    return Fraction(2) ** math.frexp(size)[1]
