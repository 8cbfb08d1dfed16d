"""Robustness as a query: can a change within some radius alter the prediction?"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearance.arrays import Vector
from clearance.network.functions import Function
from clearance.network.graph import Activation, Affine, Graph
from clearance.network.heads import HEAD_TIE_MARGIN, SIGMOID_ERROR
from clearance.network.maps import Dense
from clearance.network.model import Head, Network
from clearance.options import Arithmetic, Norm
from clearance.query.formula import All, AnyOf, Atom, Formula, binding_atoms, shortfall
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

    def predicted(self, tensors: Mapping[str, NDArray[Any]]) -> int:
        return int(np.argmax(tensors[self.network.outputs[0].name]))

    def misclassification(self) -> Witness | None:
        """The input itself, if the model does not give it its label to begin with."""
        tensors = self.network.run(self.neighbourhood.centre)
        return None if self.predicted(tensors) == self.label else Witness(self.neighbourhood.centre, tensors)

    def linear_estimate(self) -> tuple[float, float]:
        """The formula's shortfall at the input, and a first guess at the radius that uses it up."""
        (graph, formula), space = self._alteration, self.neighbourhood
        values = graph.evaluate(space.centre[:, None])
        seed = np.zeros_like(values[-1])
        seed[binding_atoms(formula, values[-1])] = 1
        gradient = abs(graph.gradient(values, len(values) - 1, seed))[space.lower < space.upper]
        rate = float(gradient.sum() if space.norm is Norm.INF else gradient.max(initial=0))
        gap = float(shortfall(formula, values[-1])[0])
        return gap, gap / rate if 0 < gap < rate * 1e30 else 1e-3 * float(abs(space.centre).max() or 1)

    def _is_altered(self, scores: Vector) -> bool:
        if not np.all(np.isfinite(scores)):
            return False
        if self.target is None:
            return int(np.argmax(scores)) != self.label
        return bool(np.all(scores[self.target] > np.delete(scores, self.target)))

    @cached_property
    def _alteration(self) -> tuple[Graph, Formula]:
        port, graph = self.network.outputs[0], self.network.graph
        node, tie = port.node, 0.0
        if port.head is Head.SIGMOID and self.arithmetic is not Arithmetic.REAL:
            # Sigmoids saturate, so two outputs can tie although their logits are far apart.
            graph = graph.extended(Activation(node, Function.SIGMOID, graph.nodes[node].size, port.name))
            node, tie = len(graph.nodes) - 1, 2 * SIGMOID_ERROR
        elif port.head and self.arithmetic is not Arithmetic.REAL:
            tie = HEAD_TIE_MARGIN
        leader = self.label if self.target is None else self.target
        others = np.delete(np.arange(port.size), leader)
        leads = np.zeros((len(others), graph.nodes[node].size))
        leads[:, port.start + leader] = 1
        leads[np.arange(len(others)), port.start + others] = -1
        formula: Formula
        if self.target is None:
            # A tie goes to the class that comes first.
            formula = AnyOf(
                tuple(Atom(row, bool(other > leader) and not tie) for row, other in enumerate(others))
            )
        else:
            formula, leads = All(tuple(Atom(row, not tie) for row in range(len(others)))), -leads
        return with_atoms(graph, Affine(((node, Dense(leads)),), np.full(len(others), -tie))), formula
