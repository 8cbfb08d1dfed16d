"""Which complete search takes a query."""

from clearance.options import SearchOptions
from clearance.records import Reason
from clearance.search.cases import close_by_cases
from clearance.search.task import Branch, Search, Task


def choose_search(options: SearchOptions) -> Search:
    return _by_simplex


def _by_simplex(task: Task, branch: Branch) -> bool:
    return close_by_cases(task, branch, lambda task, _: task.give_up(Reason.RELAXATION))
