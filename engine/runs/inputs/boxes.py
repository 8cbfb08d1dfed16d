"""A box of inputs, and weights on outputs, from arrays or files."""

import math
import zipfile
from pathlib import Path

import numpy as np

from clearance.arrays import Matrix
from clearance.errors import InputError
from clearance.options import Channels
from clearance.runs.inputs import stored
from clearance.runs.inputs.layout import Shape
from clearance.runs.inputs.reading import Data, read_inputs
from clearance.runs.inputs.tables import Table

_HEADINGS = (("lower", "min", "low", "lo"), ("upper", "max", "high", "hi"))


def read_box(path: Path, model: Shape, channels: Channels | None) -> Matrix:
    """Two flat rows, lower and upper. A table may instead have a row for each input and those as columns."""
    size, kinds = math.prod(model), path.name.lower().split(".")[1:]
    if "npz" in kinds:
        with stored.opened(path) as stream, zipfile.ZipFile(stream) as archive:
            is_named = "lower.npy" in archive.namelist()
        if is_named:
            return _two(path, np.vstack([rows_of(f"{path}:{end}", model, channels) for end in ("lower", "upper")]))
    elif "npy" not in kinds and (columns := _as_columns(path, size)) is not None:
        return columns
    return _two(path, rows_of(path, model, channels))


def _two(path: Path, rows: Matrix) -> Matrix:
    if len(rows) != 2:
        raise InputError(f"{path}: it holds {len(rows):,} inputs; a box is two, the lower ends and the upper")
    return rows


def rows_of(data: Data, shape: Shape, channels: Channels | None = None) -> Matrix:
    values = read_inputs(data, shape, None, channels).values
    return np.array(values, np.float64).reshape(len(values), -1)


def _as_columns(path: Path, size: int) -> Matrix | None:
    with stored.opened(path) as stream:
        table = Table(stream, min(2, size))
        columns = [found[0] for names in _HEADINGS if (found := table.columns_named(*names))]
        if len(columns) < 2:
            if table.width != 2 or (size == 2 and table.header):
                return None
            if size == 2:
                raise InputError("its rows may be inputs or ends; name the inputs, or head it lower,upper")
            columns = [0, 1]
        if len(ends := np.array(list(table.numbers(columns)))) != size:
            raise InputError(f"it has {len(ends):,} rows of ends, but the model takes {size:,} values")
    return ends.T
