"""How a model's flat input is laid out as an image, and which values stand for black and white."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clearance.arrays import Indices, Vector
from clearance.errors import InputError
from clearance.options import Channels


@dataclass(frozen=True, eq=False)
class Canvas:
    # Channels, rows and columns.
    shape: tuple[int, int, int]
    channels: Channels
    # For each flat input: the ends of its domain, and what it shows where the image is moved away or covered.
    black: Vector
    white: Vector
    fill: Vector

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def grid(self) -> Indices:
        """The flat index of each channel, row and column."""
        return grid(self.shape, self.channels)


def grid(shape: tuple[int, int, int], channels: Channels) -> Indices:
    indices = np.arange(math.prod(shape))
    if channels is Channels.FIRST:
        return indices.reshape(shape)
    return np.moveaxis(indices.reshape(*shape[1:], shape[0]), -1, 0)


def layout(shape: tuple[int, ...], channels: Channels | None) -> tuple[tuple[int, int, int], Channels]:
    """The image that an input of this shape holds. A flat one must be square. `channels` settles doubts."""
    size, axes = math.prod(shape), [length for length in shape if length > 1]
    if len(axes) <= 1 and math.isqrt(size) ** 2 == size:
        return (1, math.isqrt(size), math.isqrt(size)), Channels.FIRST
    if len(axes) == 2 and len(shape) < 4:
        return (1, axes[0], axes[1]), Channels.FIRST
    if len(axes) == 1 and 3 * (side := math.isqrt(size // 3)) ** 2 == size:
        readings = dict.fromkeys(Channels, (3, side, side))
    elif len(axes) > 1 and math.prod(shape[-3:]) == size:
        first, middle, last = shape[-3:]
        readings = {Channels.FIRST: (first, middle, last), Channels.LAST: (last, first, middle)}
    else:
        raise InputError(f"the model's input {shape} does not show an image's rows and columns")
    usual = [order for order, reading in readings.items() if reading[0] in (1, 3)]
    if (order := usual[0] if len(usual) == 1 else channels) is None:
        raise InputError(f"the model's input {shape} does not show where colours go; give --channels first or last")
    return readings[order], order
