"""Lazy greedy choice, for gains that can only fall."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from icl.retrieval.graph import Indices

Gains = NDArray[np.float64]


def lazy_best(bounds: Gains, gains: Callable[[Indices], Gains], rows: Indices, tolerance: float) -> int:
    """The one of `rows` (ascending) with the largest gain, computing as few gains as possible.

    `bounds` holds upper bounds on the gains, and is tightened in place. Gains within the relative
    `tolerance` of the largest differ by rounding alone, so they tie, and the lowest row wins.
    """
    values = bounds[rows]
    stale = np.ones(len(rows), dtype=bool)
    best, batch = 0.0, 1
    open_rows = np.array([values.argmax()])
    while len(open_rows):
        if len(open_rows) > batch:
            open_rows = open_rows[np.argpartition(values[open_rows], -batch)[-batch:]]
        values[open_rows] = bounds[rows[open_rows]] = gains(rows[open_rows])
        stale[open_rows] = False
        best, batch = max(best, values[open_rows].max()), batch * 4
        open_rows = np.flatnonzero(stale & (values >= best * (1 - tolerance)))
    return int(rows[np.argmax(values >= best * (1 - tolerance))])
