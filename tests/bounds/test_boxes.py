"""Boxes that are bounded together get the bounds that each gets alone, and those hold every run."""

import numpy as np
import pytest

from clearance.bounds.boxes import least_in_boxes
from clearance.deadline import Deadline
from clearance.options import Arithmetic
from clearance.proof.multipliers import Slopes
from clearance.query.formula import Atom
from clearance.query.query import Query
from support.graphs import KINDS, exact_neuron_values, propagated, random_graph, random_region, rationals, sample

REGIONS = [random_region(seed, radius) for seed, radius in enumerate([0.0, 1e-9, 0.01, 0.1, 0.3, 0.3, 0.5])]
SETTINGS = [(None, True), (Slopes.ADAPTIVE, True), (Slopes.PARALLEL, True), (Slopes.PARALLEL, False)]


def together(graph, slopes, **options):
    lower, upper = np.array([(region.lower, region.upper) for region in REGIONS]).transpose(1, 2, 0)
    query = Query(graph, REGIONS[0], Atom(0), Arithmetic.REAL, None)
    return least_in_boxes(query, lower, upper, Deadline(), slopes, **options)


@pytest.mark.parametrize(("function", "decades"), KINDS)
def test_each_column_holds_the_runs_of_its_own_box(function, decades):
    graph = random_graph(3, function, decades)
    least = np.array([exact_neuron_values(graph, sample(region, 4))[-3:].min(axis=1) for region in REGIONS]).T
    for slopes, intervals in SETTINGS:
        for hidden in (True, False):
            assert np.all(rationals(together(graph, slopes, intervals=intervals, hidden=hidden)) <= least)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("slopes", "intervals"), SETTINGS)
def test_an_open_atom_gets_the_bound_that_it_would_alone(seed, slopes, intervals):
    graph = random_graph(seed)
    alone = np.array([propagated(graph, box, slopes=slopes, intervals=intervals).lower[-3:] for box in REGIONS]).T
    found = together(graph, slopes, intervals=intervals)
    np.testing.assert_allclose(np.minimum(found, 0), np.minimum(alone, 0), atol=1e-8)
