"""Delimited text: with any usual separator, with or without a header, and with titles and empty rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

import numpy as np

from clearance.arrays import Vector
from clearance.errors import InputError

MAX_LINE_CHARACTERS = 2**26

_LABEL_HEADINGS = ("label", "labels", "class", "target", "y")
_ROW_HEADINGS = ("", "unnamed: 0")
_SAMPLE_LINES = 40
_MISSING = ("na", "n/a", "#n/a", "null", "none", "?", "-")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


def read_rows(stream: IO[bytes], *, header_may_be_comment: bool = False) -> Iterator[Row]:
    """The rows that hold something and are no comment, without spaces around cells or empty last cells."""
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
    lines = _checked(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), header_may_be_comment)
    sample = list(islice(lines, _SAMPLE_LINES))
    separator = _separator(sample)
    lines = chain(sample, lines)
    reader = csv.reader(
        (line.strip() for line in lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    try:
        for cells in reader:
            cells = list(map(str.strip, cells))
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].lower().startswith("sep="):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; check its quotes") from None


def _checked(lines: Iterator[str], header_may_be_comment: bool) -> Iterator[str]:
    started = not header_may_be_comment
    for line in lines:
        if "\0" in line:
            raise InputError("this is no format that Clearance reads; if it is text, save it as UTF-8")
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_CHARACTERS >> 20} MiB")
        if re.match(r"#(?![Nn]/[Aa]|[A-Z/0]+[!?])", line):
            # NumPy writes a header as a comment.
            line = line[1:] if not started and line[1:].lstrip()[:1].isalpha() else "\n"
        else:
            started = started or bool(line.strip())
        yield line


def _separator(sample: list[str]) -> str:
    """The first that most lines hold, titles aside. Commas come late: they may be decimal marks."""
    lines = [re.sub(r'"[^"]*"', '""', line) for line in sample if re.search(r"\d", line)]
    lines = lines[len(lines) // 2 :]
    for separator in "\t;|,":
        if 2 * sum(separator in line for line in lines) > len(lines):
            return separator
    return " " if lines and len(lines[-1].split()) > 1 else ","


def to_number(cell: str) -> float | None:
    text = cell.replace("\N{MINUS SIGN}", "-")
    try:
        return float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(text.lower())


class Table:
    """A header, if there is one, and rows that are read once, as they are asked for."""

    def __init__(self, stream: IO[bytes], numbers: int) -> None:
        """The data starts at the first row that could hold this many numbers, even if some are damaged."""
        self._rows = read_rows(stream, header_may_be_comment=True)
        above: list[Row] = []
        for row in self._rows:
            if 2 * sum(to_number(cell) is not None or cell.lower() in _MISSING for cell in row.cells) >= numbers:
                break
            above = [*above[-_SAMPLE_LINES:], row]
        else:
            raise InputError(f"no row holds {numbers:,} number{'s' * (numbers > 1)}; classes too must be numbers")
        start = [row, *islice(self._rows, _SAMPLE_LINES)]
        if len(start) > 1 and _counts_columns(*start[:2]):
            above.append(start.pop(0))
        self._rows = chain(start, self._rows)
        self.width = Counter(len(row.cells) for row in start).most_common(1)[0][0]
        self.header = next((row.cells for row in reversed(above) if len(row.cells) == self.width), None)
        self._above = above
        self._has_decimal_commas = False
        self._doubt: str | None = None

    def expect_header(self, names: Iterable[str]) -> None:
        """A row that holds one of these names is the header, even if the last columns under it are empty."""
        wanted = {name.strip().casefold() for name in names}
        headers = [row for row in self._above if wanted & {cell.casefold() for cell in row.cells}]
        if headers and (count := len(headers[-1].cells)) < self.width:
            raise InputError(f"line {headers[-1].line} has {count} headings for {self.width} columns; name them all")
        self.header = headers[-1].cells[: self.width] if headers else self.header

    def column(self, name: str) -> int:
        """By its heading in any letter case or, failing that, by its position from 0 or from the end."""
        for spelling in (str, str.casefold):
            if spelling(name.strip()) in (headings := [spelling(heading) for heading in self.header or []]):
                return headings.index(spelling(name.strip()))
        if re.fullmatch(r"-?\d+", name) and -self.width <= int(name) < self.width:
            return int(name) % self.width
        known = f"its columns are {', '.join(self.header[:12])}" if self.header else "it has no header"
        raise InputError(f"no column is named {name!r}: {known}; give a heading, or a position from 0")

    @property
    def data_columns(self) -> list[int]:
        """All but the row numbers that pandas and R write first."""
        return list(range(0 in self.columns_named(*_ROW_HEADINGS), self.width))

    def label_column(self, name: str | None) -> int | None:
        """The one of this name or, with no name, one with a usual heading."""
        if name is not None:
            return self.column(name)
        return next((found[0] for heading in _LABEL_HEADINGS if (found := self.columns_named(heading))), None)

    def columns_named(self, *names: str) -> list[int]:
        return [column for column, heading in enumerate(self.header or []) if heading.casefold() in names]

    def describe(self, column: int) -> str:
        return f"column {self.header[column]!r}" if self.header else f"column {column}"

    def numbers(self, columns: list[int]) -> Iterator[Vector]:
        has_points = False
        for row in self._rows:
            if row.cells == self.header:
                continue
            if len(row.cells) != self.width:
                count = len(row.cells)
                raise InputError(f"line {row.line} has {count} values, not {self.width}; complete or remove it")
            cells = [row.cells[column] for column in columns]
            has_points = has_points or "." in "".join(cells)
            try:
                yield np.array(cells, float)
            except ValueError:
                yield np.array([self._number(row, column) for column in columns])
        if has_points and self._has_decimal_commas:
            raise InputError("its numbers hold both points and commas; use one decimal mark, and no thousands")
        if self._doubt and not self._has_decimal_commas:
            raise InputError(self._doubt)

    def _number(self, row: Row, column: int) -> float:
        cell = row.cells[column]
        where = f"line {row.line}, {self.describe(column)}: {cell[:40]!r}"
        if (value := to_number(cell)) is None:
            raise InputError(f"{where} is not a number; correct it, or remove the row")
        if _MAYBE_THOUSANDS.fullmatch(cell):
            self._doubt = self._doubt or f"{where} may be a decimal or thousands; write it without a comma"
        elif "," in cell:
            self._has_decimal_commas = True
        return value


def _counts_columns(row: Row, following: Row) -> bool:
    """Whether a row is 0, 1, 2 and so on, as pandas heads columns that have no names."""
    counted = [cell for cell in row.cells if cell.casefold() not in (*_LABEL_HEADINGS, "")]
    if counted != [str(position) for position in range(len(counted))]:
        return False
    if len(counted) > 10 or not row.cells[0] or {*map(str.casefold, row.cells)} & {*_LABEL_HEADINGS}:
        return True
    if len(counted) > 1 and counted == row.cells and all("." in cell for cell in following.cells):
        raise InputError(f"line {row.line} may be a header or an input; name the columns, or write 0.0 for 0")
    return False
