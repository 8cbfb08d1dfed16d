"""Which complete search takes a query."""

from clearance.options import SearchOptions
from clearance.search import relu_split
from clearance.search.task import Search
from clearance.solvers.backends import check_pairing


def choose_search(options: SearchOptions) -> Search:
    check_pairing(options.solver, options.encoding)
    if options.solver not in ("auto", "simplex"):
        from clearance.search.outside import outside_search  # Most runs never need it.

        return outside_search(options)
    return relu_split.search
