"""Sets of inputs: a box, or the part of a box within a distance of its centre."""

from dataclasses import dataclass

import numpy as np

from clearance.arrays import Vector


@dataclass(frozen=True, eq=False)
class Ball:
    """Points within `radius` of `centre` in the 1-norm. An L-inf ball is a box and needs none."""

    centre: Vector
    radius: float


@dataclass(frozen=True, eq=False)
class Region:
    """Finite float64 limits on every input, and perhaps a ball whose centre lies within them."""

    lower: Vector
    upper: Vector
    ball: Ball | None = None

    @property
    def centre(self) -> Vector:
        return self.lower / 2 + self.upper / 2 if self.ball is None else self.ball.centre

    @property
    def is_empty(self) -> bool:
        return bool(np.any(self.lower > self.upper))
