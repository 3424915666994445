"""Vote-k (Su et al., 2022): many votes, from points that no label is near yet."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt, validate_call

from icl.core.errors import notify
from icl.retrieval.graph import Indices
from icl.selection.greedy import Gains, lazy_best
from icl.selection.loop import SelectionState, Selector
from icl.selection.pool import VoteGraph

VOTES = 150
TIE = 1e-12
# Wider than the rounding error of a subtraction, so that a lowered bound is still a bound.
SLACK = 1e-13


class Tally:
    """score(u) = sum of rho^-c(v) over u's unlabelled voters v.

    c(v) counts the labelled points that v votes for. Without `voters`, all points vote.
    """

    def __init__(
        self, graph: VoteGraph, rho: float, labelled: Sequence[int], voters: Indices | None = None
    ) -> None:
        self._graph = graph
        self._rho = rho
        # A labelled voter has c = infinity, and so no weight.
        self._covered = np.full(len(graph.votes_for), np.inf)
        self._covered[slice(None) if voters is None else voters] = 0
        for row in labelled:
            self._covered[graph.voters_of(row)] += 1
        self._covered[list(labelled)] = np.inf
        self._rescale()

    def take_best(self, rows: Indices) -> int:
        if self._covered.min() > self._floor:
            self._rescale()
        best = lazy_best(self._bounds, self._scores, rows, TIE)
        changed = np.append(self._graph.voters_of(best), best)
        self._covered[changed] += 1
        self._covered[best] = np.inf
        weights = self._rho ** (self._floor - self._covered[changed])
        targets = self._graph.votes_for[changed]
        lost = np.repeat(self._weights[changed] - weights, targets.shape[1])
        self._bounds *= 1 + SLACK
        self._bounds -= np.bincount(targets.ravel(), lost, len(self._bounds))
        self._weights[changed] = weights
        return best

    def _rescale(self) -> None:
        """Weights are relative to the least covered voter, so that they never all underflow."""
        self._floor = self._covered.min()
        self._weights = self._rho ** (self._floor - self._covered)
        self._bounds = self._graph.received(self._weights) * (1 + SLACK)

    def _scores(self, rows: Indices) -> Gains:
        return np.array([self._weights[self._graph.voters_of(row)].sum() for row in rows.tolist()])


class FastVoteK(Selector):
    """Repeatedly the best vote score."""

    nested = True

    @validate_call
    def __init__(self, *, k: PositiveInt = VOTES, rho: Annotated[float, Field(gt=1, le=1e6)] = 10) -> None:
        self.k = k
        self.rho = rho

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        tally = self._tally(state)
        available = state.available.copy()
        picks = []
        for _ in range(count):
            picks.append(tally.take_best(np.flatnonzero(available)))
            available[picks[-1]] = False
        return picks

    def _tally(self, state: SelectionState) -> Tally:
        size = len(state.pool)
        if self.k > size / 4:
            notify(
                f"Each of the pool's {size} rows votes for {min(self.k, size - 1)} others, so votes say "
                "little about where labels are missing. Set a smaller k, or use mfl."
            )
        return Tally(state.pool.graph(self.k), self.rho, state.labelled)


class VoteK(FastVoteK):
    """A tenth of the budget by vote score; the rest one from each bin of the model's confidence."""

    needs_model = True
    nested = False

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        budget = len(state.labelled) + count
        first_stage = min(budget, max(10, math.ceil(budget / 10)))
        if len(state.labelled) < first_stage and not state.resumed:
            return super().propose(state, first_stage - len(state.labelled))
        ranked = state.by_rising_confidence(max(self.most_rows_read, count))
        kept = ranked[: max(count, len(ranked) - len(ranked) // 10)]
        tally = self._tally(state)
        return [tally.take_best(np.sort(rows)) for rows in np.array_split(kept, count)]
