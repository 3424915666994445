"""AdaICL+ (Mavromatis et al., 2023), which covers the points that a model is unsure of."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt, validate_call

from icl.embedding.pool import Pool
from icl.selection.clustered import KMeans
from icl.selection.selector import Selector
from icl.selection.state import SelectionState
from icl.selection.votek import VoteScores

INITIAL_PICKS = 10
#: Each labelled neighbour divides a point's vote by this, as in vote-k.
RHO = 10


class AdaIcl(Selector):
    """Picks ten rows by k-means, and the rest by vote score in two equal phases.

    In each phase, only the half of the pool that the model is least confident of votes and can be picked.
    """

    needs_model = True

    @validate_call
    def __init__(self, *, k: PositiveInt = 15) -> None:
        self.k = k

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
