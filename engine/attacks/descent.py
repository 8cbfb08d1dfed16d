"""The attack that complete searches start with: many descents at once, each towards one way of failing."""

import numpy as np

from clearance.arrays import Matrix
from clearance.deadline import Deadline
from clearance.network.graph import Graph
from clearance.options import SearchOptions
from clearance.query.formula import AnyOf, Formula, binding_atoms, shortfall
from clearance.query.query import Query
from clearance.query.region import Region


def attack(query: Query, options: SearchOptions, deadline: Deadline, effort: float = 1) -> Matrix:
    """Points of the region, as columns, that came closest to meeting the formula. Time grows with `effort`."""
    goals = query.formula.parts if isinstance(query.formula, AnyOf) else (query.formula,)
    steps = options.steps or int(20 * effort**0.5)
    restarts = options.restarts or int(max(2, 8 // max(len(goals), 1)) * effort**0.5)
    starts = _starts(query.region, len(goals) * restarts, np.random.default_rng(options.seed))
    return descend(query, goals, starts, steps, deadline)


def descend(
    query: Query,
    goals: tuple[Formula, ...],
    points: Matrix,
    steps: int,
    deadline: Deadline,
    head_start: int = 0,
) -> Matrix:
    """The best point on each column's way down. Columns take the goals in turn. A head start shortens steps."""
    graph, formula = query.graph, query.formula
    best, least = points.copy(), np.full(points.shape[1], np.inf)
    for step in range(steps):
        deadline.check()
        values = graph.evaluate(points)
        gaps = shortfall(formula, values[-1])
        better = gaps < least
        best[:, better], least[better] = points[:, better], gaps[better]
        weights = np.zeros_like(values[-1])
        for index, goal in enumerate(goals):
            columns = np.arange(index, points.shape[1], len(goals))
            weights[binding_atoms(goal, values[-1][:, columns]), columns] = 1
        corners = lowest_points(query.region, _uphill(graph, values, weights))
        points = points + (corners - points) * (2 / (step + head_start + 3))
    return best


def _uphill(graph: Graph, values: list[Matrix], weights: Matrix) -> Matrix:
    """The gradient on the atoms. On a plateau it is zero, so there dead neurons are taken to leak."""

    def leak(index: int, coefficients: Matrix) -> Matrix:
        return coefficients * np.maximum(graph.activations[index].function.slope(values[index]), 0.1)

    gradients = graph.gradient(values, len(values) - 1, weights)
    if (flat := ~gradients.any(axis=0)).any():
        gradients[:, flat] = graph.pull_back(len(values) - 1, weights, leak)[:, flat]
    return gradients


def lowest_points(region: Region, gradients: Matrix) -> Matrix:
    """Where in the region each column's linear function is least."""
    corners = np.where(gradients > 0, region.lower[:, None], region.upper[:, None])
    if region.ball is None:
        return corners
    moves = corners - region.centre[:, None]
    order = np.argsort(-abs(gradients), axis=0)
    rooms = np.take_along_axis(abs(moves), order, axis=0)
    taken = np.empty_like(rooms)
    np.put_along_axis(
        taken, order, np.clip(region.ball.radius - rooms.cumsum(axis=0) + rooms, 0, rooms), axis=0
    )
    return np.asarray(region.centre[:, None] + np.copysign(taken, moves))


def _starts(region: Region, count: int, rng: np.random.Generator) -> Matrix:
    corners = lowest_points(region, rng.standard_normal((len(region.lower), count)))
    return region.centre[:, None] + (corners - region.centre[:, None]) * rng.random(corners.shape)
