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
