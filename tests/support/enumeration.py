"""An oracle that shares nothing with the package: one LP in SciPy for every activation pattern."""

from itertools import pairwise, product

import numpy as np
from scipy.optimize import linprog


def random_layers(seed, sizes):
    """Weights and biases that float32 holds exactly."""
    rng = np.random.default_rng(seed)
    weights = [rng.normal(size=(rows, columns)) * np.sqrt(2 / columns) for columns, rows in pairwise(sizes)]
    biases = [0.3 * rng.normal(size=size) for size in sizes[1:]]
    return [[array.astype(np.float32).astype(float) for array in arrays] for arrays in (weights, biases)]


def linear_pieces(weights, biases):
    """Each (A, b, C, d) such that the outputs are C x + d wherever A x <= b."""
    size = weights[0].shape[1]
    pieces = [(np.empty((0, size)), np.empty(0), weights[0], biases[0])]
    for weight, bias in zip(weights[1:], biases[1:], strict=True):
        earlier, pieces = pieces, []
        for (walls, limits, slope, offset), pattern in product(earlier, product([0, 1], repeat=weight.shape[1])):
            on = np.array(pattern)
            sign = 1 - 2 * on
            piece = np.vstack([walls, sign[:, None] * slope]), np.append(limits, -sign * offset)
            if linprog(np.zeros(size), *piece, bounds=(None, None)).success:
                pieces.append((*piece, weight * on @ slope, weight * on @ offset + bias))
    return pieces


def least_distortion(pieces, x, norm, label, target=None, lower=0.0, upper=1.0):
    """The distance from x to the nearest tie or flip, or infinity. Variables: the point, its moves, the norm."""
    size, classes = len(x), len(pieces[0][3])
    eye, zero = np.eye(size), np.zeros((size, 1))
    measure = np.hstack([0 * eye, eye, zero - 1]) if norm == "inf" else [[*np.zeros(size), *np.ones(size), -1]]
    fixed = np.vstack([np.hstack([eye, -eye, zero]), np.hstack([-eye, -eye, zero]), measure])
    fixed_limits = np.concatenate([x, -x, np.zeros(len(measure))])
    bounds = [*zip(np.broadcast_to(lower, size), np.broadcast_to(upper, size), strict=True), *[(0, None)] * (size + 1)]
    rivals = [other for other in range(classes) if other != label]
    contests = [(rival, [label]) for rival in rivals] if target is None else [(target, range(classes))]
    best = np.inf
    for (walls, limits, slope, offset), (winner, losers) in product(pieces, contests):
        rows = np.vstack([walls, slope[list(losers)] - slope[winner]])
        result = linprog(
            np.eye(2 * size + 1)[-1],
            np.vstack([fixed, np.hstack([rows, np.zeros((len(rows), size + 1))])]),
            np.concatenate([fixed_limits, limits, offset[winner] - offset[list(losers)]]),
            bounds=bounds,
        )
        best = min(best, result.fun) if result.success else best
    return best
