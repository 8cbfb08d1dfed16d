"""The complete search for a few hundred unstable ReLUs: branch and bound on our own simplex.

Loose bounds in deeper layers are what makes such a tree large. So the search runs on a budget, and each time
that runs out it tightens those bounds by deeper searches of their own and starts again.
"""

from dataclasses import replace
from itertools import count

import numpy as np

from clearance.encoders.elimination import Reduced, eliminate
from clearance.encoders.reluplex import encode
from clearance.options import Encoding
from clearance.query.formula import shortfall
from clearance.records import Reason
from clearance.search.cases import close_by_cases
from clearance.search.relu_split.exploration import Exploration, OverBudget, TooRelaxed
from clearance.search.relu_split.refinement import Refinement, lp_work
from clearance.search.task import Branch, Task


def search(task: Task, branch: Branch) -> bool:
    """Refute a branch of a piecewise-linear graph, choices and all."""
    exact, refinement = task.options.encoding is not Encoding.LP, Refinement()
    budget = refinement.first_budget(branch.bounds) if exact else np.inf
    for turn in count(1):
        if budget >= lp_work(branch.bounds, branch.bounds.graph.neuron_count) or _is_refuted(task, branch):
            mark = task.trace.mark()
            try:
                return close_by_cases(task, branch, _Attempt(budget, exact))
            except TooRelaxed:
                return task.give_up(Reason.RELAXATION)
            except OverBudget:
                task.trace.roll_back(mark)
        task.attack_again(turn)
        branch, budget = refinement.improve(task, branch)
    raise AssertionError


def _is_refuted(task: Task, branch: Branch) -> bool:
    least = branch.bounds.lower[task.query.atoms, None]
    return branch.bounds.is_crossed or any(shortfall(choice, least)[0] > 0 for choice in branch.choices)


class _Attempt:
    """Searches the cases of one branch, which share their elimination."""

    def __init__(self, budget: float, exact: bool) -> None:
        self._budget, self._exact = budget, exact
        self._reduced: Reduced | None = None

    def __call__(self, task: Task, case: Branch) -> bool:
        if self._reduced is None:
            atoms = np.arange(task.query.atoms.start, task.query.atoms.stop)
            self._reduced = eliminate(case.bounds, atoms, task.deadline)
        encoded = encode(replace(self._reduced, bounds=case.bounds), case.atom_neurons, exclusive=self._exact)
        exploration = Exploration(case, encoded, self._budget)
        closed = exploration.run(task)
        # Starting again would now throw this work away too.
        self._budget += 2 * exploration.work
        return closed
