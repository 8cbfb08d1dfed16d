"""Models built to fool a verifier: hidden needles, detectors of precision and order, and last-bit margins."""

from itertools import permutations

import numpy as np
import pytest

import clearance
from soundness.campaign import SEARCHES, forcing
from soundness.oracles import Runtime
from support.enumeration import least_distortion, linear_pieces, random_layers
from support.models import mlp, model, node


def needle(centre, width):
    """Flat, except for a peak of 1 in an L1 ball of this radius. No gradient leads there."""
    eye = np.eye(len(centre))
    return mlp([np.vstack([eye, -eye]), [[-1 / width] * 2 * len(eye)], [[1]]], [np.r_[-centre, centre], 1, 0])


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("arithmetic", ["float32", "real"])
@pytest.mark.parametrize(("size", "width"), [(1, 2.0**-20), (3, 2.0**-12), (12, 2.0**-8)])
def test_a_planted_needle_is_found(search, arithmetic, size, width):
    centre = np.random.default_rng(size).integers(1, 1024, size) / 1024
    network = clearance.load(needle(centre, width))
    x, y = clearance.variables(network)
    with forcing(search):
        result = clearance.verify(network, x.between(0, 1) & (y >= 0.5), arithmetic=arithmetic, timeout=60)
    assert result.verdict == "sat"
    assert abs(result.witness["X"] - centre).sum() <= width / 2


def test_gradient_attacks_miss_the_needle_and_the_exact_search_does_not():
    centre, eye = np.array([0.75, 0.25, 0.625]), np.eye(3)
    layers = [np.vstack([eye, -eye]), [[-1024] * 6], [[0], [1]]], [np.r_[-centre, centre], 1, [0.5, 0]]
    found = clearance.min_distortion(mlp(*layers), np.full(3, 0.5), domain=(0, 1), compare="pgd,cw", jobs=1)
    assert found.status == "minimal"
    assert found.lower <= 0.25 - 2.0**-12 <= found.upper
    assert [attack.value for attack in found.compare.values()] == [None, None]


def assert_not_refuted(proto, lower, upper, reached, search, arithmetic="float32"):
    network = clearance.load(proto)
    x, y = clearance.variables(network)
    with forcing(search):
        result = clearance.verify(network, x.between(lower, upper) & reached(y), arithmetic=arithmetic, timeout=60)
    assert result.verdict != "unsat"


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(("dtype", "bits"), [(np.float32, 24), (np.float64, 53)])
def test_a_detector_of_precision(search, dtype, bits):
    # After Szasz et al. 2025: (x + big) - big is x over the reals, and 0 in the model's type.
    nodes = [node("Add", "x big", "a"), node("Relu", "a", "b"), node("Sub", "b big", "y")]
    proto = model(nodes, {"x": (1, 1)}, "y", {"big": 2.0 ** (bits + 2)}, dtype=dtype)
    assert clearance.load(proto).run([1])["y"] == 0
    assert_not_refuted(proto, 1, 2, lambda y: y <= 0.5, search, np.dtype(dtype).name)
    assert_not_refuted(proto, 1, 2, lambda y: y >= 1.5, search, "real")


@pytest.mark.parametrize("power", [26, 60])
def test_a_point_that_only_rounding_admits_is_no_witness_over_the_reals(power):
    network = clearance.load(mlp([[[1]], [[1]]], [2.0**power, -(2.0**power)]))
    x, y = clearance.variables(network)
    query = x.between(1, 2) & (y <= 0.5)
    assert clearance.verify(network, query).verdict == "sat"
    assert clearance.verify(network, query, arithmetic="real").verdict in ("unsat", "unknown")


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("weights", sorted(set(permutations([2.0**24, 1, 1, -(2.0**24)])))[::2])
def test_a_detector_of_summation_order(search, weights):
    proto = mlp([[weights], [[1]]])
    sums = {float(np.cumsum(order, dtype=np.float32)[-1]) for order in permutations(weights)}
    assert sums == {0, 1, 2}
    for total in sums:
        assert_not_refuted(proto, 1, 1, lambda y, total=total: y == total, search)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("arithmetic", ["float32", "real"])
@pytest.mark.parametrize("power", [20, 34, 60, 100])
def test_a_signal_beside_a_huge_constant_or_under_a_tiny_weight(search, arithmetic, power):
    # After Zombori et al. 2021: a solver that drops the small term sees a constant.
    big = 2.0**power
    beside = mlp([[[1]], [[big], [0]], [[1, -1]]], [-0.5, [1, 1], 0])
    assert_not_refuted(beside, 0, 1, lambda y: y >= 1, search, arithmetic)
    assert_not_refuted(beside, 0, 1, lambda y: y <= 0, search, arithmetic)
    under = mlp([[[1 / big]], [[big]]], [-0.5 / big, 0])
    assert_not_refuted(under, 0, 1, lambda y: y >= 0.5, search, arithmetic)


def largest_robust_radius(network, x, refuted, **options):
    """To the last bit of a float64."""
    proved = 0.0
    while proved < (radius := (proved + refuted) / 2) < refuted:
        is_robust = clearance.certify(network, x, radius=radius, jobs=1, **options).status == "robust"
        proved, refuted = (radius, refuted) if is_robust else (proved, radius)
    return proved


@pytest.mark.parametrize(("seed", "norm"), [(0, "inf"), (1, "inf"), (1, "1"), (2, "1"), (2, "2")])
def test_the_last_bits_of_a_certified_radius(seed, norm):
    # After Jia and Rinard 2021: push the radius as far as it is certified, then search among nearby floats.
    rng, layers = np.random.default_rng(seed), random_layers(seed, [3, 4, 3])
    proto, x = mlp(*layers), rng.random(3).astype(np.float32)
    network, runtime = clearance.load(proto), Runtime(proto)
    label = runtime.values([x])[0, :3].argmax()
    found = clearance.min_distortion(network, x, norm=norm, tolerance=1e-7, compare="none", jobs=1)
    options = {"refuted": 2 * found.upper, "norm": norm, "attack": False}
    if norm != "2":
        truth = least_distortion(linear_pieces(*layers), x.astype(float), norm, label, None, -np.inf, np.inf)
        assert largest_robust_radius(network, x, arithmetic="real", **options) == pytest.approx(truth, rel=1e-9)

    radius, move = largest_robust_radius(network, x, **options), found.witness.ravel() - x
    assert found.upper * (1 - 1e-3) < radius < found.upper
    edge = (x + move * (radius / np.linalg.norm(move, float(norm)))).astype(np.float32)
    points = (edge.view(np.int32) + rng.integers(-8, 9, (3000, 3), np.int32)).view(np.float32)
    inside = points[np.linalg.norm(points.astype(float) - x, float(norm), axis=1) <= radius]
    assert len(inside) > 50
    assert (runtime.values(inside)[:, :3].argmax(axis=1) == label).all()
