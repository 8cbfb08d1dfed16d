"""The one kind of problem that encoders make and back ends solve."""

from dataclasses import dataclass, field

import numpy as np

from clearance.arrays import Indices, Matrix, Vector


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise `objective @ v`, where `row_lower <= matrix @ v <= row_upper` and `lower <= v <= upper`.

    Variables have finite bounds. Each of the `pairs` (a, b) names two variables whose lower bound is zero and
    that obey a / upper[a] + b / upper[b] <= 1. If `exclusive`, one of the two must also be zero.
    """

    lower: Vector
    upper: Vector
    matrix: Matrix
    row_lower: Vector
    row_upper: Vector
    objective: Vector
    pairs: Indices = field(default_factory=lambda: np.empty((0, 2), np.int64))
    exclusive: bool = True
