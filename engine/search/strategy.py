"""Which complete search takes a query."""

from clearance.options import SearchOptions
from clearance.records import Reason
from clearance.search.cases import close_by_cases
from clearance.search.task import Branch, Search, Task
from clearance.solvers.backends import check_pairing


def choose_search(options: SearchOptions) -> Search:
    check_pairing(options.solver, options.encoding)
    if options.solver not in ("auto", "simplex"):
        from clearance.search.outside import outside_search  # Most runs never need it.

        return outside_search(options)
    return _by_simplex


def _by_simplex(task: Task, branch: Branch) -> bool:
    return close_by_cases(task, branch, lambda task, _: task.give_up(Reason.RELAXATION))
