"""The backward pass of `dual_bound` in one kernel, for many branches of a small piecewise-linear graph.

It forms the same sums of products as the general walk, in another order. The columns of one branch travel
together, so they share its bounds and skip its dead neurons, which in a small box are most of them.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from clearance.arrays import Indices, Matrix, Vector
from clearance.bounds.lanes import (
    DOUBLES,
    any_nonzero,
    if_less,
    load,
    multiply_add,
    smaller,
    spread,
    store,
    zero_rows,
)
from clearance.bounds.state import Bounds
from clearance.compiling import kernel
from clearance.network.functions import Function
from clearance.network.graph import Affine, Graph
from clearance.network.maps import Dense
from clearance.proof.multipliers import Multipliers

# Sparse maps are written out in full while that takes no more than this, or four times their own room.
_SMALL_GRAPH = 2**18


@dataclass(frozen=True, eq=False)
class DenseGraph:
    """A graph as arrays. *Rows* number the entries of all nodes, end to end."""

    # For each node, and once more at the end: its first row and its first term. Only affine nodes have terms.
    first_row: Indices
    first_term: Indices
    # For each term: its source node, and where its row-major weights start.
    terms: Indices
    weights: Vector
    bias: Vector
    # For each neuron: the row of its value, the row of its argument, and the least value of its function.
    value_row: Indices
    argument_row: Indices
    floor: Vector

    def sums(
        self,
        bounds: Bounds,
        neurons: Indices,
        signs: Vector,
        multipliers: Multipliers,
        owners: Indices,
        varying: Indices,
        lowers: Matrix,
        uppers: Matrix,
    ) -> Matrix:
        """The total and the magnitude of each column, whose objective is sign * neuron, or none if empty."""
        slack = np.zeros(len(self.bias))
        for index, values in bounds.slack.items():
            slack[self.first_row[index] : self.first_row[index + 1]] = values
        result = np.empty((2, len(owners)))
        _walk(
            *(self.first_row, self.first_term, self.terms, self.weights, self.bias, slack),
            *(self.value_row, self.argument_row, self.floor, bounds.lower, bounds.upper),
            *(
                varying,
                np.ascontiguousarray(lowers.T),
                np.ascontiguousarray(uppers.T),
                owners,
                neurons,
                signs,
            ),
            *(multipliers.neurons, np.ascontiguousarray(multipliers.values.T, dtype=np.float64)),
            *(zero_rows(len(slack) + 3, np.float64), zero_rows(len(self.floor), np.float64), result),
        )
        return result


_dense_graphs: WeakKeyDictionary[Graph, DenseGraph | None] = WeakKeyDictionary()


def dense_graph(graph: Graph) -> DenseGraph | None:
    """The graph as arrays, unless it is curved, or large and sparse."""
    if graph not in _dense_graphs:
        _dense_graphs[graph] = _flatten(graph)
    return _dense_graphs[graph]


def _flatten(graph: Graph) -> DenseGraph | None:
    terms = [node.terms if isinstance(node, Affine) else () for node in graph.nodes]
    sources, maps = [source for own in terms for source, _ in own], [m for own in terms for _, m in own]
    starts = np.cumsum([0, *(linear.shape[0] * linear.shape[1] for linear in maps)])
    stored = sum(linear.weights.size for linear in maps)
    if not (maps and graph.is_piecewise_linear and starts[-1] <= max(_SMALL_GRAPH, 4 * stored)):
        return None
    first_row = np.cumsum([0, *(node.size for node in graph.nodes)])

    def rows_of(nodes: list[int]) -> Indices:
        return np.concatenate([np.arange(first_row[node], first_row[node + 1]) for node in nodes])

    return DenseGraph(
        first_row,
        np.cumsum([0, *map(len, terms)]),
        np.column_stack([sources, starts[:-1]]),
        np.concatenate(
            [(m.weights if isinstance(m, Dense) else m.to_sparse().toarray()).ravel() for m in maps]
        ),
        np.concatenate(
            [node.bias if isinstance(node, Affine) else np.zeros(node.size) for node in graph.nodes]
        ),
        rows_of(list(graph.neurons)),
        rows_of([0, *(node.source for node in graph.activations.values())]),
        np.where(graph.functions == Function.RELU, 0.0, -np.inf),
    )


@kernel()
def _walk(
    first_row: Indices,
    first_term: Indices,
    terms: Indices,
    weights: Vector,
    bias: Vector,
    slack: Vector,
    value_row: Indices,
    argument_row: Indices,
    floors: Vector,
    shared_lower: Vector,
    shared_upper: Vector,
    varying: Indices,
    lowers: Matrix,
    uppers: Matrix,
    owners: Indices,
    targets: Indices,
    signs: Vector,
    given: Indices,
    multipliers: Matrix,
    work: Matrix,
    chosen: Matrix,
    result: Matrix,
) -> None:
    """`work` holds the coefficients on each row, and is zero between passes. `chosen` holds multipliers."""
    lower, upper = shared_lower.copy(), shared_upper.copy()
    spare, at = len(bias), np.uint64  # Unsigned indices spare the test for counting from the end.
    # Rows with a coefficient or multiplier, rows that can take one, and rows with a multiplier of their own.
    touched, alive, explicit = (
        np.zeros(spare + 1, np.bool_),
        np.ones(spare, np.bool_),
        np.zeros(spare, np.bool_),
    )
    rows, sources, neuron_at = (
        np.zeros(spare + 4, np.int64),
        np.zeros(spare + 4, np.int64),
        np.zeros(spare, np.int64),
    )
    for neuron in range(len(value_row)):
        neuron_at[value_row[neuron]] = neuron
        alive[value_row[neuron]] = not upper[neuron] <= floors[neuron]
    stop = 0
    while stop < len(owners):
        start, owner, top = stop, owners[stop], 0 if len(targets) else spare
        while stop < len(owners) and stop - start < DOUBLES and owners[stop] == owner:
            if len(targets):
                row = argument_row[targets[stop]]
                work[row, stop - start], touched[row], top = signs[stop], True, max(top, row)
            stop += 1
        for place in range(len(varying)):
            neuron = varying[place]
            row = value_row[at(neuron)]
            if row > top and neuron >= first_row[1]:
                break
            lower[at(neuron)], upper[at(neuron)] = lowers[at(owner), place], uppers[at(owner), place]
            alive[at(row)] = not upper[at(neuron)] <= floors[at(neuron)]
        for column in range(start, stop):
            for place in range(len(given)):
                if multipliers[column, place] == multipliers[column, place]:
                    row = value_row[given[place]]
                    if not explicit[row]:
                        store(chosen, given[place], np.nan)
                    explicit[row] = touched[row] = True
                    chosen[given[place], column - start] = multipliers[column, place]

        total = magnitude = spread(0.0)
        for node in range(len(first_row) - 2, -1, -1):
            if first_row[node] > top:
                continue
            count = 0
            for row in range(first_row[node], first_row[node + 1]):
                rows[at(count)] = row
                count += touched[at(row)]
                touched[at(row)] = False
            for term in range(first_term[node], first_term[node + 1] if count else 0):
                begin, end, found = first_row[terms[term, 0]], first_row[terms[term, 0] + 1], 0
                for row in range(begin, end):
                    sources[at(found)] = row
                    count_it = alive[at(row)] | explicit[at(row)]
                    touched[at(row)] |= count_it
                    found += count_it
                origin = terms[term, 1] - first_row[node] * (end - begin) - begin
                # Four sources at a time keep the multipliers busy. A short last group repeats its last one.
                for group in range(0, found, 4):
                    a, b = sources[at(group)], sources[at(min(group + 1, found - 1))]
                    c, d = sources[at(min(group + 2, found - 1))], sources[at(min(group + 3, found - 1))]
                    on_a, on_b, on_c, on_d = load(work, a), load(work, b), load(work, c), load(work, d)
                    for place in range(count):
                        outer, line = load(work, rows[place]), origin + rows[place] * (end - begin)
                        on_a = multiply_add(outer, weights[at(line + a)], on_a)
                        on_b = multiply_add(outer, weights[at(line + b)], on_b)
                        on_c = multiply_add(outer, weights[at(line + c)], on_c)
                        on_d = multiply_add(outer, weights[at(line + d)], on_d)
                    store(work, a, on_a)
                    store(work, b, on_b)
                    store(work, c, on_c)
                    store(work, d, on_d)
            is_affine = first_term[node] < first_term[node + 1]
            for place in range(count):
                row = rows[place]
                outer = load(work, row)
                store(work, row, 0.0)
                if is_affine:
                    total = total + (outer * bias[at(row)] - abs(outer) * slack[at(row)])
                    continue
                neuron = neuron_at[at(row)]
                low, high, floor = lower[at(neuron)], upper[at(neuron)], floors[at(neuron)]
                size = max(abs(shared_lower[at(neuron)]), abs(shared_upper[at(neuron)]))
                if node == 0:
                    total, magnitude = (
                        total + smaller(outer * low, outer * high),
                        magnitude + abs(outer) * size,
                    )
                    continue
                inner, weight = outer, abs(outer)
                if low < floor or high <= floor or explicit[at(row)]:
                    if low < floor or high <= floor:
                        chord = high / (high - low) if high > floor else 0.0
                        inner = outer * if_less(outer, 0.0, chord, 1.0 * (high > -low and high > floor))
                    if explicit[at(row)]:
                        own, explicit[at(row)] = load(chosen, neuron), False
                        inner = if_less(abs(own), np.inf, own, inner)
                    kink, weight = min(max(0.0, low), high), weight + abs(inner)
                    total = total + smaller(
                        smaller(
                            outer * max(low, floor) - inner * low, outer * max(high, floor) - inner * high
                        ),
                        outer * max(kink, floor) - inner * kink,
                    )
                magnitude = multiply_add(weight, size, magnitude)
                row = argument_row[at(neuron)]
                store(work, row, load(work, row) + inner)
                touched[at(row)] |= any_nonzero(inner)
        store(work, spare + 1, total)
        store(work, spare + 2, magnitude)
        for column in range(start, stop):
            result[0, column], result[1, column] = (
                work[spare + 1, column - start],
                work[spare + 2, column - start],
            )
