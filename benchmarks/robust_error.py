"""Salman et al.'s robust errors on the MNIST test set, as proved intervals beside the paper's figures.

    python benchmarks/robust_error.py DATA PATTERN [--method lp-greedy] [--budget 600] [--arithmetic real]

PATTERN is a regular expression for 'NETWORK RADIUS'. Times are wall-clock, with the start of the workers.
"""

import argparse
import re
import time
from collections import Counter
from pathlib import Path

import clearance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("pattern")
    parser.add_argument("--method", default="exact")
    parser.add_argument("--arithmetic", default="float32")
    parser.add_argument("--budget", type=float)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--select")
    options = vars(parser.parse_args())
    data, pattern = options.pop("data"), options.pop("pattern")
    table = re.findall(r"^\| ([\w.]+)" + r" \| ([\d.]+)" * 7, (data / "barrier" / "README.md").read_text(), re.M)
    for name, radius, _, _, milp_lower, milp_upper, lp_all, lp_greedy in table:
        if not re.search(pattern, f"{name} {radius}"):
            continue
        start = time.perf_counter()
        run = clearance.certify_all(
            data / "barrier" / "robust_error" / f"{name}.onnx",
            data / "mnist" / "t10k-images-idx3-ubyte.gz",
            labels=data / "mnist" / "t10k-labels-idx1-ubyte.gz",
            radius=radius,
            **options,
        )
        counts, percent = Counter(record.status for record in run), 100 / len(run)
        failed, open_or_failed = counts["vulnerable"] + counts["misclassified"], len(run) - counts["robust"]
        print(
            f"{name} at {radius}: {failed * percent:.2f} to {open_or_failed * percent:.2f}%"
            f" in {time.perf_counter() - start:.0f} s;"
            f" paper: MILP {milp_lower} to {milp_upper}, LP-ALL {lp_all}, LP-GREEDY {lp_greedy}",
            flush=True,
        )


if __name__ == "__main__":
    main()
