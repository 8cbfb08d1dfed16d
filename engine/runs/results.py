"""Reading a results folder. Every later release must read what this one writes: see docs/runs.md."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clearance import records
from clearance.arrays import Matrix
from clearance.errors import InputError
from clearance.options import Arithmetic, Norm
from clearance.records import FORMAT, Certification, Comparison, Distortion, Instance, Record
from clearance.runs.job import Key
from clearance.runs.summaries import CertifySummary, DistortionSummary, InstanceSummary, Summary

RUN, RESULTS, PENDING = "run.json", "results.jsonl", "pending.jsonl"
WITNESSES, ORIGINALS = "witnesses", "originals"

_RECORDS: dict[str, type[Record]] = {"distortion": Distortion, "certify": Certification, "batch": Instance}
_WORDS: dict[str, Callable[[str], object]] = {
    "norm": Norm,
    "arithmetic": Arithmetic,
    "evidence": records.Evidence,
    "reason": records.Reason,
    "verdict": records.Verdict,
}


class Place(NamedTuple):
    file: str
    offset: int
    # The record's time limit, or infinity if it is finished. Of a case's records, the greatest counts.
    had: float
    # Whether results.jsonl has a line for the case, be it this one or an older one.
    is_listed: bool


class Results:
    """The records in a folder that `--out` wrote, in order of index and target, read as needed."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.run = _read_run(self.path)
        self.kind: str = self.run["command"]
        self.places: dict[Key, Place] = {}
        # Where each file's last whole line ends, and whether results.jsonl is all that is needed, in order.
        self.lengths = {RESULTS: 0, PENDING: 0}
        self.is_tidy = not (self.path / PENDING).exists()
        self.has_dead_lines = False
        for file in (RESULTS, PENDING):
            if (self.path / file).exists():
                self._scan(file)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Any]:
        return (self.with_arrays(record) for record in self.without_arrays())

    def without_arrays(self) -> Iterator[Any]:
        return (self.record(key) for key in sorted(self.places, key=rank))

    @property
    def summary(self) -> Summary[Any]:
        summary: Summary[Any] = InstanceSummary()
        if self.kind != "batch":
            has_labels, method = self.run["identity"]["labels"] is not None, self.run["identity"]["method"]
            summary = CertifySummary(has_labels) if self.kind == "certify" else DistortionSummary(has_labels, method)
        for record in self.without_arrays():
            summary.add(record)
        return summary

    def line(self, key: Key) -> bytes:
        with (self.path / self.places[key].file).open("rb") as file:
            file.seek(self.places[key].offset)
            return file.readline()

    def record(self, key: Key) -> Any:
        return self._parse(self.line(key))

    def with_arrays(self, record: Any) -> Any:
        if record.witness_file is None:
            return record
        original = None if self.kind == "batch" else self._array(original_file(record.index))
        return replace(record, witness=self._array(record.witness_file), original=original)

    def note(self, record: Record, file: str, offset: int) -> None:
        """Take account of a record's line."""
        known = self.places.get(record.key)
        is_listed = file == RESULTS or (known is not None and known.is_listed)
        place = Place(file, offset, math.inf if record.finished else record.timeout or 0.0, is_listed)
        if known or file == PENDING or (self.places and rank(next(reversed(self.places))) > rank(record.key)):
            self.is_tidy = False
        self.places[record.key] = place if not known or place.had >= known.had else known._replace(is_listed=is_listed)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()

    def _scan(self, name: str) -> None:
        with (self.path / name).open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    # The writer was stopped in the middle of it.
                    break
                try:
                    record = self._parse(line) if line.strip() else None
                except (ValueError, TypeError, KeyError, AttributeError):
                    raise InputError(
                        f"{self.path / name}: line {number} is damaged; delete it to have that case redone"
                    ) from None
                if record and self._has_arrays(record):
                    self.note(record, name, self.lengths[name])
                else:
                    self.has_dead_lines = True
                self.lengths[name] += len(line)

    def _parse(self, line: bytes) -> Record:
        values, kind = json.loads(line), _RECORDS[self.kind]
        values["witness_file"], values["witness"] = values["witness"], None
        values |= {name: word(values[name]) for name, word in _WORDS.items() if values.get(name) is not None}
        if values.get("changes") is not None:
            values["changes"] = tuple(records.Change(**change) for change in values["changes"])
        if kind is Certification:
            values["status"] = records.CertifyStatus(values["status"])
            values["compare"] = {name: records.CertifyStatus(word) for name, word in values["compare"].items()}
        if kind is Distortion:
            values["status"] = records.DistortionStatus(values["status"])
            values["compare"] = {name: _comparison(entry) for name, entry in values["compare"].items()}
            values["masking"] = values.get("masking") and records.Masking(**values["masking"])
            values |= {name: math.inf for name in ("lower", "rounding") if values[name] is None}
        return kind(**{entry.name: values[entry.name] for entry in fields(kind) if entry.name in values})

    def _has_arrays(self, record: Record) -> bool:
        """A power cut can keep a line but lose the files that were written before it."""
        if record.witness_file is None:
            return True
        if Path(record.witness_file).parent != Path(WITNESSES):
            raise InputError(f"{self.path}: the witness {record.witness_file!r} is not in {WITNESSES}/")
        names = [record.witness_file] + [original_file(record.index)] * (self.kind != "batch")
        return all((self.path / name).is_file() and (self.path / name).stat().st_size for name in names)

    def _array(self, name: str) -> Matrix:
        try:
            values: Matrix = np.load(self.path / name)
        except (ValueError, EOFError):
            raise InputError(f"{self.path / name} is damaged; delete it to have that case redone") from None
        return values


def original_file(index: int) -> str:
    return f"{ORIGINALS}/{index}.npy"


def rank(key: Key) -> tuple[int, int]:
    return key[0], -1 if key[1] is None else key[1]


def _comparison(entry: dict[str, Any]) -> Comparison:
    kind = records.Kind(entry["kind"])
    if kind is records.Kind.ESTIMATE:
        return records.Estimate(kind, *(entry[field.name] for field in fields(records.Estimate)[1:]))
    is_endless = entry["value"] is None and kind is records.Kind.LOWER and entry["finished"]
    return Comparison(kind, math.inf if is_endless else entry["value"], entry["finished"], entry["seconds"])


def _read_run(path: Path) -> dict[str, Any]:
    try:
        run: dict[str, Any] = json.loads((path / RUN).read_bytes())
        is_newer = run["format"] > FORMAT
        if not is_newer and (run["command"] not in _RECORDS or not isinstance(run["identity"], dict)):
            raise KeyError
    except (OSError, ValueError, TypeError, KeyError):
        raise InputError(f"{path}: it has no readable {RUN}; give a folder that --out wrote") from None
    if is_newer:
        raise InputError(f"{path}: its format, {run['format']}, is from a later release; upgrade Clearance")
    return run
