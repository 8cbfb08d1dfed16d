"""Close branches on the strength of proposed multipliers."""

import numpy as np

from clearance.arrays import Indices, Mask
from clearance.bounds.dual import Branches, dual_bound
from clearance.bounds.state import Bounds
from clearance.proof.multipliers import Multipliers
from clearance.proof.trace import Trace


def close_leaves(
    trace: Trace, bounds: Bounds, numbers: Indices, multipliers: Multipliers, branches: Branches | None = None
) -> Mask:
    """Which of these branches their columns of multipliers really refute. Those are reported as closed."""
    closed = dual_bound(bounds, None, multipliers, branches) > 0
    if trace.recording and closed.any():
        trace.close(numbers[closed], multipliers.columns(np.flatnonzero(closed)))
    return closed
