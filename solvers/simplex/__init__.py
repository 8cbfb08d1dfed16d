"""Our own back end: a dense dual simplex that splits exclusive pairs."""

import numpy as np

from clearance.arrays import Matrix, Vector
from clearance.deadline import Deadline
from clearance.solvers.program import Program
from clearance.solvers.simplex.layout import Layout
from clearance.solvers.simplex.tree import Tree


def solve(program: Program, deadline: Deadline) -> tuple[float, Vector | None, Vector | None]:
    """The least objective and a point that attains it, or infinity and None if there is no point.

    The row duals come last, if the program needed no split. For an empty one they lie far along a ray.
    """
    tree = Tree(Layout.of(program)).start(minimising=True)
    ceiling = tree.least
    duals: Matrix = np.empty((0, 0))
    while tree.open_nodes:
        deadline.check()
        duals = tree.advance().duals
    row_duals = duals[:, 0] if tree.nodes == 1 else None
    return (tree.least, tree.point, row_duals) if tree.least < ceiling else (np.inf, None, row_duals)
