"""Dual ascent on a batch of bounds at once: alpha,beta-CROWN with its gradients written out.

A backward sweep replaces each activation by a line, chosen by the sign of its coefficient v and by `alpha`, and
adds `beta` to the multiplier of a neuron whose bounds were imposed. It ends in a value and the input that
attains it. A forward sweep carries that input through the same lines to the arguments z. The value's
derivative is then v z for a slope, and the excess of z over its bound for a beta.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearance.arrays import Indices, Mask, Matrix, Vector
from clearance.bounds.lanes import (
    SINGLES,
    any_nonzero,
    if_less,
    larger,
    load,
    multiply_add,
    smaller,
    spread,
    store,
    zero_rows,
)
from clearance.bounds.relaxation import ABSENT, BLOCK, Blocks, Relaxation
from clearance.bounds.state import Bounds
from clearance.compiling import kernel
from clearance.deadline import Deadline
from clearance.network.functions import Function

Lanes = Any

# A *state* is these four rows over the slots. A ReLU's alpha is its lower slope, and a curve's is its tangent point.
LOW, HIGH, ALPHA, BETA = range(4)
# What an ascent finds: the best multipliers, and recent means of v, of z and of the line's value at z.
MULTIPLIER, COEFFICIENT, ARGUMENT, HEIGHT = range(4)
# Each slot has all those as fields, and then some for the kernel's own use.
_BEST, _MEAN_V, _MEAN_Z, _MEAN_H, _V, _SLOPE, _LIFT, _ALPHA_DRIFT, _ALPHA_NOISE = range(4, 13)
_BETA_DRIFT, _BETA_NOISE, _AIM, _LAST_BELOW, _FIRST_ABOVE, _FIELDS = range(13, 19)
_RELU, _SIGMOID = int(Function.RELU), int(Function.SIGMOID)


@dataclass(frozen=True)
class Effort:
    """The number of steps, and the size of the first and of the last."""

    steps: int
    first: float = 0.0
    last: float = 0.0


class Ascent:
    """The working memory of one thread."""

    def __init__(self, relaxation: Relaxation, deadline: Deadline) -> None:
        self._relaxation, self._deadline = relaxation, deadline
        self._work = zero_rows(len(relaxation.bias), np.float32)
        self._fields = zero_rows(len(relaxation.neurons) * _FIELDS, np.float32)
        self._points = zero_rows(len(relaxation.box), np.float32)
        self._scales = zero_rows(len(relaxation.levels), np.float32)
        self._values = zero_rows(2, np.float32)

    def start(self, bounds: Bounds) -> Matrix:
        """The state with these bounds and the default lines."""
        relaxation = self._relaxation
        low, high = (np.clip(side[relaxation.neurons], -1e30, 1e30) for side in (bounds.lower, bounds.upper))
        alpha = np.where(relaxation.functions > _RELU, low / 2 + high / 2, high > -low)
        return np.array([low, high, alpha, np.zeros(len(low))], np.float32)

    def run(
        self,
        states: Matrix,
        aims: Indices,
        signs: Vector,
        goals: Vector,
        held: Mask,
        effort: Effort,
        found: Matrix | None = None,
    ) -> Vector:
        """Raise a bound on sign * the aim's neuron from each state, until all pass their goals. Returns the best.

        `held` marks the slots that have a beta. If `found` is given it is
        filled in, and the states are moved on.
        """
        values = np.empty(len(states), np.float32)
        rates = (
            np.geomspace(effort.first, effort.last, effort.steps) if effort.first else np.zeros(effort.steps)
        )
        fields = self._fields.reshape(-1, _FIELDS, SINGLES)
        for start in range(0, len(states), SINGLES):
            self._deadline.check()
            batch = slice(start, start + SINGLES)
            count = len(states[batch])
            _spread_out(states[batch], fields)
            self._values[1] = -np.inf
            self._values[1, :count] = goals[batch]
            flagged = held.copy()
            flagged[aims[batch]] = True
            fields[flagged, _AIM] = 0
            fields[aims[batch], _AIM, np.arange(count)] = signs[batch]
            _ascend(
                *(self._relaxation, held, flagged, rates, found is not None, _TUNE),
                *(self._fields, self._work, self._points, self._scales, self._values),
            )
            values[batch] = self._values[0, :count]
            if found is not None:
                _collect(fields, ALPHA, states[batch], ALPHA)
                _collect(fields, _BEST, found[batch], MULTIPLIER)
        return values

    def points(self, centre: Vector, count: int) -> Matrix:
        """The mean inputs of the first states in the last batch that was run, as columns."""
        inputs = self._relaxation.inputs
        points = np.repeat(centre[:, None], count, axis=1)
        points[inputs] = self._points[: len(inputs), :count]
        return points


_TUNE = np.array([0.7, 0.9, 1, 0.2])


@kernel()
def _spread_out(states: Matrix, fields: Matrix) -> None:
    for slot in range(len(fields)):
        for field in range(states.shape[1]):
            store(fields, slot * _FIELDS + field, states[0, field, slot])
            for lane in range(len(states)):
                fields[slot, field, lane] = states[lane, field, slot]


@kernel()
def _collect(fields: Matrix, first: int, result: Matrix, start: int) -> None:
    for slot in range(len(fields)):
        for field in range(result.shape[1] - start):
            for lane in range(len(result)):
                result[lane, start + field, slot] = fields[slot, first + field, lane]


@kernel()
def _needed(forward: Blocks, rows: Indices, flagged: Mask) -> Mask:
    """The blocks that the flagged slots depend on. In a convolutional network they may be few."""
    needed = np.zeros(len(forward.starts) - 1, np.bool_)
    for slot in range(len(flagged)):
        needed[rows[slot] // BLOCK] |= flagged[slot]
    for block in range(len(needed) - 1, -1, -1):
        if needed[block]:
            for entry in range(forward.starts[block], forward.starts[block + 1]):
                needed[forward.sources[entry] // BLOCK] = True
    return needed


@kernel()
def _multiply(matrix: Blocks, needed: Mask, first: int, stop: int, work: Matrix) -> None:
    starts, sources, weights = matrix
    for block in range(first // BLOCK, stop // BLOCK):
        if needed[block]:
            a = b = c = d = spread(np.float32(0))
            for entry in range(starts[block], starts[block + 1]):
                values = load(work, sources[entry])
                a, b = multiply_add(values, weights[entry, 0], a), multiply_add(values, weights[entry, 1], b)
                c, d = multiply_add(values, weights[entry, 2], c), multiply_add(values, weights[entry, 3], d)
            store(work, block * BLOCK, a)
            store(work, block * BLOCK + 1, b)
            store(work, block * BLOCK + 2, c)
            store(work, block * BLOCK + 3, d)


@kernel()
def _curve(function: int, z: Lanes) -> tuple[Lanes, Lanes]:
    """A sigmoid or exponential and its derivative. Squaring e^x - 1 keeps its precision near zero."""
    x = smaller(abs(z), 60.0) * (1 / 64)
    grown = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(6):
        grown = grown * (grown + 2)
    if function == _SIGMOID:
        small = 1 / (grown + 2)
        return if_less(z, 0.0, small, 1 - small), small * (1 - small)
    value = if_less(z, 0.0, 1 / (grown + 1), grown + 1)
    return value, value


@kernel()
def _last_tangent(low: Lanes, high: Lanes) -> Lanes:
    """The last point whose tangent stays under the sigmoid up to `high`, or `low` if there is none."""
    top, step = _curve(_SIGMOID, high)[0], larger(smaller(high, 0.0) - low, 0.0)
    for _ in range(12):
        step = step * 0.5
        value, slope = _curve(_SIGMOID, low + step)
        low = if_less(top, value + slope * (high - low - step), low, low + step)
    return low


@kernel()
def _line_of_curve(function: int, fields: Matrix, at: int, outer: Lanes) -> tuple[Lanes, Lanes]:
    """The tangent nearest to alpha on the side that the coefficient asks for, or else the chord."""
    low, high, alpha = load(fields, at + LOW), load(fields, at + HIGH), load(fields, at + ALPHA)
    below, above = (
        smaller(alpha, load(fields, at + _LAST_BELOW)),
        larger(alpha, load(fields, at + _FIRST_ABOVE)),
    )
    touch, end = if_less(outer, 0.0, above, below), if_less(outer, 0.0, low, high)
    value, tangent = _curve(function, touch)
    chord = (_curve(function, end)[0] - value) / (end - touch)
    slope = if_less(abs(end - touch), 1e-3, tangent, smaller(chord, tangent))
    return slope, value - slope * touch


@kernel()
def _prepare(function: int, fields: Matrix, at: int) -> None:
    low, high, alpha = load(fields, at + LOW), load(fields, at + HIGH), load(fields, at + ALPHA)
    if function > _RELU:
        store(fields, at + ALPHA, smaller(larger(alpha, low), high))
        store(fields, at + _LAST_BELOW, _last_tangent(low, high) if function == _SIGMOID else high)
        store(
            fields, at + _FIRST_ABOVE, 0 - _last_tangent(0 - high, 0 - low) if function == _SIGMOID else high
        )
    else:
        low = smaller(low, 0.0) * (function == _RELU)
        chord = if_less(low, 0.0, larger(high, 0.0) / (larger(high, 0.0) - low), 1.0)
        store(fields, at + _SLOPE, chord)
        store(fields, at + _LIFT, 0 - chord * low)
        store(fields, at + ALPHA, if_less(chord * low, 0.0, alpha, chord))


@kernel()
def _support(box: Matrix, radius: float, needed: Mask, work: Matrix) -> Lanes:
    """Turn the inputs' coefficients into the point where they are least, and return that value.

    In an L1 ball, inputs move if their coefficient beats a price, which is found by bisection.
    """
    total = cheap = dear = share = spread(np.float32(0))
    if radius < np.inf:
        for row in range(len(box)):
            dear = larger(dear, abs(load(work, row)))
        moved_if_cheap, moved_if_dear = total + 1e30, total
        for _ in range(12):
            price, moved = (cheap + dear) * 0.5, total
            for row in range(len(box)):
                v = load(work, row)
                moved = moved + if_less(price, abs(v), if_less(v, 0.0, box[row, 2], box[row, 1]), 0.0)
            cheap, moved_if_cheap = (
                if_less(moved, radius, cheap, price),
                if_less(moved, radius, moved_if_cheap, moved),
            )
            dear, moved_if_dear = (
                if_less(moved, radius, price, dear),
                if_less(moved, radius, moved, moved_if_dear),
            )
        share = (radius - moved_if_dear) / (moved_if_cheap - moved_if_dear)
    for row in range(len(box)):
        if needed[row // BLOCK]:
            v = load(work, row)
            move = if_less(v, 0.0, box[row, 2], -box[row, 1])
            point = move * if_less(dear, abs(v), 1.0, if_less(cheap, abs(v), share, 0.0)) + box[row, 0]
            total = multiply_add(v, point, total)
            store(work, row, point)
    return total


@kernel()
def _stride(fields: Matrix, at: int, gradient: Lanes, fresh: float, calm: float) -> Lanes:
    """As in Adam: the gradient's running mean over its running size, which are kept in two fields."""
    drift, noise = load(fields, at), load(fields, at + 1)
    drift, noise = (
        multiply_add(gradient - drift, fresh, drift),
        multiply_add(abs(gradient) - noise, calm, noise),
    )
    store(fields, at, drift)
    store(fields, at + 1, noise)
    return drift / (noise + 1e-30)


@kernel()
def _backward(
    r: Relaxation, needed: Mask, top: int, flagged: Mask, fields: Matrix, work: Matrix, scales: Matrix
) -> Lanes:
    total = spread(np.float32(0))
    for level in range(top, 0, -1):
        if level < top:
            _multiply(r.backward, needed, r.levels[level], r.levels[level + 1], work)
        scale, count = spread(np.float32(0)), 1e-9
        for row in range(r.levels[level], r.levels[level + 1]):
            if not needed[row // BLOCK] or r.slots[row] == ABSENT:
                store(work, row, 0.0)
                continue
            inner, slot = load(work, row) if level < top else spread(np.float32(0)), r.slots[row]
            if slot >= 0:
                outer, at = inner, slot * _FIELDS
                store(fields, at + _V, outer)
                if r.functions[slot] > _RELU:
                    slope, lift = _line_of_curve(r.functions[slot], fields, at, outer)
                    store(fields, at + _SLOPE, slope)
                    store(fields, at + _LIFT, lift)
                    inner, total = outer * slope, multiply_add(outer, lift, total)
                else:
                    inner = outer * if_less(outer, 0.0, load(fields, at + _SLOPE), load(fields, at + ALPHA))
                    total = multiply_add(smaller(outer, 0.0), load(fields, at + _LIFT), total)
                if flagged[slot]:
                    beta = load(fields, at + BETA)
                    total = total - beta * if_less(beta, 0.0, load(fields, at + LOW), load(fields, at + HIGH))
                    inner = inner + beta + load(fields, at + _AIM)
            total = total + (inner * r.bias[row] - abs(inner) * r.slack[row])
            scale, count = scale + abs(inner), count + 1
            store(work, row, inner)
        store(scales, level, scale * (1 / count))
    _multiply(r.backward, needed, 0, r.levels[1], work)
    return total + _support(r.box, r.radius, needed, work)


@kernel()
def _ascend(
    r: Relaxation,
    held: Mask,
    flagged: Mask,
    rates: Vector,
    keep: bool,
    tune: Vector,
    fields: Matrix,
    work: Matrix,
    points: Matrix,
    scales: Matrix,
    values: Matrix,
) -> None:
    """`values` holds the goals in its second row, and gets the best values in its first."""
    needed, top = _needed(r.forward, r.rows, flagged), 0
    for level in range(len(r.levels) - 1):
        for row in range(r.levels[level], r.levels[level + 1]):
            top = level if needed[row // BLOCK] else top
            if not needed[row // BLOCK]:
                store(work, row, 0.0)
            if r.slots[row] >= 0:
                for field in range(_BEST, _AIM):
                    store(fields, r.slots[row] * _FIELDS + field, np.nan if field == _BEST else 0.0)
                if needed[row // BLOCK]:
                    _prepare(r.functions[r.slots[row]], fields, r.slots[row] * _FIELDS)
    best = spread(np.float32(-np.inf))
    for step in range(len(rates)):
        value = _backward(r, needed, top, flagged, fields, work, scales)
        gain, best = value - best, larger(value, best)
        store(values, 0, best)
        is_last = step == len(rates) - 1 or not any_nonzero(if_less(load(values, 1), best, 0.0, 1.0))
        if is_last and not keep:
            break
        rate, recent = rates[step], max(1 / (step + 1), tune[3])
        fresh, calm = max(1 / (step + 1), 1 - tune[0]), max(1 / (step + 1), 1 - tune[1])
        for row in range(len(points) if keep else 0):
            store(
                points,
                row,
                load(work, row) * recent + (load(points, row) * (1 - recent) if step else value * 0),
            )
        for level in range(1, top + 1):
            _multiply(r.forward, needed, r.levels[level], r.levels[level + 1], work)
            for row in range(r.levels[level], r.levels[level + 1]):
                if not needed[row // BLOCK] or r.slots[row] == ABSENT:
                    store(work, row, 0.0)
                    continue
                height, slot = load(work, row) + r.bias[row], r.slots[row]
                if slot >= 0:
                    z, at = height, slot * _FIELDS
                    outer, alpha = load(fields, at + _V), load(fields, at + ALPHA)
                    slope, lift = load(fields, at + _SLOPE), load(fields, at + _LIFT)
                    if r.functions[slot] > _RELU:
                        low, high = load(fields, at + LOW), load(fields, at + HIGH)
                        stride = _stride(fields, at + _ALPHA_DRIFT, abs(outer) * (z - alpha), fresh, calm)
                        moved = smaller(larger(alpha + stride * smaller(high - low, 4.0) * rate, low), high)
                    else:
                        stride = _stride(fields, at + _ALPHA_DRIFT, larger(outer, 0.0) * z, fresh, calm)
                        moved = if_less(0.0, lift, smaller(larger(alpha + stride * rate, 0.0), 1.0), alpha)
                        slope, lift = if_less(outer, 0.0, slope, alpha), if_less(outer, 0.0, lift, 0.0)
                    store(fields, at + ALPHA, moved)
                    height, inner = multiply_add(slope, z, lift), outer * slope
                    if flagged[slot]:
                        beta, aim = load(fields, at + BETA), load(fields, at + _AIM)
                        inner = inner + beta + aim
                        if held[slot]:
                            low, high = load(fields, at + LOW), load(fields, at + HIGH)
                            nearest = if_less(0.0, beta, high, smaller(larger(z, low), high))
                            excess = z - if_less(beta, 0.0, low, nearest)
                            size = (load(scales, level) + abs(outer) + abs(beta) * 0.5) * (rate * tune[2])
                            moved = beta + _stride(fields, at + _BETA_DRIFT, excess, fresh, calm) * size
                            # The gradient changes at zero, so stop there. An aim takes no beta.
                            store(
                                fields,
                                at + BETA,
                                if_less(
                                    moved * beta - abs(aim), 0.0, 0.0, if_less(0.0, abs(aim), 0.0, moved)
                                ),
                            )
                    if keep:
                        store(fields, at + _BEST, if_less(0.0, gain, inner, load(fields, at + _BEST)))
                        for field, now in ((_MEAN_V, outer), (_MEAN_Z, z), (_MEAN_H, height)):
                            mean = load(fields, at + field)
                            store(fields, at + field, multiply_add(now - mean, recent, mean))
                store(work, row, height)
        if is_last:
            break
