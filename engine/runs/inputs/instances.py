"""A list of `onnx,vnnlib,timeout` rows, as VNN-COMP writes them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from clearance.errors import InputError
from clearance.runs.inputs.stored import opened
from clearance.runs.inputs.tables import Row, read_rows, to_number

_MODEL = re.compile(r"\.onnx|^\[", re.IGNORECASE)
# A query over several networks lists them as [('f', 'f.onnx'), ('g', 'g.onnx')].
_NAMED = re.compile(r"""\(\s*['"](.+?)['"]\s*,\s*['"](.+?)['"]\s*\)""")
_HEADINGS = ("onnx|model|network", "vnnlib|query|prop|spec", "time")


@dataclass(frozen=True)
class Listed:
    """Paths as the list spells them."""

    onnx: str
    vnnlib: str
    timeout: float

    @property
    def models(self) -> dict[str, str]:
        """By the network's name in the query, which is empty if there is just one."""
        return dict(_NAMED.findall(self.onnx)) or {"": self.onnx}


def read_instances(path: Path) -> list[Listed]:
    listed, columns = list[Listed](), [0, 1, 2]
    with opened(path) as stream:
        for row in read_rows(stream):
            if any(_MODEL.search(cell) or ".vnnlib" in cell.lower() for cell in row.cells) or (
                len(row.cells) == 3 and to_number(row.cells[2]) is not None
            ):
                listed.append(_listed(row, columns))
            elif (header := _columns(row)) or not listed:
                columns = header or columns
            else:
                raise InputError(f"line {row.line} names no model or query; each row is onnx,vnnlib,timeout")
        if not listed:
            raise InputError("it lists no instance; each row is onnx,vnnlib,timeout")
    return listed


def located(folder: Path, name: str) -> Path:
    """Benchmarks are published gzipped, under lists that name the unzipped files."""
    path = folder / name.replace("\\", "/")
    zipped = path.parent / f"{path.name}.gz"
    return zipped if not path.exists() and zipped.exists() else path


def _columns(row: Row) -> list[int] | None:
    """The order of the columns, if this is a header."""
    found = [
        [column for column, cell in enumerate(row.cells) if re.search(pattern, cell.lower())] for pattern in _HEADINGS
    ]
    columns = [matches[0] if matches else len(row.cells) for matches in found]
    return columns if found[0] and found[1] and len(set(columns)) == 3 else None


def _listed(row: Row, columns: list[int]) -> Listed:
    onnx, vnnlib, seconds = (row.cells[column] if column < len(row.cells) else "" for column in columns)
    if not (onnx and vnnlib) or (len(row.cells) > 3 and columns == [0, 1, 2] and row.cells[3].isdigit()):
        raise InputError(f"line {row.line} has {len(row.cells)} cells; each row is onnx,vnnlib,timeout")
    timeout = to_number(seconds) if seconds else math.inf
    if timeout is None or not timeout >= 0 or re.fullmatch(r"[1-9]\d{0,2},\d{3}", seconds):
        raise InputError(f"line {row.line}: the timeout {seconds!r} is not a plain number of seconds; correct it")
    return Listed(onnx, vnnlib, timeout)
