"""Do the outside solvers agree with known minimal distortions, and how much faster than SCIP is `auto`?

    python benchmarks/solvers.py DATA agreement [--solvers scip highs] [--unstable 0 20] [--every 1]
    python benchmarks/solvers.py DATA speed [--unstable 10 60] [--every 10]

Both take the rows of reference/min_distortion.csv on the two 3x24 networks, with that many unstable neurons.
`speed` times the proof that closes each search, at the radius that `auto` proves, and the whole search.
SCIP gets big-M with tightened bounds and no stable neurons. Times are wall-clock seconds on one core, with
the model loaded and the solver's process started. A time-out counts as its limit, which favours SCIP.
The exit status is 1 if any answer contradicts the reference or, for `agreement`, is not minimal.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from reference import Row, ask, known_distortions, label, overlaps
from threadpoolctl import threadpool_limits

import clearance


def agreement(settings: argparse.Namespace, rows: list[Row]) -> bool:
    agreed = dict.fromkeys(settings.solvers, 0)
    for row in rows:
        for solver in settings.solvers:
            found = ask(clearance.min_distortion, settings.data, row, solver=solver, timeout=settings.timeout)
            agrees = found.status == "minimal" and overlaps(found, row)
            agreed[solver] += agrees
            bracket = f"{found.status} [{found.lower:.7g}, {found.upper or np.inf:.7g}]"
            print(label(row), f"{solver:6} {found.seconds:6.2f} s", bracket, "" if agrees else "DIFFERS", flush=True)
    for solver, count in agreed.items():
        print(f"{solver}: minimal and in agreement on {count} of {len(rows)}")
    return min(agreed.values()) == len(rows)


def timed(question: Callable[[], Any]) -> tuple[float, Any]:
    """The best of three if it is quick, which also leaves out compiling and starting a process."""
    times: list[float] = []
    while len(times) < 3 and sum(times[1:] or times) < 5:
        start = time.perf_counter()
        answer = question()
        times.append(time.perf_counter() - start)
    return min(times), answer


def speed(settings: argparse.Namespace, rows: list[Row]) -> bool:
    ratios: dict[str, list[float]] = {"proof": [], "search": []}
    is_right, unfinished = True, 0
    for row in rows:
        proved = ask(clearance.min_distortion, settings.data, row).lower
        questions = {
            "proof": partial(clearance.certify, radius=proved, attack=False),
            "search": clearance.min_distortion,
        }
        line = label(row)
        for name, question in questions.items():
            (ours, first), (theirs, second) = (
                timed(partial(ask, question, settings.data, row, solver=solver, timeout=settings.timeout))
                for solver in ("auto", "scip")
            )
            for answer in (first, second):
                is_right &= answer.status != "vulnerable" if name == "proof" else overlaps(answer, row)
                unfinished += answer.status not in ("robust", "minimal")
            ratios[name].append(theirs / ours)
            line += f" | {name}: auto {ours:7.4f} s {first.status}, scip {theirs:7.3f} s {second.status}"
        print(line, flush=True)
    for name, values in ratios.items():
        print(
            f"{name}: auto is {geometric_mean(values):.0f} times as fast (geometric mean of {len(values)}; "
            f"{min(values):.1f} to {max(values):.0f})"
        )
    print(f"{unfinished} runs did not finish")
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("suite", choices=["agreement", "speed"])
    parser.add_argument("--solvers", nargs="+", default=["scip", "highs"])
    parser.add_argument("--unstable", nargs=2, type=int, metavar=("LEAST", "MOST"))
    parser.add_argument("--every", type=int)
    parser.add_argument("--timeout", type=float, default=120)
    settings = parser.parse_args()
    suite, limits, every = (speed, (10, 60), 10) if settings.suite == "speed" else (agreement, (0, 20), 1)
    least, most = settings.unstable or limits
    rows = [row for row in known_distortions(settings.data) if row["model"].startswith("carlini") and row["lower"]]
    rows = [row for row in rows if least <= int(row["unstable"]) <= most][:: settings.every or every]
    with threadpool_limits(1):
        return 0 if suite(settings, rows) else 1


if __name__ == "__main__":
    sys.exit(main())
