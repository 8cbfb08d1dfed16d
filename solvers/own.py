"""Our own simplex, behind the interface of the other back ends. The searches call it directly."""

from dataclasses import replace

from clearance.deadline import Deadline
from clearance.solvers import simplex
from clearance.solvers.program import Program, Solution, Status


def solve(program: Program, seconds: float, target: float) -> Solution:
    _, values, duals = simplex.solve(replace(program, matrix=program.sparse.toarray()), Deadline(seconds))
    return Solution(Status.INFEASIBLE) if values is None else Solution(Status.OPTIMAL, values, duals)
