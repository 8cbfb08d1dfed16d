"""The check on every load that the graph computes what the runtime computes."""

import numpy as np

from clearance.arrays import Matrix
from clearance.errors import ModelError
from clearance.network.drafts import COEFFICIENT_ERROR
from clearance.network.graph import Activation, Affine, Graph
from clearance.network.heads import head_error
from clearance.network.model import Network, Port

_SAMPLES = 4
# A node is ill-conditioned at a point if simulated rounding moves it by this share of its size.
_ILL_CONDITIONED = 0.02
# Otherwise the runtime must be within so many times the simulated change, plus a share of the output's size.
_SPREADS = 10
_FLOOR = 1e-4


def check_against_runtime(network: Network) -> None:
    """Raise a `ModelError` if they differ, at any of a few fixed points, by more than rounding explains."""
    rng = np.random.default_rng(0)
    size = network.graph.input_size
    points = np.stack([rng.random(size), rng.normal(size=size)], axis=1).astype(np.float32).astype(float)
    with np.errstate(all="ignore"):
        values, allowed = _values_and_slack(network.graph, points, rng)
        for column, point in enumerate(points.T):
            results = network.run(point)
            for port in network.outputs:
                entries = np.s_[port.start : port.start + port.size, column]
                _compare(network, port, results[port.name], values[port.node][entries], allowed[port.node][entries])


def _compare(network: Network, port: Port, theirs: Matrix, ours: Matrix, allowed: Matrix) -> None:
    if port.head:
        ours = port.head.apply(ours)
        relative, absolute = head_error(port.head, port.size)
        allowed = 2 * allowed.max() + relative * np.abs(ours) + absolute
    if theirs.shape != port.shape:
        found = f"shape {port.shape}, where ONNX Runtime gives {theirs.shape}"
    elif (wrong := np.isfinite(allowed) & ~(np.abs(theirs.ravel() - ours) <= allowed)).any():
        found = f"{ours[wrong][0]:.7g}, where ONNX Runtime gives {theirs.ravel()[wrong][0]:.7g}"
    else:
        return
    raise ModelError(
        f"{network.name}: as imported, the output {port.name!r} has {found}, so no proof would hold for the "
        "model; please report this"
    )


def _values_and_slack(graph: Graph, points: Matrix, rng: np.random.Generator) -> tuple[list[Matrix], list[Matrix]]:
    """Each node's values, and how far from them the runtime may be.

    Error terms pushed forward through |W| are never exceeded, but on a deep network they would let anything
    pass. So wherever the network is well-conditioned, a simulation of rounding narrows them.
    """
    count = points.shape[1]
    # The first `count` columns are exact. The other copies take random errors of the largest allowed size.
    values, bounds = [np.tile(points, 1 + _SAMPLES)], [np.zeros_like(points)]
    overflows = np.zeros(count, bool)
    for node in graph.nodes[1:]:
        if isinstance(node, Activation):
            value = node.function(values[node.source])
            argument, bound = values[node.source][:, :count], bounds[node.source]
            bound = node.function(argument + bound) - node.function(argument - bound)
            bound += 4 * COEFFICIENT_ERROR * np.abs(value[:, :count])
        elif isinstance(node, Affine):
            value = np.zeros((node.size, values[0].shape[1])) + node.bias[:, None]
            carried = np.zeros((node.size, 2 * count))
            for source, linear in node.terms:
                value += linear.apply(values[source])
                both = np.hstack([np.abs(values[source][:, :count]), bounds[source]])
                carried += linear.with_weights(np.abs(linear.weights)).apply(both)
            magnitude, bound = carried[:, :count] + np.abs(node.bias)[:, None], carried[:, count:]
            ours = COEFFICIENT_ERROR * (2 + sum(linear.fan_in for _, linear in node.terms))
            relative = np.reshape(node.rounding.relative + node.approximation.relative + ours, (-1, 1))
            error = relative * magnitude + np.reshape(node.rounding.absolute + node.approximation.absolute, (-1, 1))
            overflows |= ~(magnitude < node.rounding.overflow).all(axis=0)
            value[:, count:] += np.tile(error, _SAMPLES) * rng.uniform(-1, 1, (node.size, count * _SAMPLES))
            bound = bound * (1 + relative) + error
        values.append(value)
        bounds.append(bound)

    exact = [value[:, :count] for value in values]
    spreads = [
        np.abs(value[:, count:] - np.tile(centre, _SAMPLES)).reshape(-1, count).max(axis=0)
        for value, centre in zip(values, exact, strict=True)
    ]
    sizes = [np.abs(centre).max(axis=0) for centre in exact]
    is_tame = np.all([spread <= _ILL_CONDITIONED * size for spread, size in zip(spreads, sizes, strict=True)], axis=0)
    return exact, [
        np.where(overflows, np.inf, np.where(is_tame, np.fmin(bound, _SPREADS * spread + _FLOOR * size), bound))
        for bound, spread, size in zip(bounds, spreads, sizes, strict=True)
    ]
