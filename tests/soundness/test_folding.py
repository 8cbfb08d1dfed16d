"""Constants that underflow or overflow only once the runtime has folded them together."""

import numpy as np
import pytest

import clearance
from soundness.oracles import Runtime
from support.models import model, node

NORM = node("BatchNormalization", "a scales zero zero one", "y")
FOLDS = {
    "conv-mul": ([node("Conv", "x kernel", "a"), node("Mul", "a scale", "y")], 4),
    "conv-norm": ([node("Conv", "x kernel", "a"), NORM], 4),
    "matmul-norm": ([node("MatMul", "x matrix", "a"), NORM], 2),
    "two-scales": ([node("Mul", "x weight", "a"), node("MatMul", "a unit", "b"), node("Mul", "b scale", "y")], 2),
}


def folded(name, weight, scale):
    nodes, rank = FOLDS[name]
    constants = {"kernel": [[[[weight]]]], "matrix": [[weight]], "weight": weight, "unit": [[1.0]]}
    constants |= {"scale": scale, "scales": [scale], "zero": [0.0], "one": [1.0]}
    return model(nodes, {"x": (1,) * rank}, "y", constants)


@pytest.mark.parametrize("name", FOLDS)
@pytest.mark.parametrize(
    ("weight", "scale", "point"),
    [(2.0**-100, 2.0**-60, 2.0**100), (2.0**-100, 2.0**-60, 2.0**60), (2.0**100, 2.0**60, 2.0**-100)],
)
def test_what_the_optimised_runtime_computes_is_never_refuted(name, weight, scale, point):
    proto = folded(name, weight, scale)
    plain, optimised = Runtime(proto).values([[point]])[:, 0]
    assert plain == pytest.approx(weight * scale * point, rel=1e-4, abs=0)
    network = clearance.load(proto)
    x, y = clearance.variables(network)
    reached = y >= 2 * plain if np.isinf(optimised) else y == optimised
    assert clearance.verify(network, x.between(point, point) & reached).verdict != "unsat"


@pytest.mark.parametrize("name", FOLDS)
def test_tiny_weights_on_ordinary_inputs_still_allow_proofs(name, tmp_path):
    network = clearance.load(folded(name, 1e-30, 1e-20))
    x, y = clearance.variables(network)
    result = clearance.verify(network, x.between(-1000, 1000) & (y >= 1e-20), certificates=tmp_path)
    assert clearance.check(result.certificate, network).arithmetic == "float32"
