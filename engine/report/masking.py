"""What a run's records say about gradient masking."""

import heapq
from collections import Counter

import numpy as np

from clearance.arrays import Matrix
from clearance.records import Distortion, Kind, Masking

# An attack is far off beyond this many times the distortion. In this share of the cases, that is a finding.
_FAR, _OFTEN = 1.5, 0.25
# One takes a single step and the other counts features, so they are far off on any model.
_CRUDE = ("fgsm", "jsma")
# With a lead of 25 ln 2, a float32 softmax is exactly 1.
_SATURATED = 17.33
_MOST_SURFACES = 3


class MaskingAudit:
    def __init__(self, has_logits: bool) -> None:
        self._has_logits = has_logits
        self._tried, self._far = Counter[str](), Counter[str]()
        self._checked, self._saturated, self._fooled = 0, 0, np.zeros(())
        # The cases in which PGD did worst, each after its rank.
        self._worst: list[tuple[int, int, str, Masking]] = []

    def add(self, record: Distortion) -> None:
        for method, result in record.compare.items():
            if record.upper and result.kind is Kind.UPPER and result.finished and method not in _CRUDE:
                self._tried[method] += 1
                self._far[method] += result.value is None or result.value > _FAR * record.upper
        if masking := record.masking:
            self._checked += 1
            self._fooled = self._fooled + masking.fooled
            self._saturated += self._has_logits and record.target is None and masking.margin > _SATURATED
            title = record.source or f"Input {record.index}"
            title += "" if record.target is None else f", target {record.target}"
            entry = int(np.sum(masking.fooled)), self._checked, title, masking
            self._worst = heapq.nsmallest(_MOST_SURFACES, [*self._worst, entry])

    @property
    def surfaces(self) -> list[tuple[str, Masking]]:
        return [(title, masking) for *_, title, masking in self._worst]

    @property
    def success(self) -> Matrix:
        """For each number of steps and each radius, the share of cases in which PGD succeeded."""
        return np.asarray(self._fooled / self._checked)

    def findings(self) -> list[tuple[bool, str]]:
        """Sentences, each with whether it is a warning."""
        found = [
            _finding(
                f"{method} failed, or needed over {_FAR} times the minimal distortion,",
                self._far[method],
                tried,
                "It makes this model look more robust than it is.",
            )
            for method, tried in self._tried.items()
        ]
        if self._worst:
            masking, missed = self._worst[0][-1], self._checked - int(self._fooled[-1, -1])
            trial = f"{masking.steps[-1]:,} steps and {masking.multiples[-1]:g} times the witness's distance"
            meaning = "The gradients are masked: they do not lead to a witness."
            found.append(_finding(f"With {trial}, PGD failed", missed, self._checked, meaning))
        if self._saturated:
            event = "The label leads by so much that a float32 softmax is exactly 1"
            meaning = "An attack that differentiates that softmax gets a wrong gradient, or none."
            found.append(_finding(event, self._saturated, self._checked, meaning))
        return found


def _finding(event: str, count: int, total: int, meaning: str) -> tuple[bool, str]:
    is_often = count >= _OFTEN * total
    return is_often, f"{event} in {count:,} of {total:,} cases." + f" {meaning}" * is_often
