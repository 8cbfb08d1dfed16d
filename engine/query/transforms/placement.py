"""Moving the image by whole pixels, and covering a square of it."""

from collections.abc import Iterator

import numpy as np

from clearance.arrays import Matrix
from clearance.query.transforms.base import Enumerated

# One larger square covers those whose corners lie in a block with this side.
_BLOCKS = (16, 8, 4, 2)


class Translation(Enumerated):
    """Its size is the longer of the two moves."""

    parameters = ("right", "down")

    @property
    def limits(self) -> list[tuple[float, float]]:
        return [(-length, length) for length in self.canvas.shape[:0:-1]]

    def of_size(self, size: int) -> Matrix:
        moves = np.mgrid[-size : size + 1, -size : size + 1].reshape(2, -1)
        is_within = (abs(moves) <= np.array(self.limits)[:, 1:]).all(axis=0)
        moves = moves[:, is_within & (abs(moves).max(axis=0) == size)]
        return np.asarray(moves[:, np.argsort(abs(moves).sum(axis=0), kind="stable")], np.float64)

    def images(self, points: Matrix) -> Matrix:
        grid, (right, down) = self.canvas.grid, points.astype(np.int64)
        rows, columns = np.indices(grid.shape[1:])[..., None]
        framed = np.pad(grid, ((0, 0), (1, 1), (1, 1)), constant_values=-1)
        sources = np.empty((grid.size, points.shape[1]), np.int64)
        sources[grid] = framed[
            :, (rows - down).clip(-1, grid.shape[1]) + 1, (columns - right).clip(-1, grid.shape[2]) + 1
        ]
        return np.where(sources < 0, self.canvas.fill[:, None], self.image[sources])


class Occlusion(Enumerated):
    """A square that lies wholly inside the image. Its size is its side."""

    parameters = ("side", "row", "column")
    measured = slice(1)

    @property
    def limits(self) -> list[tuple[float, float]]:
        _, rows, columns = self.canvas.shape
        return [(0, min(rows, columns)), (0, rows - 1), (0, columns - 1)]

    def of_size(self, size: int) -> Matrix:
        corners = np.indices([max(0, length - size + 1) for length in self.canvas.shape[1:]]).reshape(2, -1)
        return np.vstack([np.full(corners.shape[1], float(size)), corners])

    def covers(self, points: Matrix) -> Iterator[Matrix]:
        for block in _BLOCKS:
            yield np.vstack([points[0] + block - 1, points[1:] // block * block])

    def images(self, points: Matrix) -> Matrix:
        images = np.tile(self.image, (points.shape[1], 1))
        for image, (side, row, column) in zip(images, points.T.astype(np.int64).tolist(), strict=True):
            covered = self.canvas.grid[:, row : row + side, column : column + side]
            image[covered] = self.canvas.fill[covered]
        return np.ascontiguousarray(images.T)
