"""Branch on whole-valued inputs and one-hot groups, around any search that takes them as continuous."""

from dataclasses import replace

import numpy as np

from clearance.arrays import Vector
from clearance.records import Reason
from clearance.search.cases import accept, close_by_cases
from clearance.search.task import Branch, Found, Search, Task


def close_on_lattice(search: Search, task: Task, branch: Branch) -> bool:
    if branch.bounds.region.lattice is None:
        return search(task, branch)
    return close_by_cases(task, branch, lambda task, case: _close(search, task, case))


def _close(search: Search, task: Task, root: Branch) -> bool:
    """Refute the continuous relaxation, or else split where its solution is furthest from whole."""
    region, inputs = root.bounds.region, np.arange(root.bounds.graph.input_size)
    lattice, pending, all_closed = region.lattice, [root], True
    assert lattice is not None
    # An attack would roam the whole region, and not one branch of it.
    task_without_attack = replace(task, options=replace(task.options, attack=False))
    while pending:
        task.deadline.check()
        branch = pending.pop()
        lower, upper = region.snapped(branch.bounds.lower[inputs, None], branch.bounds.upper[inputs, None])
        branch = replace(branch, bounds=branch.bounds.narrowed(inputs, lower[:, 0], upper[:, 0]))
        if branch.number != root.number and not branch.bounds.is_crossed:
            branch = task.propagated(branch)
        if branch.bounds.is_crossed:
            task.trace.close_crossed(np.array([branch.number]))
            continue
        least, most = (ends[:, 0] for ends in lattice.counts(lower, upper))
        if not np.any(least < most):
            if not search(own := replace(task_without_attack), branch):
                task.near_miss, all_closed = own.near_miss, task.give_up(own.reason or Reason.ROUNDING)
            continue
        if (point := _relaxed_solution(search, task_without_attack, branch)) is None:
            continue
        task.replay(point := np.clip(point, lower[:, 0], upper[:, 0]))
        counts = np.clip(point * lattice.scales, least, most)
        # Steps that matter most to the atoms go first, even if they happen to be whole already.
        doubt = np.where(least < most, _effects(branch, point) / np.maximum(lattice.scales, 1e-300), -1)
        fraction = abs(counts - np.rint(counts))
        for members in lattice.members:
            fraction[members] += (counts[members].sum() > 1 + 1e-6) * counts[members]
        chosen = int(np.argmax(doubt * (fraction + 1e-6)))
        cut = min(np.floor(counts[chosen] + 1e-6), most[chosen] - 1) + 0.5
        value, child = cut / lattice.scales[chosen], task.trace.fresh(2)
        task.trace.split(*(np.array([part]) for part in (branch.number, chosen, value, child)))
        halves = [
            replace(branch, number=child + side, bounds=branch.bounds.narrowed(np.array([chosen]), *limits))
            for side, limits in enumerate([(-np.inf, value), (value, np.inf)])
        ]
        pending += halves if counts[chosen] > cut else halves[::-1]
    return all_closed


def _relaxed_solution(search: Search, task: Task, branch: Branch) -> Vector | None:
    """None if the branch is refuted whatever values its inputs take."""
    mark, relaxed = task.trace.mark(), replace(task, query=replace(task.query, replay=accept))
    try:
        if search(relaxed, branch):
            return None
        point = branch.bounds.region.centre
    except Found as found:
        point = found.witness.point
    task.trace.roll_back(mark)
    return point


def _effects(branch: Branch, point: Vector) -> Vector:
    graph = branch.bounds.graph
    values = graph.evaluate(point[:, None])
    seed = np.zeros_like(values[-1])
    seed[[atom.index for atom in branch.atoms]] = 1
    gradient = abs(graph.gradient(values, len(values) - 1, seed)[:, 0])
    return np.asarray(gradient + (gradient.mean() or 1) / 10)
