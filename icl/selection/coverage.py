"""Methods that spread the picks over the pool by cosine alone."""

from collections.abc import Sequence

import numpy as np

from icl.retrieval.embedder import Vectors
from icl.retrieval.graph import BLOCK_CELLS, Indices
from icl.selection.greedy import Gains, lazy_best
from icl.selection.loop import SelectionState, Selector

# The rounding error of float32 cosines.
TIE = 1e-6


class FacilityLocation(Selector):
    """Greedily maximises the sum, over all points i, of the largest cos(i, j) to a labelled j."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        vectors = state.pool.vectors
        size = len(vectors)
        # Cosines are kept only if all fit in one block; otherwise those needed are computed again.
        kept = vectors @ vectors.T if size**2 <= BLOCK_CELLS else None
        block_rows = 64 if kept is not None else max(1, BLOCK_CELLS // size)
        coverage = np.full(size, -1, dtype=np.float32)

        def cosines(rows: Indices | int) -> Vectors:
            return vectors[rows] @ vectors.T if kept is None else kept.take(rows, axis=0)

        def gains(rows: Indices) -> Gains:
            parts = []
            for start in range(0, len(rows), block_rows):
                block = cosines(rows[start : start + block_rows])
                block -= coverage
                parts.append(np.maximum(block, 0, out=block).sum(axis=1))
            return np.concatenate(parts, dtype=np.float64)

        for row in state.labelled:
            np.maximum(coverage, cosines(row), out=coverage)
        # The gain before any label, which needs no pairs.
        bounds = (vectors @ vectors.sum(axis=0)).astype(np.float64) + size * (1 + 10 * TIE)
        available = state.available.copy()
        picks = []
        for _ in range(count):
            picks.append(lazy_best(bounds, gains, np.flatnonzero(available), TIE))
            available[picks[-1]] = False
            np.maximum(coverage, cosines(picks[-1]), out=coverage)
        return picks


class Diversity(Selector):
    """A random first point, then always the one whose sum of cosines to the labelled is least."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        if not state.labelled:
            return state.shuffled()[:1]
        vectors = state.pool.vectors
        sums = np.where(state.available, 0.0, np.inf)
        for row in state.labelled:
            sums += vectors @ vectors[row]
        picks = []
        for _ in range(count):
            picks.append(int(np.argmax(sums <= sums.min() + TIE)))
            sums += vectors @ vectors[picks[-1]]
            sums[picks[-1]] = np.inf
        return picks
