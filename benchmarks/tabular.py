"""Times exact searches on a 30-32-32 classifier of the Wisconsin breast cancer data, under three schemas.

python benchmarks/tabular.py [ROWS]
"""

import sys
import time
import warnings
from collections import Counter
from typing import Any

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import clearance
from clearance.arrays import Matrix

TRAINING_ROWS = 369


def table(integers: int, groups: int) -> tuple[Matrix, dict[str, Any]]:
    """30 columns, with groups for the quartiles of some features and integers for the deciles of others."""
    data = load_breast_cancer().data
    ranks = data.argsort(axis=0).argsort(axis=0) / len(data)
    columns, features = [], {}
    for at in range(30 - 3 * groups):
        if at < groups:
            columns += [np.floor(4 * ranks[:, at]) == quarter for quarter in range(4)]
            features |= {f"x{at}_{quarter}": {"group": f"x{at}"} for quarter in range(4)}
            continue
        is_whole = at < groups + integers
        columns.append(column := np.floor(10 * ranks[:, at]) if is_whole else data[:, at])
        features[f"x{at}"] = {"unit": column.std(), "min": 0, "max": column.max(), "integer": is_whole}
    return np.column_stack(columns).astype(np.float32), {"features": features}


def main(count: int) -> None:
    print("| Integers | Groups of 4 | Norm | Minimal | Median s | 90th percentile s | Median CPU s |")
    print("|---|---|---|---|---|---|---|")
    for integers, groups in ((0, 0), (6, 2), (21, 3)):
        rows, schema = table(integers, groups)
        model = make_pipeline(StandardScaler(), MLPClassifier((32, 32), max_iter=150, random_state=0))
        with warnings.catch_warnings(action="ignore"):
            model.fit(rows[:TRAINING_ROWS], load_breast_cancer().target[:TRAINING_ROWS])
        network = clearance.load(to_onnx(model, rows[:1]))
        for norm in ("inf", "1"):
            seconds, busy, statuses = [], [], Counter[str]()
            for row in rows[TRAINING_ROWS:][:count]:
                start = time.process_time()
                found = clearance.min_distortion(
                    network, row, schema=schema, norm=norm, compare="none", jobs=1, timeout=10
                )
                busy.append(time.process_time() - start)
                seconds.append(found.seconds)
                statuses[found.status] += 1
            figures = [f"{value:.3f}" for value in (*np.quantile(seconds, [0.5, 0.9]), np.median(busy))]
            cells = integers, groups, norm, f"{statuses['minimal']} of {len(seconds)}", *figures
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
