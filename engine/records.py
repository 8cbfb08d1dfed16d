"""What the library returns: frozen records, and the words that they use."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from clearance.options import Arithmetic, Norm

if TYPE_CHECKING:
    from clearance.arrays import Matrix


class Verdict(StrEnum):
    SAT = "sat"
    UNSAT = "unsat"
    UNKNOWN = "unknown"
    TIMED_OUT = "timed-out"
    ERROR = "error"


class Evidence(StrEnum):
    """What a proof rests on."""

    CHECKED = "checked"
    EXACT = "exact"
    SOLVER = "solver"

    def weaker(self, other: Evidence) -> Evidence:
        order = (Evidence.SOLVER, Evidence.CHECKED, Evidence.EXACT)
        return min(self, other, key=order.index)


class Reason(StrEnum):
    """Why a question was left open."""

    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"
    ROUNDING = "rounding"
    OVERFLOW = "overflow"
    MEMORY = "memory"
    RELAXATION = "relaxation"
    ATTACK_ONLY = "attack-only"
    RADIUS_CAP = "radius-cap"
    SOLVER = "solver"


class DistortionStatus(StrEnum):
    MINIMAL = "minimal"
    BRACKET = "bracket"
    MISCLASSIFIED = "misclassified"
    UNREACHABLE = "unreachable"


class CertifyStatus(StrEnum):
    ROBUST = "robust"
    VULNERABLE = "vulnerable"
    MISCLASSIFIED = "misclassified"
    UNKNOWN = "unknown"


class Kind(StrEnum):
    """Which side of the true distortion a method's radius lies on."""

    LOWER = "lower"
    UPPER = "upper"
    ESTIMATE = "estimate"


@dataclass(frozen=True)
class Comparison:
    kind: Kind
    value: float | None
    finished: bool
    seconds: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Distortion:
    """No change smaller than `lower` alters the prediction. The witness, at distance `upper`, does."""

    index: int = 0
    label: int | None
    target: int | None
    norm: Norm
    status: DistortionStatus
    # Infinite when the status is `unreachable`.
    lower: float
    upper: float | None
    rounding: float
    adversarial_label: int | None
    witness: Matrix | None = field(repr=False)
    arithmetic: Arithmetic
    evidence: Evidence
    reason: Reason | None
    compare: Mapping[str, Comparison]
    seconds: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Certification:
    """Whether an input keeps its label within a radius."""

    index: int = 0
    label: int | None
    target: int | None
    norm: Norm
    radius: float
    status: CertifyStatus
    adversarial_label: int | None
    witness: Matrix | None = field(repr=False)
    arithmetic: Arithmetic
    evidence: Evidence
    reason: Reason | None
    # For each compared method, the status that it reaches alone at this radius.
    compare: Mapping[str, CertifyStatus]
    seconds: float
