"""How each ONNX operator becomes affine maps and activations. A new one is one function in one file."""

from clearance.network.operators import (  # noqa: F401
    convolution,
    elementwise,
    moving,
    piecewise,
    pooling,
    products,
    resizing,
    smooth,
    tabular,
)
from clearance.network.operators.registry import OPERATORS, Call

__all__ = ["OPERATORS", "Call"]
