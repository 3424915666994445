"""Lazy greedy maximisation, for marginal gains that can only decrease."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from icl.embedding.graph import Indices

Gains = NDArray[np.float64]
#: The first pass computes one gain, and each later pass up to this many times as many.
BATCH_GROWTH = 4


def lazy_best(bounds: Gains, gains: Callable[[Indices], Gains], rows: Indices, tolerance: float) -> int:
    """Return the row with the largest gain, computing as few gains as possible.

    `rows` must be in ascending order. `bounds` holds upper bounds on the gains, and is tightened in place.
    Gains within the relative `tolerance` of the largest count as tied, and the lowest row wins.
    """
    values = bounds[rows]
    stale = np.ones(len(rows), dtype=bool)
    best = 0.0
    batch = 1
    pending = np.array([values.argmax()])
    while len(pending):
        if len(pending) > batch:
            pending = pending[np.argpartition(values[pending], -batch)[-batch:]]
        values[pending] = bounds[rows[pending]] = gains(rows[pending])
        stale[pending] = False
        best = max(best, values[pending].max())
        batch *= BATCH_GROWTH
        pending = np.flatnonzero(stale & (values >= best * (1 - tolerance)))
    return int(rows[np.argmax(values >= best * (1 - tolerance))])
