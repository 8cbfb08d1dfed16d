"""CLEVER (Weng et al.): a margin over the largest gradient that extreme value theory expects from samples.

It is an estimate. Sampling misses narrow steep regions, so it can exceed the true distortion.
"""

import numpy as np

from clearance.arrays import Vector
from clearance.attacks.field import Field
from clearance.deadline import Deadline
from clearance.query.formula import shortfall

_BATCHES, _SAMPLES, _RADIUS = 50, 64, 5.0
# Only this many of the nearest rivals are scored. Under a target, the furthest.
_MOST_ATOMS = 20
_WORST_FIT = 1e-3


def clever(field: Field, seed: int, deadline: Deadline) -> tuple[float, float | None]:
    """The score, and the Kolmogorov-Smirnov p-value of the fit that decided it, if one was needed."""
    graph, rng, radius = field.graph, np.random.default_rng(seed), max(_RADIUS, 2 * field.guess)
    margins = graph.evaluate(field.centre.astype(np.float64))[-1][:, 0]
    scored = np.argsort(abs(margins - field.gap))[:_MOST_ATOMS]
    free = field.lower < field.upper
    maxima = np.zeros((len(margins), _BATCHES))
    for batch in range(_BATCHES):
        changes = radius * field.random_changes(rng, _SAMPLES)
        values = graph.evaluate(np.clip(field.centre + changes, field.lower, field.upper))
        for atom in scored:
            deadline.check()
            weights = np.zeros_like(values[-1])
            weights[atom] = 1
            gradients = graph.gradient(values, len(values) - 1, weights) * free
            maxima[atom, batch] = np.linalg.norm(gradients, field.dual_power, axis=0).max()
    fits = {atom: right_endpoint(maxima[atom]) for atom in scored}
    scores = np.where(margins > field.gap, np.inf, -np.inf)
    scores[scored] = [margins[atom] / (fits[atom][0] + 1e-300) for atom in scored]
    score = float(shortfall(field.formula, scores[:, None])[0])
    return min(max(score, 0.0), radius), fits[scored[np.argmin(abs(scores[scored] - score))]][1]


def right_endpoint(maxima: Vector) -> tuple[float, float | None]:
    """Where the likeliest reverse Weibull ends, and its p-value. After a poor fit, the largest sample."""
    top, spread = float(maxima.max()), float(np.ptp(maxima))
    if not spread > 1e-6 * top:
        return top, None
    from scipy.stats import kstest  # Slow to import, and little else needs it.

    # Over a grid of endpoints and shapes. For each of those the likeliest scale has a closed form.
    beyond, shapes = np.geomspace(1e-3, 10, 60), np.geomspace(1, 100, 60)
    logs = np.log(beyond[:, None, None] + (top - maxima) / spread)
    powers = np.exp(shapes[:, None] * logs)
    likelihoods = np.log(shapes / powers.mean(axis=2)) + (shapes - 1) * logs.mean(axis=2)
    end, shape = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
    fit = float(kstest(powers[end, shape] / powers[end, shape].mean(), "expon").pvalue)
    return (top + spread * float(beyond[end]) if fit >= _WORST_FIT else top), fit
