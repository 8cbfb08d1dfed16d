"""The options of `bounds`. This module imports nothing heavy."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clearance.api.keywords import CertifyOptions, Option
from clearance.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FOR_BALLS = ("radius", "norm", "domain", "schema", "features", "scale", "select", "columns", "label_column")
_FOR_MODELS = ("box", "combinations", "output", "mean", "std", "channels", "arithmetic")
_FOR_SEARCHES = ("method", "tolerance", "timeout", "solver", "encoding", "attack", "seed", "jobs")


@dataclass(kw_only=True)
class BoundsOptions(CertifyOptions):
    """Inputs are read as for `certify`, but there are no classes, and no records to resume from."""

    box: Option[str | os.PathLike[str], Path | None] = Option(
        Path, "FILE", "The lower and upper end of every input: CSV, .npy, .npz or .vnnlib."
    )
    combinations: Option[ArrayLike | os.PathLike[str], Any] = Option(
        lambda weights: weights, "FILE", "Rows of weights on the output, each giving one value to bound."
    )
    method: Option[str, str] = Option(str.lower, "M", "exact, or a relaxation such as crown.", "exact")

    def __post_init__(self) -> None:
        for name, usual in vars(_USUAL).items():
            if (
                name not in FOR_BALLS + _FOR_MODELS + _FOR_SEARCHES
                and (vars(self)[name] == usual) is not True
            ):
                raise InputError(f"{name} does not apply to output ranges; leave it out")

    @classmethod
    def entries(cls) -> list[Option[Any, Any]]:
        return [entry for entry in super().entries() if entry.name in FOR_BALLS + _FOR_MODELS + _FOR_SEARCHES]


_USUAL = CertifyOptions()
