"""What the searches share while they work on one query.

A search is a function `(task, branch) -> bool`. It returns True once it has refuted the branch, reporting
each step to `task.trace`, and False after `task.give_up`. It raises `Found` or `OutOfTime` otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from clearance.arrays import Indices, Matrix, Vector
from clearance.attacks.descent import attack
from clearance.bounds.propagation import propagate
from clearance.bounds.state import Bounds
from clearance.deadline import Deadline
from clearance.options import SearchOptions
from clearance.proof.multipliers import Slopes
from clearance.proof.trace import Trace
from clearance.query.formula import All, AnyOf, Atom, Formula, shortfall
from clearance.query.query import Query, Witness
from clearance.records import Evidence, Reason

# Replays per offer: they are dear, and if the best candidates fail the rest will too.
_REPLAYS = 3
_HARDEST_TURN = 8


class Found(Exception):
    """Unwinds a search that has a replayed witness."""

    def __init__(self, witness: Witness) -> None:
        self.witness = witness


@dataclass(frozen=True, eq=False)
class Branch:
    """Part of a query: bounds, the atoms asserted in them, and the choices still to be made."""

    number: int
    bounds: Bounds
    atoms: tuple[Atom, ...] = ()
    choices: tuple[AnyOf, ...] = ()

    @property
    def atom_neurons(self) -> Indices:
        return np.unique([self.neuron_of(atom) for atom in self.atoms]).astype(np.int64)

    def neuron_of(self, atom: Atom) -> int:
        graph = self.bounds.graph
        return graph.neuron_count - graph.nodes[-1].size + atom.index

    def asserting(self, formula: Formula, number: int) -> "Branch":
        atoms, choices, pending = [], [], [formula]
        while pending:
            part = pending.pop()
            if isinstance(part, All):
                pending.extend(part.parts)
            elif isinstance(part, Atom):
                atoms.append(part)
            else:
                choices.append(part)
        result = Branch(number, self.bounds, (*self.atoms, *atoms), (*self.choices, *choices))
        return replace(result, bounds=self.bounds.narrowed(result.atom_neurons, -np.inf, 0.0, imposed=True))


@dataclass(eq=False)
class Task:
    query: Query
    options: SearchOptions
    deadline: Deadline
    trace: Trace = field(default_factory=Trace)
    evidence: Evidence = Evidence.CHECKED
    reason: Reason | None = None
    # The last point at which a search stalled: it meets the formula within the error terms, yet will not replay.
    near_miss: Vector | None = None

    def offer(self, points: Matrix) -> None:
        """Raise `Found` if one of these columns, all from the region, is a witness."""
        values = self.query.graph.evaluate(np.ascontiguousarray(points, dtype=np.float64))
        gaps = shortfall(self.query.formula, values[-1])
        for column in np.argsort(gaps)[:_REPLAYS]:
            if gaps[column] <= 0:
                self.replay(points[:, column])

    def attack_again(self, turn: int) -> None:
        """Raise `Found` if the attack succeeds with new starts, and an effort that doubles each turn."""
        if self.options.attack:
            options = replace(self.options, seed=self.options.seed + turn)
            self.offer(attack(self.query, options, self.deadline, effort=2 ** min(turn, _HARDEST_TURN)))

    def replay(self, point: Vector) -> None:
        """Raise `Found` if the original model makes this point a witness, whatever our graph says."""
        if witness := self.query.replay(np.asarray(point, dtype=np.float64)):
            raise Found(witness)

    def give_up(self, reason: Reason) -> bool:
        self.reason = reason
        return False

    def propagated(self, branch: Branch) -> Branch:
        """The branch with its bounds and error terms worked out afresh."""
        bounds = propagate(branch.bounds, self.deadline)
        self.trace.propagate(branch.number, bounds.lower, bounds.upper, Slopes.ADAPTIVE)
        return replace(branch, bounds=bounds)


Search = Callable[[Task, Branch], bool]
