"""Methods that spread the picks over the pool by cosine alone."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from icl.retrieval.approximate import Cells, best_search
from icl.retrieval.geometry import Vectors
from icl.retrieval.graph import COSINES_AT_ONCE, Indices, is_large
from icl.selection.greedy import Gains, lazy_best
from icl.selection.loop import SelectionState, Selector

# The rounding error of float32 cosines.
TIE = 1e-6
# Wider than the rounding error of summing a block, so that a lowered bound is still a bound.
SLACK = 2e-5
#: In a large pool, each run of so many picks is made among four times as many candidates.
STAGE = 1024


class _Coverage:
    """coverage(i) is i's largest cosine to a labelled point. gain(u) is what u would add to their sum.

    Gains are kept for the `candidates`, which the methods name by position.
    """

    def __init__(self, vectors: Vectors, labelled: Sequence[int], candidates: Vectors) -> None:
        size = len(vectors)
        self._vectors, self._candidates = vectors, candidates
        # Cosines are kept only if all fit in one block; otherwise those needed are computed again.
        self._kept = vectors @ vectors.T if candidates is vectors and size**2 <= COSINES_AT_ONCE else None
        self._coverage = np.full(size, -1, dtype=np.float32)
        for _, cosines in self._blocks(vectors, np.array(labelled, dtype=np.intp), vectors):
            np.maximum(self._coverage, cosines.max(axis=0), out=self._coverage)
        # The gain before any label, which needs no pairs.
        self._sums = candidates @ vectors.sum(axis=0, dtype=np.float64).astype(np.float32)
        self._bounds = self._sums.astype(np.float64) + size * (1 + SLACK)

    def first(self, rows: Indices) -> int:
        """Every first gain is N plus a small sum. A tolerance relative to the whole would swallow the sum."""
        sums = self._sums[rows]
        return int(rows[np.argmax(sums >= sums.max() - TIE * np.sqrt(len(self._vectors)))])

    def best(self, rows: Indices) -> int:
        return lazy_best(self._bounds, self._gains, rows, TIE)

    def add(self, row: int) -> None:
        """Only the points that `row` covers better can lower another's gain."""
        old = self._coverage
        _, cosines = next(self._blocks(self._candidates, np.array([row]), self._vectors))
        self._coverage = np.maximum(old, cosines[0])
        rise = self._coverage - old
        self._bounds += SLACK * (self._bounds + 1)
        for points, cosines in self._blocks(self._vectors, np.flatnonzero(rise), self._candidates):
            cosines -= old[points, None]
            np.minimum(cosines, rise[points, None], out=cosines)
            self._bounds -= np.maximum(cosines, 0, out=cosines).sum(axis=0)

    def _gains(self, rows: Indices) -> Gains:
        found = self._blocks(self._candidates, rows, self._vectors)
        parts = [np.maximum(cosines - self._coverage, 0).sum(axis=1) for _, cosines in found]
        return np.concatenate(parts, dtype=np.float64)

    def _blocks(self, sources: Vectors, rows: Indices, targets: Vectors) -> Iterator[tuple[Indices, Vectors]]:
        step = 64 if self._kept is not None else max(1, min(256, COSINES_AT_ONCE // len(targets)))
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            yield part, sources[part] @ targets.T if self._kept is None else self._kept[part]


class FacilityLocation(Selector):
    """Greedily maximises the sum, over all points i, of the largest cos(i, j) to a labelled j."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        vectors = state.pool.vectors
        if not is_large(len(vectors)):
            return _greedy(
                _Coverage(vectors, state.labelled, vectors), state.available, count, state.labelled
            )
        ranked = Cells(vectors, best_search()).central_first(vectors)
        picks: list[int] = []
        while len(picks) < count:
            rows = np.sort(ranked[state.available[ranked] & ~np.isin(ranked, picks)][: 4 * STAGE])
            labelled = [*state.labelled, *picks]
            coverage, wanted = _Coverage(vectors, labelled, vectors[rows]), min(STAGE, count - len(picks))
            picks += rows[_greedy(coverage, np.ones(len(rows), dtype=bool), wanted, labelled)].tolist()
        return picks


def _greedy(
    coverage: _Coverage, allowed: NDArray[np.bool_], count: int, labelled: Sequence[int]
) -> list[int]:
    available = allowed.copy()
    picks: list[int] = []
    for _ in range(count):
        if picks:
            coverage.add(picks[-1])
        choose = coverage.best if picks or labelled else coverage.first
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
