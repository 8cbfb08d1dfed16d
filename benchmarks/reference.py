"""What the benchmarks share: the data folder's files, and the table of known minimal distortions."""

import csv
import gzip
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import clearance

Row = dict[str, str]

# The table is over the reals and has seven digits.
_PRECISION = 1e-6

load = cache(clearance.load)


def read_rows(path: Path) -> list[Row]:
    with path.open() as file:
        return list(csv.DictReader(file))


def known_distortions(data: Path) -> list[Row]:
    return read_rows(data / "reference" / "min_distortion.csv")


@cache
def images(data: Path) -> Any:
    """The MNIST test set, flat, from 0 to 1."""
    pixels = gzip.decompress((data / "mnist" / "t10k-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)


def ask(question: Callable[..., Any], data: Path, row: Row, **options: Any) -> Any:
    """Put a row of the table to `clearance.min_distortion` or `clearance.certify`, on one core unless told."""
    target = int(row["target"]) if row["target"] else None
    settings = {"norm": row["norm"], "target": target, "domain": (0, 1), "compare": "none", "jobs": 1}
    return question(load(data / row["model"]), images(data)[int(row["index"])], **settings | options)


def overlaps(found: clearance.Distortion, row: Row) -> bool:
    upper = found.upper if found.upper is not None else np.inf
    # A witness need only flip the float32 model, which may differ from the real one by the rounding.
    floor = float(row["lower"] or 0) * (1 - _PRECISION) - found.rounding
    return found.lower <= float(row["upper"]) * (1 + _PRECISION) and upper >= floor


def label(row: Row) -> str:
    model, target = Path(row["model"]).stem, row["target"] or "any"
    return f"{model:17} L{row['norm']:3} {row['index']:>5} to {target:3} U={row['unstable']:3}"
