"""Substitute stable neurons away, so that each neuron left is one linear row."""

from dataclasses import dataclass

import numpy as np

from clearance.arrays import Indices, Mask, Matrix, Vector
from clearance.bounds.dual import Objective
from clearance.bounds.state import Bounds
from clearance.deadline import Deadline
from clearance.network.functions import Function
from clearance.network.graph import Affine

_BLOCK_ENTRIES = 2**19


@dataclass(frozen=True, eq=False)
class Reduced:
    """Each of the `neurons` lies within `slack` of `matrix @ [inputs; values of kept neurons] + offset`.

    The slack covers the model's error terms and the rounding of the elimination itself. `inputs` are those
    free to move. `kept` are the neurons whose function is not linear or whose bound is imposed by a split.
    """

    bounds: Bounds
    inputs: Indices
    kept: Indices
    neurons: Indices
    matrix: Matrix
    offset: Vector
    slack: Vector

    def rows(self, neurons: Indices) -> Indices:
        return np.searchsorted(self.neurons, neurons)


def eliminate(bounds: Bounds, targets: Indices, deadline: Deadline) -> Reduced:
    """Rows for the target neurons, and for every kept neuron in the layers before them."""
    graph = bounds.graph
    keep = (bounds.unstable | bounds.imposed) & (graph.functions != Function.IDENTITY)
    last = targets.max() if len(targets) else graph.neuron_count - 1
    keep[max(span.start for span in graph.neurons.values() if span.start <= last) :] = False
    kept = np.flatnonzero(keep)
    neurons = np.union1d(kept, targets)

    lower, upper = bounds.lower[graph.neurons[0]], bounds.upper[graph.neurons[0]]
    size = np.maximum(abs(lower), abs(upper))
    # An input pinned to a decimal is a last bit wide, which is within the roundoff that the slack pays for.
    free = upper - lower > 2.0**-51 * size
    inputs = np.flatnonzero(free)
    matrix = np.zeros((len(neurons), len(inputs) + len(kept)))
    offset, slack = np.zeros(len(neurons)), np.zeros(len(neurons))

    block = max(16, _BLOCK_ENTRIES // max(node.size for node in graph.nodes))
    for activation in graph.activations:
        first, stop = np.searchsorted(neurons, [graph.neurons[activation].start, graph.neurons[activation].stop])
        for start in range(first, stop, block):
            deadline.check()
            rows = slice(start, min(start + block, stop))
            objective = Objective.of_neurons(bounds, activation, neurons[rows], np.ones(rows.stop - start))
            on_kept = matrix[rows, len(inputs) :]
            on_inputs = _substitute(bounds, objective, keep, kept, on_kept, offset[rows], slack[rows])
            matrix[rows, : len(inputs)] = on_inputs[inputs].T
            offset[rows] += np.where(free, 0, lower) @ on_inputs
            slack[rows] += bounds.roundoff * (size @ abs(on_inputs))
    return Reduced(bounds, inputs, kept, neurons, matrix, offset, slack)


def _substitute(
    bounds: Bounds, objective: Objective, keep: Mask, kept: Indices, on_kept: Matrix, offset: Vector, slack: Vector
) -> Matrix:
    """Walk back through stable neurons, filling in the last three arguments. Returns input coefficients."""
    graph = bounds.graph

    def at_affine(index: int, coefficients: Matrix) -> None:
        node = graph.nodes[index]
        assert isinstance(node, Affine)
        offset[:] += node.bias @ coefficients
        slack[:] += bounds.slack[index] @ abs(coefficients)

    def through_activation(index: int, coefficients: Matrix) -> Matrix:
        span = graph.neurons[index]
        first, stop = np.searchsorted(kept, [span.start, span.stop])
        on_kept[:, first:stop] = coefficients[keep[span]].T
        if graph.activations[index].function is not Function.IDENTITY:
            coefficients[keep[span] | (bounds.upper[span] <= 0)] = 0
        return coefficients

    return graph.pull_back(objective.node, objective.coefficients, through_activation, at_affine)
