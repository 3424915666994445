"""Methods that pick points with many votes from neighbours far from any label.

They are vote-k (Su et al., 2022) and AdaICL+ (Mavromatis et al., 2023).
"""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from icl.core.errors import notify
from icl.core.registry import with_settings
from icl.embedding.graph import Indices, VoteGraph
from icl.embedding.pool import Pool
from icl.selection.clusters import KMeans
from icl.selection.coverage import Gains, lazy_best
from icl.selection.selector import Selector
from icl.selection.state import SelectionState

#: The paper's k: how many neighbours each point votes for.
VOTES = 150
#: Each labelled neighbour divides a point's vote by this.
RHO = 10
TIE_TOLERANCE = 1e-12
# Larger than the rounding error of a subtraction, so that an updated upper bound stays valid.
BOUND_SLACK = 1e-13

#: AdaICL+ picks so many by k-means.
INITIAL_PICKS = 10


class VoteScores:
    """Tracks each point's vote score as points are picked.

    The score of u is the sum of rho^-c(v) over the unlabelled points v that vote for u. The coverage c(v) is
    the number of labelled points that v votes for. If `voters` is given, only those points vote.
    """

    def __init__(
        self, graph: VoteGraph, rho: float, labelled: Sequence[int], voters: Indices | None = None
    ) -> None:
        self._graph = graph
        self._rho = rho
        # A labelled voter has c = infinity, and so no weight.
        self._coverage = np.full(len(graph.votes_for), np.inf)
        self._coverage[slice(None) if voters is None else voters] = 0
        for row in labelled:
            self._coverage[graph.voters_of(row)] += 1
        self._coverage[list(labelled)] = np.inf
        self._rescale()

    def take_best(self, rows: Indices) -> int:
        """Return the one of `rows` with the highest score, and update the scores as if it were labelled."""
        if self._coverage.min() > self._min_coverage:
            self._rescale()
        best = lazy_best(self._bounds, self._scores, rows, TIE_TOLERANCE)
        changed = np.append(self._graph.voters_of(best), best)
        self._coverage[changed] += 1
        self._coverage[best] = np.inf
        weights = self._rho ** (self._min_coverage - self._coverage[changed])
        targets = self._graph.votes_for[changed]
        lost = np.repeat(self._weights[changed] - weights, targets.shape[1])
        self._bounds *= 1 + BOUND_SLACK
        self._bounds -= np.bincount(targets.ravel(), lost, len(self._bounds))
        self._weights[changed] = weights
        return best

    def _rescale(self) -> None:
        """Recompute the weights relative to the least covered voter, so that they never all underflow."""
        self._min_coverage = self._coverage.min()
        self._weights = self._rho ** (self._min_coverage - self._coverage)
        self._bounds = self._graph.received(self._weights) * (1 + BOUND_SLACK)

    def _scores(self, rows: Indices) -> Gains:
        return np.array([self._weights[self._graph.voters_of(row)].sum() for row in rows.tolist()])


@with_settings
class FastVoteK(Selector):
    """Repeatedly picks the point with the highest vote score. It needs no model."""

    nested = True

    k: PositiveInt = VOTES
    rho: Annotated[float, Field(gt=1, le=1000000.0)] = RHO

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        votes = self._vote_scores(state)
        available = state.available.copy()
        picks = []
        for _ in range(count):
            picks.append(votes.take_best(np.flatnonzero(available)))
            available[picks[-1]] = False
        return picks

    def _vote_scores(self, state: SelectionState) -> VoteScores:
        size = len(state.pool)
        if self.k > size / 4:
            notify(
                f"Each of the pool's {size} rows votes for {min(self.k, size - 1)} others, so votes say "
                "little about where labels are missing. Set a smaller k, or use mfl."
            )
        return VoteScores(state.pool.graph(self.k), self.rho, state.labelled)


class VoteK(FastVoteK):
    """Picks by vote score first, and then across the range of the model's confidence.

    The first stage is a tenth of the budget, and at least ten picks. The second drops the most confident
    tenth of the pool, splits the rest into one confidence bin per pick, and takes each bin's highest vote
    score.
    """

    needs_model = True
    nested = False

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        budget = len(state.labelled) + count
        first_stage = min(budget, max(10, math.ceil(budget / 10)))
        if len(state.labelled) < first_stage and not state.resumed:
            return super().propose(state, first_stage - len(state.labelled))
        ranked = state.by_rising_confidence(max(self.most_rows_read, count))
        kept = ranked[: max(count, len(ranked) - len(ranked) // 10)]
        votes = self._vote_scores(state)
        return [votes.take_best(np.sort(rows)) for rows in np.array_split(kept, count)]


@with_settings
class AdaIcl(Selector):
    """Picks ten rows by k-means, and the rest by vote score in two equal phases.

    In each phase, only the half of the pool that the model is least confident of votes and can be picked.
    """

    needs_model = True

    k: PositiveInt = 15

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        labelled_count = len(state.labelled)
        initial = min(labelled_count + count, INITIAL_PICKS)
        if labelled_count < initial:
            return KMeans().propose(state, initial - labelled_count)
        halfway = initial + math.ceil((labelled_count + count - initial) / 2)
        if labelled_count < halfway:
            count = halfway - labelled_count
        ranked = state.by_rising_confidence(max(self.most_rows_read, count))
        uncertain = np.sort(ranked[: max(count, len(ranked) // 2)])
        pool = state.pool
        labelled = np.array(state.labelled, dtype=np.intp)
        rows = np.arange(len(pool))
        if len(ranked) < state.available.sum():
            # The model scored only a sample. Build a graph of that sample, since in the graph of the whole
            # pool its rows would rarely be neighbours.
            rows = np.union1d(ranked, labelled)
            pool = Pool(pool.vectors[rows], range(len(rows)), np.zeros_like(pool.mean))
            uncertain, labelled = rows.searchsorted(uncertain), rows.searchsorted(labelled)
        voters = np.flatnonzero(np.isin(pool.first_copy, uncertain))
        votes = VoteScores(pool.graph(self.k), RHO, labelled.tolist(), voters)
        picks: list[int] = []
        for _ in range(count):
            picks.append(votes.take_best(np.setdiff1d(uncertain, picks)))
        return [int(rows[pick]) for pick in picks]
