"""From a path or an array to inputs in the model's order, and to labels."""

import hashlib
import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from clearance.arrays import Indices
from clearance.errors import InputError
from clearance.options import Channels
from clearance.runs.inputs import images, stored
from clearance.runs.inputs.layout import Shape, arranged, fits
from clearance.runs.inputs.schema import matched
from clearance.runs.inputs.stored import Array
from clearance.runs.inputs.tables import Table

log = logging.getLogger(__name__)

Data = ArrayLike | os.PathLike[str]

_BLOCK_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Inputs:
    """Values as they were stored, one input for each entry of the first axis."""

    name: str
    values: Array
    # The stored value of white, if these are images.
    white: int | None = None
    is_text: bool = False
    labels: Array | None = None
    feature_names: Sequence[str] | None = None
    file_names: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def short_name(self) -> str:
        return Path(self.name).name

    def take(self, indices: Indices) -> Array:
        """A copy of these inputs, as flat rows."""
        rows = self.values[indices].reshape(len(indices), -1)
        stored.release(self.values)
        return rows

    def blocks(self, indices: Indices) -> Iterator[tuple[Indices, Array]]:
        step = max(1, _BLOCK_VALUES // self.values[0].size)
        for start in range(0, len(indices), step):
            yield (block := indices[start : start + step]), self.take(block)

    def digest(self) -> str:
        """SHA-256 of every value, so the same for the same inputs in another file."""
        digest = hashlib.sha256()
        for _, rows in self.blocks(np.arange(len(self))):
            digest.update(np.ascontiguousarray(rows, "<f8").data)
        return digest.hexdigest()


def read_inputs(
    data: Data,
    model: Shape,
    label_column: str | None,
    channels: Channels | None,
    columns: Sequence[str] | None = None,
    features: tuple[str, ...] | None = None,
) -> Inputs:
    """Inputs for a model whose input has the given shape. A schema's `features` pick named columns."""
    is_image = False
    if not isinstance(data, str | os.PathLike):
        inputs = Inputs("the inputs", as_array(_by_name(data, features, math.prod(model)), "the inputs"))
    else:
        path, member = stored.split(data)
        if path.is_dir():
            names, is_image = images.image_names(path), True
            inputs = replace(_from_images(path, [path / name for name in names], model), file_names=names)
        elif is_image := images.is_image(start := stored.start_of(path)):
            inputs = _from_images(path, [path], model)
        elif (values := stored.read_array(path, member, lambda shape: fits(shape, model))) is not None:
            is_bytes = stored.is_idx(start) and values.dtype == np.uint8
            inputs = Inputs(str(path), values, white=255 if is_bytes else None)
        else:
            with stored.opened(path) as stream:
                inputs = _from_table(str(path), stream, math.prod(model), label_column, columns, features)
    if (label_column or columns) and not inputs.is_text:
        raise InputError(f"{inputs.name}: --label-column and --columns apply only to a CSV file")
    try:
        return replace(inputs, values=arranged(inputs.values, model, channels, is_image=is_image))
    except InputError as error:
        raise InputError(f"{inputs.name}: {error}") from None


def read_labels(data: Data, count: int, classes: int, column: str | None) -> Indices:
    """One class number for each of `count` inputs, from numbers or from one-hot rows."""
    if not isinstance(data, str | os.PathLike):
        return checked_labels(as_array(data, "the labels"), "the labels", count, classes)
    path, member = stored.split(data)
    values = stored.read_array(path, member, lambda shape: shape in ((count,), (count, 1), (count, classes)))
    if values is None:
        with stored.opened(path) as stream:
            table = Table(stream, 1)
            chosen = table.label_column(column)
            columns = table.data_columns if chosen is None else [chosen]
            if len(columns) > 1 and len(columns) not in (count, classes):
                raise InputError(f"it has {len(columns)} columns; pick the labels with --label-column")
            values = np.array(list(table.numbers(columns)))
    return checked_labels(values, str(path), count, classes)


def checked_labels(values: Array, name: str, count: int, classes: int) -> Indices:
    if values.shape == (count, classes) and classes > 1:
        if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()):
            raise InputError(f"{name}: its rows are not one-hot; give one class number for each input")
        values = values.argmax(axis=1)
    if values.size != count or np.squeeze(values).ndim > 1:
        found = f"{values.size:,} labels" if np.squeeze(values).ndim < 2 else f"the shape {values.shape}"
        raise InputError(f"{name}: {found} for {count:,} inputs; give one label for each input in the file")
    values = values.ravel()
    if len(wrong := np.flatnonzero(~np.isin(values, np.arange(classes)))):
        raise InputError(
            f"{name}: the label of input {wrong[0]} is {values[wrong[0]]:g}, "
            f"but the model's classes are 0 to {classes - 1}"
        )
    return values.astype(np.int64)


def as_array(data: object, name: str) -> Array:
    try:
        values = np.asarray(data)
        # A data frame with columns of several types gives objects.
        values = values.astype(np.float64) if values.dtype == object else values
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
    if values.dtype.kind not in "biuf" or not values.size:
        raise InputError(f"{name} must be real numbers, not {values.dtype} of shape {values.shape}")
    return values


def _by_name(data: Any, features: tuple[str, ...] | None, size: int) -> object:
    """The named columns of a pandas frame, or entries of one of its rows."""
    headings = list(data.axes[-1]) if features and hasattr(data, "iloc") else []
    if not features or not any(isinstance(heading, str) for heading in headings):
        return data
    try:
        return data.take(matched(features, [*map(str, headings)], size), axis=data.ndim - 1)
    except InputError as error:
        raise InputError(f"the inputs: {error}") from None


def _from_images(path: Path, files: list[Path], model: Shape) -> Inputs:
    values = stored.gathered(images.read_images(files, math.prod(model)))
    return Inputs(str(path), values, white=int(np.iinfo(values.dtype).max))


def _from_table(
    name: str,
    stream: IO[bytes],
    size: int,
    label_column: str | None,
    chosen: Sequence[str] | None,
    named: tuple[str, ...] | None,
) -> Inputs:
    table = Table(stream, size)
    table.expect_header(named or ())
    columns = table.data_columns if chosen is None else [*map(table.column, chosen)]
    if named and chosen is None and table.header and not all(map(str.isdigit, table.header[1:-1] or "-")):
        columns, chosen = matched(named, table.header, size), named
        if len(named) != size:
            raise InputError(f"the schema lists {len(named):,} columns, but the model takes {size:,} values")
    label = table.label_column(label_column)
    if label_column is None and label in columns and len(columns) == size:
        # The model has room for this column. Only a heading that no feature would have says otherwise.
        label = label if chosen is None and label in table.columns_named("label", "labels") else None
    features = [column for column in columns if column != label]
    if len(features) != size:
        remedy = "pick the features with --columns" if len(features) > size else "give one whole input a row"
        if label is None and len(features) == size + 1:
            remedy = f"name the labels with --label-column, or {remedy}"
        besides = "" if label is None else " besides the labels"
        raise InputError(f"it has {len(features):,} columns{besides}, but the model takes {size:,} values; {remedy}")
    values = stored.gathered(table.numbers(features if label is None else [*features, label]))
    if label is not None and label_column is None:
        log.info("Taking the labels from %s.", table.describe(label))
    return Inputs(
        name,
        values[:, :size],
        is_text=True,
        labels=None if label is None else _last_column(values),
        feature_names=[table.header[column] for column in features] if table.header else None,
    )


def _last_column(values: Array) -> Array:
    whole = Inputs("", values)
    return np.concatenate([rows[:, -1].copy() for _, rows in whole.blocks(np.arange(len(values)))])
