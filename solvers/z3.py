"""The Z3 back end, in exact rationals. It reads SMT-LIB text far faster than it takes terms one by one."""

from fractions import Fraction
from typing import Any

import numpy as np
import z3

from clearance.solvers import smtlib
from clearance.solvers.program import Program, Solution, Status


def solve(program: Program, seconds: float, target: float) -> Solution:
    context = z3.Context()
    assertions, variables = parse(program, context)
    solver = z3.Solver(ctx=context)
    solver.add(assertions)
    answer = solver.check()
    if answer != z3.sat:
        if answer == z3.unknown and "memory" in solver.reason_unknown():
            raise MemoryError
        return Solution(Status.INFEASIBLE if answer == z3.unsat else Status.UNKNOWN)
    values = _values(solver.model(), variables)
    if not program.objective.any():
        return Solution(Status.OPTIMAL, values)
    if program.objective @ values <= target:
        return Solution(Status.FEASIBLE, values)

    used = np.flatnonzero(program.objective)
    objective = z3.Sum([number(program.objective[index], context) * variables[index] for index in used])
    if target > -np.inf:
        solver = z3.Solver(ctx=context)
        solver.add(assertions, objective <= number(target, context))
        if solver.check() == z3.sat:
            return Solution(Status.FEASIBLE, _values(solver.model(), variables))
    optimiser = z3.Optimize(ctx=context)
    optimiser.add(assertions)
    optimiser.minimize(objective)
    if optimiser.check() == z3.sat:
        return Solution(Status.OPTIMAL, _values(optimiser.model(), variables))
    return Solution(Status.FEASIBLE, values)


def parse(program: Program, context: Any, prefix: str = "") -> tuple[Any, list[Any]]:
    """A lowered program's constraints as Z3 assertions, and its variables."""
    assertions = z3.parse_smt2_string("\n".join(smtlib.commands(program, prefix)), ctx=context)
    integers = set(program.integers.tolist())
    names = enumerate(program.all_names()[0])
    return assertions, [(z3.Int if i in integers else z3.Real)(prefix + name, context) for i, name in names]


def number(value: float, context: Any) -> Any:
    """The float's exact value. `RealVal` alone would read its shortest decimal."""
    return z3.RealVal(str(Fraction(value)), context)


def _values(model: Any, variables: list[Any]) -> Any:
    return np.array([float(Fraction(model.eval(variable, True).as_string())) for variable in variables])
