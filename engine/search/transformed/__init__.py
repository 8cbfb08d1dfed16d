"""The exact method under a transform, which has one search for each kind of transform."""

from clearance.query.transforms.base import Enclosed, Enumerated, Transform
from clearance.search.transformed.enumeration import Enumeration
from clearance.search.transformed.layered import SweepThenProve
from clearance.search.transformed.pieces import Pieces


def exact_method(transform: Transform) -> Enumeration | Pieces | SweepThenProve:
    if isinstance(transform, Enumerated):
        return Enumeration()
    return Pieces() if isinstance(transform, Enclosed) else SweepThenProve()
