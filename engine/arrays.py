"""Names for the kinds of array that the package passes around.

A batch is a matrix with one *column* per member, so that kernels vectorise across the batch.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.floating[Any]]
Matrix = NDArray[np.floating[Any]]
Indices = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]


def as_columns(values: Vector | Matrix) -> Matrix:
    """A batch as it is, or a vector as a batch of one."""
    return values if values.ndim == 2 else values[:, None]
