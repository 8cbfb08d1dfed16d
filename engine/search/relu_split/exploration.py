"""Refute one conjunction of atoms by branch and bound on the simplex, checking its leaves in batches."""

import queue
from dataclasses import dataclass, replace

import numpy as np

from clearance.arrays import Vector
from clearance.bounds.dual import Branches
from clearance.encoders.reluplex import Encoded, encode
from clearance.proof.multipliers import Multipliers
from clearance.records import Reason
from clearance.search.closing import close_leaves, close_marginal
from clearance.search.relu_split.leaves import branches_of, relaxed_pairs, report_splits
from clearance.search.task import Branch, Task
from clearance.search.threads import in_threads
from clearance.solvers.simplex.layout import Layout
from clearance.solvers.simplex.tree import NUMBERS_PER_BURST, Burst, Tree

# Each cut leaves about a quarter of the error in an L2 ball's polytope.
_MOST_CUTS = 16


class OverBudget(Exception):
    """The search took more work than it was given, and is better off starting again with tighter bounds."""


class TooRelaxed(Exception):
    """A leaf stays open because some layers are never split, so the rest of the tree could prove nothing."""


@dataclass(eq=False)
class Exploration:
    branch: Branch
    encoded: Encoded
    budget: float = np.inf
    work: float = 0.0
    progress: float = 0.0
    all_closed: bool = True

    def run(self, task: Task) -> bool:
        layout = Layout.of(self.encoded.program, relaxed_pairs(self.encoded, task.options.relax_layers))
        tree = Tree(layout).start(self.branch.number, cutoff=0)
        # Most trees end within a burst or two, sooner than threads could help.
        while tree.open_nodes and (task.options.threads == 1 or tree.nodes < 200):
            self._advance(task, tree)
        if tree.open_nodes:
            self._share(task, tree)
        return self.all_closed

    def _share(self, task: Task, root: Tree) -> None:
        waiting: queue.Queue[Tree] = queue.Queue()
        waiting.put(root)

        def work(task: Task) -> None:
            while waiting.unfinished_tasks:
                task.deadline.check()
                try:
                    tree = waiting.get(timeout=0.002)
                except queue.Empty:
                    continue
                while tree.open_nodes:
                    if waiting.unfinished_tasks < task.options.threads and tree.open_nodes > 1:
                        waiting.put(tree.give_away())
                    self._advance(task, tree)
                waiting.task_done()

        in_threads(task, work)

    def _advance(self, task: Task, tree: Tree, *, retry: bool = True) -> None:
        task.deadline.check()
        # The weaker side of each split goes first, so `progress` falls far short of the share of the work done.
        if self.work > self.budget * (0.25 + 16 * self.progress**0.4):
            raise OverBudget
        before = tree.work
        burst = tree.advance(task.trace.fresh(NUMBERS_PER_BURST))
        self.work += tree.work - before
        self.progress += burst.share * retry
        report_splits(task.trace, self.encoded, burst)
        if len(burst.leaves):
            multipliers, leaves = self.encoded.multipliers(burst.duals), branches_of(self.encoded, burst)
            closed = close_leaves(task.trace, self.branch.bounds, burst.leaves, multipliers, leaves)
            for leaf in np.flatnonzero(~closed).tolist():
                solved = burst.solved and leaf == len(closed) - 1
                if retry and not solved:
                    self._solve_afresh(task, tree.layout, burst, leaf)
                elif not self._settle(task, tree, burst.leaves[leaf], multipliers, leaves, leaf) and solved:
                    task.near_miss = self.encoded.point(tree.point) if self.encoded.program.exclusive else None
        if tree.open_nodes and tree.nodes:
            task.offer(self.encoded.point(tree.point)[:, None])

    def _solve_afresh(self, task: Task, layout: Layout, burst: Burst, leaf: int) -> None:
        """The simplex closed this leaf and the check did not, so its inverse had drifted."""
        held = (burst.zeros[:, [leaf]] & [1, 2]) > 0
        precise = Layout.of(layout.program, layout.columns.relaxed, precise=True)
        tree = Tree(precise).start(burst.leaves[leaf], cutoff=0, zeros=layout.program.pairs[held])
        while tree.open_nodes:
            self._advance(task, tree, retry=False)

    def _settle(
        self, task: Task, tree: Tree, number: int, multipliers: Multipliers, leaves: Branches, leaf: int
    ) -> bool:
        """A leaf that stays open holds a witness, misses one by exactly nothing, or is beyond deciding."""
        task.replay(point := self.encoded.point(tree.point))
        bounds = self.branch.bounds.narrowed(leaves.neurons, leaves.lower[:, leaf], leaves.upper[:, leaf])
        marginal = replace(self.branch, number=int(number), bounds=bounds)
        if self._is_beyond_ball(point):
            return self._cut_off(task, marginal, point)
        if self.all_closed and close_marginal(task.trace, marginal, multipliers.columns(np.array([leaf]))):
            return True
        if tree.layout.columns.relaxed:
            raise TooRelaxed
        self.all_closed = task.give_up(Reason.ROUNDING if self.encoded.program.exclusive else Reason.RELAXATION)
        return False

    def _is_beyond_ball(self, point: Vector) -> bool:
        ball = self.branch.bounds.region.ball
        if ball is None or ball.power == 1 or len(self.encoded.tangents) >= _MOST_CUTS:
            return False
        return bool(np.linalg.norm(point - ball.centre) > ball.radius * (1 + 1e-6))

    def _cut_off(self, task: Task, leaf: Branch, point: Vector) -> bool:
        """Search a leaf again, in a polytope that has lost the corner where its solution lay."""
        reduced, exclusive = replace(self.encoded.reduced, bounds=leaf.bounds), self.encoded.program.exclusive
        encoded = encode(reduced, leaf.atom_neurons, exclusive=exclusive, tangents=(*self.encoded.tangents, point))
        if not Exploration(leaf, encoded, all_closed=self.all_closed).run(task):
            self.all_closed = False
        return True
