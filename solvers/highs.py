"""The HiGHS back end, for linear and mixed-integer programs."""

from typing import Any

import highspy
import numpy as np

from clearance.errors import SolverError
from clearance.solvers.program import Program, Solution, Status


def solve(program: Program, seconds: float, target: float) -> Solution:
    highs = highspy.Highs()
    options: dict[str, Any] = {"output_flag": False, "threads": 1, "time_limit": seconds}
    if len(program.integers):
        options["objective_target"] = target
        # Heuristics that solve smaller MIPs take most of the time of a proof, where they can find nothing.
        options |= {f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "root_reduced_cost")}
    for name, value in options.items():
        _checked(highs.setOptionValue(name, value), f"the option {name}")
    _checked(highs.passModel(_model(program)), "the program")
    _checked(highs.run(), "to solve")

    status, solution, kinds = highs.getModelStatus(), highs.getSolution(), highspy.HighsModelStatus
    if status == kinds.kMemoryLimit:
        raise MemoryError
    # Every variable is bounded, so no program is unbounded.
    if status in (kinds.kInfeasible, kinds.kUnboundedOrInfeasible):
        return Solution(Status.INFEASIBLE)
    if status not in (kinds.kOptimal, kinds.kObjectiveTarget):
        return Solution(Status.UNKNOWN)
    return Solution(
        Status.OPTIMAL if status == kinds.kOptimal else Status.FEASIBLE,
        np.array(solution.col_value),
        np.array(solution.row_dual) if solution.dual_valid else None,
    )


def _model(program: Program) -> Any:
    model: Any = highspy.HighsLp()
    rows = program.sparse
    model.num_row_, model.num_col_ = rows.shape
    model.col_cost_, model.col_lower_, model.col_upper_ = program.objective, program.lower, program.upper
    model.row_lower_, model.row_upper_ = program.row_lower, program.row_upper
    matrix = model.a_matrix_
    matrix.format_ = highspy.MatrixFormat.kRowwise
    matrix.start_, matrix.index_, matrix.value_ = rows.indptr, rows.indices, rows.data
    if len(program.integers):
        whole, kinds = np.isin(np.arange(len(program.lower)), program.integers), highspy.HighsVarType
        model.integrality_ = [kinds.kInteger if is_whole else kinds.kContinuous for is_whole in whole]
    return model


def _checked(status: Any, what: str) -> None:
    if status == highspy.HighsStatus.kError:
        raise SolverError(f"HiGHS refused {what}")
