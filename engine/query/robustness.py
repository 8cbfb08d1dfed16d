"""Robustness as a query: can a change within some radius alter the prediction?"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from clearance.arrays import Vector
from clearance.network.graph import Affine, Graph
from clearance.network.heads import HEAD_TIE_MARGIN
from clearance.network.maps import Dense
from clearance.network.model import Network
from clearance.options import Arithmetic
from clearance.query.formula import All, AnyOf, Atom, Formula
from clearance.query.neighbourhood import Neighbourhood
from clearance.query.query import Query, Witness, with_atoms


def prediction(network: Network, point: Vector) -> int:
    """The first largest entry of the model's first output."""
    return int(np.argmax(network.run(point)[network.outputs[0].name]))


@dataclass(frozen=True, eq=False)
class Robustness:
    """The prediction is altered when it is not `label` or, with a target, when that beats every other class."""

    network: Network
    neighbourhood: Neighbourhood
    label: int
    target: int | None
    arithmetic: Arithmetic

    def query(self, radius: float) -> Query:
        graph, formula = self._alteration
        region = self.neighbourhood.region(radius)
        return Query(graph, region, formula, self.arithmetic, partial(self.replay, radius=radius))

    def replay(self, point: Vector, radius: float = np.inf) -> Witness | None:
        admissible = self.neighbourhood.admissible(point, radius)
        if admissible is None:
            return None
        for optimised in (True, False):
            tensors = self.network.run(admissible, optimised=optimised)
            if not self._is_altered(tensors[self.network.outputs[0].name].ravel()):
                return None
        return Witness(admissible, tensors)

    def _is_altered(self, scores: Vector) -> bool:
        if not np.all(np.isfinite(scores)):
            return False
        if self.target is None:
            return int(np.argmax(scores)) != self.label
        return bool(np.all(scores[self.target] > np.delete(scores, self.target)))

    @cached_property
    def _alteration(self) -> tuple[Graph, Formula]:
        port, graph = self.network.outputs[0], self.network.graph
        leader = self.label if self.target is None else self.target
        others = np.delete(np.arange(port.size), leader)
        leads = np.zeros((len(others), graph.nodes[port.node].size))
        leads[:, port.start + leader] = 1
        leads[np.arange(len(others)), port.start + others] = -1
        tie = HEAD_TIE_MARGIN if port.head and self.arithmetic is not Arithmetic.REAL else 0.0
        formula: Formula
        if self.target is None:
            # A tie goes to the class that comes first.
            formula = AnyOf(
                tuple(Atom(row, bool(other > leader) and not tie) for row, other in enumerate(others))
            )
        else:
            formula, leads = All(tuple(Atom(row, not tie) for row in range(len(others)))), -leads
        return with_atoms(graph, Affine(((port.node, Dense(leads)),), np.full(len(others), -tie))), formula
