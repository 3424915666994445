"""Methods that spread the picks over the pool by cosine alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from icl.retrieval.embedder import Vectors
from icl.retrieval.graph import BLOCK_CELLS, Indices
from icl.selection.greedy import Gains, lazy_best
from icl.selection.loop import SelectionState, Selector

# The rounding error of float32 cosines.
TIE = 1e-6
# Wider than the rounding error of summing a block, so that a lowered bound is still a bound.
SLACK = 2e-5


class _Coverage:
    """coverage(i) is i's largest cosine to a labelled point. gain(u) is what u would add to their sum."""

    def __init__(self, vectors: Vectors, labelled: Sequence[int]) -> None:
        size = len(vectors)
        self._vectors = vectors
        # Cosines are kept only if all fit in one block; otherwise those needed are computed again.
        self._kept = vectors @ vectors.T if size**2 <= BLOCK_CELLS else None
        self._block_rows = 64 if self._kept is not None else max(1, min(256, BLOCK_CELLS // size))
        self._coverage = np.full(size, -1, dtype=np.float32)
        for _, cosines in self._blocks(np.array(labelled, dtype=np.intp)):
            np.maximum(self._coverage, cosines.max(axis=0), out=self._coverage)
        # The gain before any label, which needs no pairs.
        self._sums = vectors @ vectors.sum(axis=0, dtype=np.float64).astype(np.float32)
        self._bounds = self._sums.astype(np.float64) + size * (1 + SLACK)

    def first(self, rows: Indices) -> int:
        """Every first gain is N plus a small sum. A tolerance relative to the whole would swallow the sum."""
        sums = self._sums[rows]
        return int(rows[np.argmax(sums >= sums.max() - TIE * np.sqrt(len(self._sums)))])

    def best(self, rows: Indices) -> int:
        return lazy_best(self._bounds, self._gains, rows, TIE)

    def add(self, row: int) -> None:
        """Only the points that `row` covers better can lower another's gain."""
        old = self._coverage
        self._coverage = np.maximum(old, next(self._blocks(np.array([row])))[1][0])
        rise = self._coverage - old
        self._bounds += SLACK * (self._bounds + 1)
        for points, cosines in self._blocks(np.flatnonzero(rise)):
            cosines -= old[points, None]
            np.minimum(cosines, rise[points, None], out=cosines)
            self._bounds -= np.maximum(cosines, 0, out=cosines).sum(axis=0)

    def _gains(self, rows: Indices) -> Gains:
        parts = [np.maximum(cosines - self._coverage, 0).sum(axis=1) for _, cosines in self._blocks(rows)]
        return np.concatenate(parts, dtype=np.float64)

    def _blocks(self, rows: Indices) -> Iterator[tuple[Indices, Vectors]]:
        for start in range(0, len(rows), self._block_rows):
            part = rows[start : start + self._block_rows]
            yield part, self._vectors[part] @ self._vectors.T if self._kept is None else self._kept[part]


class FacilityLocation(Selector):
    """Greedily maximises the sum, over all points i, of the largest cos(i, j) to a labelled j."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        coverage = _Coverage(state.pool.vectors, state.labelled)
        available = state.available.copy()
        picks: list[int] = []
        for _ in range(count):
            if picks:
                coverage.add(picks[-1])
            choose = coverage.best if picks or state.labelled else coverage.first
            picks.append(choose(np.flatnonzero(available)))
            available[picks[-1]] = False
        return picks


class Diversity(Selector):
    """A random first point, then always the one whose sum of cosines to the labelled is least."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        picks = [] if state.labelled else state.shuffled()[:1]
        vectors = state.pool.vectors
        sums = np.where(state.available, 0.0, np.inf)
        sums[picks] = np.inf
        for row in state.labelled or picks:
            sums += vectors @ vectors[row]
        while len(picks) < count:
            picks.append(int(np.argmax(sums <= sums.min() + TIE)))
            sums += vectors @ vectors[picks[-1]]
            sums[picks[-1]] = np.inf
        return picks
