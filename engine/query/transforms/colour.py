"""Adding to one coordinate of every pixel in HSL space."""

import numpy as np

from clearance.arrays import Matrix, Vector
from clearance.errors import InputError
from clearance.query.transforms.base import Hinge, Layered, clipped
from clearance.query.transforms.canvas import Canvas

# Red, green and blue of the pure colours at hues 0 to 5. Between those each is linear.
_WHEEL = np.array([[1.0, 1, 0, 0, 0, 1], [0, 1, 1, 1, 0, 0], [0, 0, 0, 1, 1, 1]])


class _Colour(Layered):
    """A pixel is `lightness + saturation * room * (pure - 1/2)`. These stay accurate near grey and white."""

    def __init__(self, canvas: Canvas, image: Vector) -> None:
        if canvas.shape[0] != 3:
            raise InputError(
                f"it needs red, green and blue, and the model takes {canvas.shape[0]} "
                f"channel{'s' * (canvas.shape[0] > 1)}; try brightness or contrast"
            )
        super().__init__(canvas, image)
        self.least, most = self.levels.min(axis=0), self.levels.max(axis=0)
        self.chroma, self.lightness = most - self.least, (most + self.least) / 2
        self.room = np.minimum(most + self.least, (1 - most) + (1 - self.least))
        self.is_grey = self.chroma == 0
        self.saturation = self.chroma / np.where(self.is_grey, 1, self.room)
        self.pure = (self.levels - self.least) / np.where(self.is_grey, 1, self.chroma)


class Hue(_Colour):
    """In sixths of a turn: 2 takes red to green."""

    parameters = ("hue",)
    limits = ((-3.0, 3.0),)

    def hinges(self) -> tuple[Matrix, list[Hinge]]:
        red, green, blue = self.pure
        hue = np.choose(self.pure.argmax(axis=0), [green - blue, 2 + blue - red, 4 + red - green])
        # Half a turn either way passes the six whole hues after this one.
        first = np.floor(hue).astype(np.int64) - 3
        corners = self.chroma * _WHEEL[:, (first + np.arange(8)[:, None, None]) % 6]
        bends = np.diff(np.diff(corners, axis=1), axis=1, prepend=0)
        return self.least + corners[:, 0], [Hinge(bends[:, k], hue - (first + k)) for k in range(7)]


class Saturation(_Colour):
    """Grey has no hue, and stays grey."""

    parameters = ("saturation",)
    limits = ((-1.0, 1.0),)

    def hinges(self) -> tuple[Matrix, list[Hinge]]:
        weight = np.where(self.is_grey, 0, self.room * (self.pure - 0.5))
        return self.lightness, clipped(self.saturation, 1.0, weight=weight)


class Lightness(_Colour):
    parameters = ("lightness",)
    limits = ((-1.0, 1.0),)

    def hinges(self) -> tuple[float, list[Hinge]]:
        # The room for colour grows from black to mid-grey, and shrinks again towards white.
        tint = self.saturation * (2 * self.pure - 1)
        return 0.0, [
            Hinge(1 + tint, self.lightness),
            Hinge(-2 * tint, self.lightness - 0.5),
            Hinge(tint - 1, self.lightness - 1),
        ]
