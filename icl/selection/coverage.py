"""Methods that spread the picks over the pool without a model: at random, or by cosine similarity alone."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from icl.embedding.approximate import Partition, best_search
from icl.embedding.geometry import Vectors
from icl.embedding.graph import COSINES_AT_ONCE, Indices, is_large
from icl.selection.selector import Selector
from icl.selection.state import SelectionState

Gains = NDArray[np.float64]
#: In `lazy_best`, the first pass computes one gain, and each later pass up to this many times as many.
BATCH_GROWTH = 4

# The rounding error of float32 cosines.
TIE_TOLERANCE = 1e-6
# Larger than the rounding error of summing a block, so that an updated upper bound stays valid.
BOUND_SLACK = 2e-5
#: A large pool is picked in stages of this many rows, each among CANDIDATES_PER_PICK times as many.
STAGE = 1024
CANDIDATES_PER_PICK = 4
#: The most rows in one block of cosines, if those are stored and if they are computed as needed.
STORED_BLOCK_ROWS = 64
COMPUTED_BLOCK_ROWS = 256


class Random(Selector):
    """Picks uniformly at random among distinct texts."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        return state.shuffled()[:count]


def lazy_best(bounds: Gains, gains: Callable[[Indices], Gains], rows: Indices, tolerance: float) -> int:
    """Return the row with the largest gain, computing as few gains as possible. Gains must only fall.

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


class _Coverage:
    """Tracks the facility-location objective, and each candidate's marginal gain.

    The coverage of a point is its largest cosine to a labelled point. The gain of a candidate is what
    labelling it would add to the total coverage. Methods refer to candidates by their position in
    `candidates`.
    """

    def __init__(self, vectors: Vectors, labelled: Sequence[int], candidates: Vectors) -> None:
        size = len(vectors)
        self._vectors = vectors
        self._candidates = candidates
        # All cosines are stored if they fit in one block. Otherwise they are computed as needed.
        self._all_cosines: Vectors | None = None
        if candidates is vectors and size**2 <= COSINES_AT_ONCE:
            self._all_cosines = vectors @ vectors.T
        self._coverage = np.full(size, -1, dtype=np.float32)
        for _, cosines in self._cosine_blocks(vectors, np.array(labelled, dtype=np.intp), vectors):
            np.maximum(self._coverage, cosines.max(axis=0), out=self._coverage)
        # With no labels, a candidate's gain is N plus its summed cosines, which needs no pairwise products.
        self._sums = candidates @ vectors.sum(axis=0, dtype=np.float64).astype(np.float32)
        self._bounds = self._sums.astype(np.float64) + size * (1 + BOUND_SLACK)

    def first(self, rows: Indices) -> int:
        """Return the best of `rows` when nothing is labelled yet.

        Every gain is then N plus a small sum. Only the sums are compared, since a tolerance relative to the
        whole gain would hide their differences.
        """
        sums = self._sums[rows]
        return int(rows[np.argmax(sums >= sums.max() - TIE_TOLERANCE * np.sqrt(len(self._vectors)))])

    def best(self, rows: Indices) -> int:
        """Return the one of `rows` with the largest gain."""
        return lazy_best(self._bounds, self._gains, rows, TIE_TOLERANCE)

    def add(self, row: int) -> None:
        """Mark a candidate as labelled, and lower the upper bounds on the others' gains."""
        old = self._coverage
        _, cosines = next(self._cosine_blocks(self._candidates, np.array([row]), self._vectors))
        self._coverage = np.maximum(old, cosines[0])
        increase = self._coverage - old
        self._bounds += BOUND_SLACK * (self._bounds + 1)
        # Only the points whose coverage increased can lower a gain.
        for points, cosines in self._cosine_blocks(self._vectors, np.flatnonzero(increase), self._candidates):
            cosines -= old[points, None]
            np.minimum(cosines, increase[points, None], out=cosines)
            self._bounds -= np.maximum(cosines, 0, out=cosines).sum(axis=0)

    def _gains(self, rows: Indices) -> Gains:
        cosine_blocks = self._cosine_blocks(self._candidates, rows, self._vectors)
        parts = [np.maximum(cosines - self._coverage, 0).sum(axis=1) for _, cosines in cosine_blocks]
        return np.concatenate(parts, dtype=np.float64)

    def _cosine_blocks(
        self, sources: Vectors, rows: Indices, targets: Vectors
    ) -> Iterator[tuple[Indices, Vectors]]:
        """Yield blocks of `rows`, each with the cosines of those `sources` to all `targets`."""
        if self._all_cosines is None:
            step = max(1, min(COMPUTED_BLOCK_ROWS, COSINES_AT_ONCE // len(targets)))
        else:
            step = STORED_BLOCK_ROWS
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            if self._all_cosines is None:
                yield part, sources[part] @ targets.T
            else:
                yield part, self._all_cosines[part]


class FacilityLocation(Selector):
    """Greedily maximises the sum, over all points i, of the largest cos(i, j) to a labelled j."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        vectors = state.pool.vectors
        if not is_large(len(vectors)):
            return _greedy(
                _Coverage(vectors, state.labelled, vectors), state.available, count, state.labelled
            )
        ranked = Partition(vectors, best_search()).central_first(vectors)
        picks: list[int] = []
        while len(picks) < count:
            unpicked = ranked[state.available[ranked] & ~np.isin(ranked, picks)]
            rows = np.sort(unpicked[: CANDIDATES_PER_PICK * STAGE])
            labelled = [*state.labelled, *picks]
            coverage = _Coverage(vectors, labelled, vectors[rows])
            stage_size = min(STAGE, count - len(picks))
            picks += rows[_greedy(coverage, np.ones(len(rows), dtype=bool), stage_size, labelled)].tolist()
        return picks


def _greedy(
    coverage: _Coverage, allowed: NDArray[np.bool_], count: int, labelled: Sequence[int]
) -> list[int]:
    """Pick `count` of the allowed candidates, each time the one with the largest gain."""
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
    """Picks a random first point, then always the one with the least summed cosine to those labelled."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        picks = [] if state.labelled else state.shuffled()[:1]
        vectors = state.pool.vectors
        sums = np.where(state.available, 0.0, np.inf)
        sums[picks] = np.inf
        for row in state.labelled or picks:
            sums += vectors @ vectors[row]
        while len(picks) < count:
            picks.append(int(np.argmax(sums <= sums.min() + TIE_TOLERANCE)))
            sums += vectors @ vectors[picks[-1]]
            sums[picks[-1]] = np.inf
        return picks
