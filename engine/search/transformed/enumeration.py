"""Finitely many changes: prove each image, smallest changes first, in batches."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from clearance.arrays import Matrix
from clearance.bounds.boxes import least_atoms
from clearance.bounds.state import PossibleOverflow
from clearance.deadline import Deadline
from clearance.options import Norm, Settings
from clearance.proof.trace import Trace
from clearance.query.formula import shortfall
from clearance.query.neighbourhood import Neighbourhood
from clearance.query.query import Query
from clearance.query.region import Region
from clearance.query.robustness import Robustness
from clearance.query.transforms import Transformed
from clearance.query.transforms.base import Enumerated
from clearance.records import Kind, Reason, Verdict
from clearance.search.bracket import Bracket
from clearance.search.decision import Decision, decide
from clearance.search.transformed.sweep import first_witness

# Values held at once, over all nodes and the images of a batch.
_BATCH_ENTRIES = 2**19


class Enumeration:
    kind = Kind.LOWER

    def decide(
        self, problem: Robustness, radius: float, settings: Settings, deadline: Deadline, trace: Trace
    ) -> Decision:
        self._enumerate(bracket := Bracket(problem), radius, settings, deadline)
        if bracket.witness:
            return Decision(Verdict.SAT, bracket.witness)
        verdict = Verdict.UNKNOWN if bracket.reason else Verdict.UNSAT
        return Decision(verdict, evidence=bracket.evidence, reason=bracket.reason)

    def narrow(self, bracket: Bracket, settings: Settings, deadline: Deadline, trace: Trace) -> None:
        self._enumerate(bracket, math.inf, settings, deadline)
        if not bracket.witness and not bracket.reason:
            bracket.lower = math.inf

    def _enumerate(self, bracket: Bracket, radius: float, settings: Settings, deadline: Deadline) -> None:
        """Go on to the first witness. `lower` stays at the first size with an image that is not proved."""
        problem, network = bracket.problem, bracket.problem.network
        assert isinstance(network, Transformed)
        assert isinstance(network.transform, Enumerated)
        image = network.scene.image
        alone = Neighbourhood(image, image, image, Norm.INF, network.model.inputs[0].dtype)
        on_pixels = replace(problem, network=network.model, neighbourhood=alone).query(0.0)
        options = replace(settings.search, attack=False)
        largest = problem.neighbourhood.upper[network.transform.measured].max()
        for size in range(math.floor(min(radius, largest)) + 1):
            points = network.transform.of_size(size) if size else problem.neighbourhood.centre[:, None]
            doubtful = np.hstack([points[:, :0], *_unproved(network, on_pixels, points, deadline)]).T
            if witness := first_witness(problem, doubtful, deadline):
                bracket.upper, bracket.witness = float(size), witness
                return
            for point in doubtful if not bracket.reason else ():
                pixels = network.images(point[:, None])[:, 0].astype(np.float64)
                query = replace(on_pixels, region=Region(pixels, pixels), replay=lambda _: None)
                decision = decide(query, options, deadline)
                deadline.check()
                bracket.evidence = bracket.evidence.weaker(decision.evidence)
                if decision.verdict is not Verdict.UNSAT:
                    bracket.reason = decision.reason or Reason.ROUNDING
                    break
            if not bracket.reason:
                bracket.lower = size + 1.0


def _unproved(network: Transformed, query: Query, points: Matrix, deadline: Deadline) -> Iterator[Matrix]:
    """The columns of parameters whose margin does not clear the error terms by interval arithmetic."""
    step = _BATCH_ENTRIES // sum(node.size for node in query.graph.nodes) + 1
    for start in range(0, points.shape[1], step):
        deadline.check()
        batch = points[:, start : start + step]
        with suppress(PossibleOverflow):
            images = network.images(batch).astype(np.float64)
            least = least_atoms(query, images, images, deadline)
            batch = batch[:, ~(shortfall(query.formula, least) > 0)]
        yield batch
