"""Minimal distortions: against the table of known ones, and against Salman et al.'s relaxations.

    python benchmarks/distortions.py DATA known PATTERN [--targeted] [--norm inf] [--arithmetic real] ...
    python benchmarks/distortions.py DATA published PATTERN [--method lp-greedy] [--images 10] ...

PATTERN is a regular expression for the model's file name. `known` takes rows of reference/min_distortion.csv,
and exits with status 1 if a bracket contradicts one. `published` gives the mean radius over the paper's ten
images with no domain, beside the paper's figures. Times are wall-clock, with kernels and models loaded.
"""

import argparse
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from reference import Row, ask, known_distortions, label, load, overlaps

import clearance


def known(settings: argparse.Namespace, options: dict[str, Any]) -> bool:
    rows = [
        row
        for row in known_distortions(settings.data)
        if re.search(settings.pattern, row["model"])
        and bool(row["target"]) == settings.targeted
        and settings.norm in (None, row["norm"])
    ]
    search = partial(_search, settings.data, options | {"jobs": settings.threads})
    _search(settings.data, options | {"timeout": 1}, rows[0])
    start, results = time.perf_counter(), []
    with ProcessPoolExecutor(settings.processes) as pool:
        for row, found in zip(rows, pool.map(search, rows), strict=True):
            results.append(found)
            ratio = found.lower / float(row["upper"])
            verdict = "" if overlaps(found, row) else "CONTRADICTS"
            print(f"{label(row)} {found.status:8} lower/known {ratio:.5f} {found.seconds:7.3f} s {verdict}", flush=True)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    minimal = sum(found.status == "minimal" for found in results)
    wrong = sum(not overlaps(found, row) for found, row in zip(results, rows, strict=True))
    print(f"{minimal} of {len(rows)} minimal, {wrong} contradictions, {seconds:.1f} s, peak {peak / 1024:.0f} MB")
    return not wrong


def _search(data: Path, options: dict[str, Any], row: Row) -> clearance.Distortion:
    return ask(clearance.min_distortion, data, row, **options)


def published(settings: argparse.Namespace, options: dict[str, Any]) -> bool:
    folder = settings.data / "barrier"
    table = re.findall(
        r"^\| (\w+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", (folder / "README.md").read_text(), re.M
    )
    inputs = np.load(folder / "ten_images.npy")[: settings.images]
    print("network, mean lower x 1000, seconds, minimal; the paper's LP-GREEDY, LP-LAST, LP-ALL and PGD")
    for name, *paper in table:
        if re.search(settings.pattern, name):
            network, start = load(folder / "distortion" / f"{name}.onnx"), time.perf_counter()
            jobs = settings.processes * settings.threads
            found = list(clearance.min_distortions(network, inputs, compare="none", jobs=jobs, **options))
            mean, minimal = (
                np.mean([record.lower for record in found]),
                sum(record.status == "minimal" for record in found),
            )
            print(f"{name:15} {1000 * mean:7.2f} {time.perf_counter() - start:6.1f} {minimal:2};", *paper, flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("table", choices=["known", "published"])
    parser.add_argument("pattern")
    parser.add_argument("--targeted", action="store_true")
    parser.add_argument("--norm")
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--method", default="exact")
    parser.add_argument("--arithmetic", default="float32")
    parser.add_argument("--tolerance", type=float, default=1e-3)
    parser.add_argument("--timeout", type=float, default=120)
    settings = parser.parse_args()
    options = {name: getattr(settings, name) for name in ("method", "arithmetic", "tolerance", "timeout")}
    return 0 if {"known": known, "published": published}[settings.table](settings, options) else 1


if __name__ == "__main__":
    sys.exit(main())
