"""The shapes of a network's layers, from text such as `conv16k5s2,32`."""

import math
import re
from dataclasses import dataclass

from clearance.errors import InputError

Shape = tuple[int, ...]

DEFAULT_LAYERS = "24,24,24"
MAX_WEIGHTS = 2**24

_LAYER = re.compile(r"([1-9]\d*)|conv([1-9]\d*)k([1-9]\d*)(?:s([1-9]\d*))?(?:p(\d+))?")


@dataclass(frozen=True)
class Geometry:
    """A dense layer has a weight of two axes. A convolution has four: filters, channels, rows and columns."""

    source: Shape
    weight: Shape
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)

    @property
    def is_dense(self) -> bool:
        return len(self.weight) == 2

    @property
    def result(self) -> Shape:
        if self.is_dense:
            return self.weight[:1]
        axes = zip(self.source[1:], self.weight[2:], self.padding, self.stride, strict=True)
        return (self.weight[0], *((length + 2 * pad - window) // step + 1 for length, window, pad, step in axes))

    def holds(self, other: "Geometry") -> bool:
        """Whether this is the other layer, or a wider one of its kind."""
        ours, theirs = ((layer.weight[2:], layer.stride, layer.padding) for layer in (self, other))
        return ours == theirs and self.weight[0] >= other.weight[0]


def plan(layers: str, source: Shape, classes: int) -> list[Geometry]:
    """The hidden layers that the text names, and then the one that gives the class scores."""
    planned = []
    for word in [*filter(None, layers.lower().replace(" ", "").split(",")), str(classes)]:
        if not (match := _LAYER.fullmatch(word)):
            raise InputError(f"--layers: {word[:40]!r} is no layer; give widths and convolutions, as in conv16k5s2,32")
        width, filters, window, stride, padding = (int(part or 0) for part in match.groups())
        if width:
            layer = Geometry(source, (width, math.prod(source)))
        elif len(source) != 3:
            raise InputError(
                f"--layers: {word} needs channels, rows and columns, but gets the shape {source}; "
                "put convolutions first, and give flat inputs a --shape"
            )
        else:
            layer = Geometry(source, (filters, source[0], window, window), (stride or 1,) * 2, (padding,) * 2)
        if min(layer.result) < 1:
            raise InputError(f"--layers: the window of {word} is larger than its input {source}; shrink it")
        planned.append(layer)
        source = layer.result
    if sum(math.prod(layer.weight) + math.prod(layer.result) for layer in planned) > MAX_WEIGHTS:
        raise InputError(f"--layers: that is more than the limit of {MAX_WEIGHTS:,} weights and neurons")
    return planned
