"""A scikit-learn pipeline and a PyTorch regressor, on the diabetes data that scikit-learn ships."""

import itertools
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from skl2onnx import to_onnx
from sklearn.datasets import load_diabetes
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import clearance

DATA = load_diabetes(scaled=False)
ROWS, UNITS = DATA.data.astype(np.float32), DATA.data.std(axis=0)
LOWER, UPPER = ROWS.min(axis=0), ROWS.max(axis=0)
AGE, SEX, CHOLESTEROL, GLUCOSE = WHOLE = [0, 1, 4, 9]
SCHEMA = {
    "features": {
        name: {"unit": UNITS[at], "min": LOWER[at], "max": UPPER[at], "integer": at in WHOLE}
        | {"change": {AGE: "up", CHOLESTEROL: "down", 5: "fixed"}.get(at, "any")}
        for at, name in enumerate(DATA.feature_names)
    }
}


@pytest.fixture(scope="module", params=["classifier", "regressor"])
def task(request):
    """The network, its options, and whether ONNX Runtime's answers for some rows differ from that for one."""
    if request.param == "classifier":
        model = make_pipeline(
            StandardScaler(), MLPClassifier((6, 4), learning_rate_init=0.02, tol=0.01, random_state=0)
        )
        content, options = to_onnx(model.fit(ROWS, DATA.target > 140), ROWS[:1]).SerializeToString(), {}
    else:
        content, options = Path(__file__).with_name("diabetes_regressor.onnx").read_bytes(), {"max_change": 15}
    session = onnxruntime.InferenceSession(content)

    def alters(start, rows):
        feeds = ({session.get_inputs()[0].name: row.reshape(1, -1)} for row in [start, *rows])
        first, *others = (float(session.run(None, feed)[0].item()) for feed in feeds)
        return abs(np.array(others) - first) > options.get("max_change", 0)

    return clearance.load(content), options | {"schema": SCHEMA, "jobs": 1}, alters


@pytest.mark.parametrize("norm", ["inf", "1"])
def test_witnesses_respect_the_schema_and_replay(task, norm):
    network, options, alters = task
    for row, found in zip(ROWS[:6], clearance.min_distortions(network, ROWS[:6], norm=norm, **options), strict=True):
        witness = found.witness.ravel()
        change = witness.astype(float) - row
        assert found.status == "minimal"
        assert alters(row, [witness]).all()
        assert np.all((witness >= LOWER) & (witness <= UPPER))
        assert np.array_equal(witness[WHOLE], np.rint(witness[WHOLE]))
        assert change[AGE] >= 0 == change[5] >= change[CHOLESTEROL]
        assert np.linalg.norm(change / UNITS, float(norm)) == pytest.approx(found.upper, rel=1e-12)
        listed = {DATA.feature_names.index(entry.feature): np.float32(entry.after) for entry in found.changes}
        assert listed == {at: witness[at] for at in np.flatnonzero(change)}


@pytest.mark.parametrize("norm", ["inf", "1"])
def test_discrete_changes_equal_enumeration(task, norm):
    (network, options, alters), free = task, [AGE, SEX, GLUCOSE]
    for row in ROWS[[3, 7, 13]]:
        grid = list(itertools.product(range(int(row[AGE]), 80), (1, 2), range(58, 125)))
        rows = np.tile(row, (len(grid), 1))
        rows[:, free] = grid
        least = np.linalg.norm((rows - row)[alters(row, rows)] / UNITS, float(norm), axis=1).min(initial=np.inf)
        found = clearance.min_distortion(network, row, norm=norm, features=free, **options)
        assert found.status == ("minimal" if least < np.inf else "unreachable")
        assert found.lower <= least <= (found.upper or np.inf) * (1 + 1e-12) <= least * 1.001


def test_solvers_agree(task):
    network, options, _ = task
    found = [
        clearance.min_distortion(network, ROWS[3], norm=1, features=[0, 1, 2, 9], solver=solver, **options)
        for solver in ("auto", "scip", "z3")
    ]
    assert [record.status for record in found] == ["minimal"] * 3
    assert max(record.lower for record in found) < min(record.upper for record in found)
