"""A loaded model: its graph, its named tensors, and the original file to replay witnesses on."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearance.arrays import Vector
from clearance.network.graph import Graph


class Head(Enum):
    """A last operation that is left out of the graph, because comparisons can look through it."""

    SOFTMAX = "Softmax"
    LOG_SOFTMAX = "LogSoftmax"
    SIGMOID = "Sigmoid"


@dataclass(frozen=True)
class Port:
    """A named ONNX tensor: row-major, entries `start` to `start + size` of a node. Dynamic axes are 1."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    node: int
    start: int = 0
    # With a head, the node holds the logits that go into it.
    head: Head | None = None

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


@dataclass(frozen=True, eq=False)
class Network:
    """What `clearance.load` returns. It can be pickled and shared between threads."""

    name: str
    digest: str
    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def run(self, point: Vector, *, optimised: bool = True) -> dict[str, NDArray[Any]]:
        """The outputs of the original file in ONNX Runtime, at a flat point cast to the inputs' types."""
        raise NotImplementedError
