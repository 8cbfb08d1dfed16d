"""The attack that complete searches start with: many descents at once, each towards one way of failing."""

import numpy as np

from clearance.arrays import Indices, Matrix
from clearance.deadline import Deadline
from clearance.options import SearchOptions
from clearance.query.formula import All, AnyOf, Atom, Formula, shortfall
from clearance.query.query import Query
from clearance.query.region import Region


def attack(query: Query, options: SearchOptions, deadline: Deadline) -> Matrix:
    """Points of the region, as columns, that came closest to meeting the formula."""
    graph, formula = query.graph, query.formula
    goals = formula.parts if isinstance(formula, AnyOf) else (formula,)
    steps, restarts = options.steps or 30, options.restarts or 2
    points = _starts(query.region, len(goals) * restarts, np.random.default_rng(options.seed))
    best, least = points.copy(), np.full(points.shape[1], np.inf)
    for step in range(steps):
        deadline.check()
        values = graph.evaluate(points)
        gaps = shortfall(formula, values[-1])
        better = gaps < least
        best[:, better], least[better] = points[:, better], gaps[better]
        if least.min(initial=np.inf) < 0:
            break
        weights = np.zeros_like(values[-1])
        for index, goal in enumerate(goals):
            columns = np.arange(index, points.shape[1], len(goals))
            weights[_binding_atoms(goal, values[-1][:, columns]), columns] = 1
        corners = lowest_points(query.region, graph.gradient(values, len(values) - 1, weights))
        points = points + (corners - points) * (2 / (step + 3))
    return best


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


def _binding_atoms(formula: Formula, atoms: Matrix) -> Indices:
    """For each column, the atom whose value is the formula's shortfall."""
    if isinstance(formula, Atom) or not formula.parts:
        return np.full(atoms.shape[1], formula.index if isinstance(formula, Atom) else 0)
    gaps = np.array([shortfall(part, atoms) for part in formula.parts])
    chosen = gaps.argmax(axis=0) if isinstance(formula, All) else gaps.argmin(axis=0)
    return np.array([_binding_atoms(part, atoms) for part in formula.parts])[chosen, np.arange(len(chosen))]
