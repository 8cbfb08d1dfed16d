"""Batches of input boxes, and the order in which they are taken."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clearance.arrays import Indices, Mask, Matrix, Vector

# Boxes wait in groups of at most this many boxes, bytes and multiplications, and a batch is a few groups.
_GROUP_BOXES, _GROUP_BYTES, _GROUP_COST, _BATCH_GROUPS = 64, 2**19, 2**30, 8
# Past this many bytes of waiting boxes, the search goes depth first.
_MEMORY = 2**27


@dataclass(eq=False)
class Boxes:
    """One row for each box, which is a branch of the proof."""

    numbers: Indices
    # Proved bounds on the free inputs, then on the neurons that were unstable at the start.
    lower: Matrix
    upper: Matrix
    # For each case of the formula: whether it still stands, the slopes that its next proposal starts from,
    # and its last multipliers. Those that refuted a case refute it in every smaller box too.
    standing: Mask
    slopes: Matrix
    multipliers: Matrix
    # Low where a counterexample seems likely.
    rank: Vector
    # Signs, over its ancestors too, that halving has stopped paying.
    strikes: Indices

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: Indices | Mask) -> "Boxes":
        return Boxes(*(values[chosen] for values in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> "Boxes":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def bytes(self) -> int:
        return sum(values.nbytes for values in vars(self).values())


class Frontier:
    """The open boxes. The likeliest go first while memory allows, and otherwise the deepest."""

    def __init__(self, root: Boxes, box_cost: int) -> None:
        self._group = min(_GROUP_BOXES, _GROUP_BYTES // root.bytes + 1, _GROUP_COST // (box_cost + 1) + 1)
        self._room = _MEMORY // (self._group * root.bytes)
        self._round = self.added = 0
        self._waiting = [(self._round, root)]

    def add(self, boxes: Boxes) -> None:
        self.added += len(boxes)
        order = np.argsort(boxes.rank, kind="stable")
        self._waiting += [
            (self._round, boxes[order[at : at + self._group]]) for at in range(0, len(boxes), self._group)
        ]

    def take(self, threads: int) -> list[list[Boxes]]:
        """A batch for each thread, as far as the boxes go. Its groups are left for that thread to join."""
        self._round += 1
        is_full = len(self._waiting) > self._room
        self._waiting.sort(key=lambda entry: (entry[0] * is_full, -entry[1].rank[0]))
        # Going depth first, each level may leave a batch behind.
        count = threads * (_BATCH_GROUPS if len(self._waiting) < 2 * self._room else 1)
        taken = [group for _, group in self._waiting[-count:]]
        del self._waiting[-count:]
        return [taken[first::threads] for first in range(min(threads, len(taken)))]
