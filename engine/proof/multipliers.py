"""Multipliers: what every search proposes, the rigorous bound consumes and a certificate stores."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from clearance.arrays import Indices, Matrix


class Slopes(IntEnum):
    """How an unstable ReLU with no multiplier of its own gets one: its coefficient times a slope.

    Under a negative coefficient the slope is the chord's, u / (u - l). The rules differ under a positive one.
    """

    ADAPTIVE = 0  # 1 if u > -l, else 0 (CROWN)
    PARALLEL = 1  # the chord's slope again (Wong and Kolter)


@dataclass(frozen=True, eq=False)
class Multipliers:
    """Coefficients that a backward pass puts on the arguments of some activations, one column per bound.

    Any values give a valid bound. `neurons` is sorted and holds no inputs. NaN asks for the default.
    """

    neurons: Indices
    values: Matrix

    @classmethod
    def none(cls, columns: int) -> "Multipliers":
        return cls(np.empty(0, np.int64), np.empty((0, columns)))

    def columns(self, chosen: Indices | slice) -> "Multipliers":
        return Multipliers(self.neurons, self.values[:, chosen])
