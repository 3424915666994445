"""AdaICL+ (Mavromatis et al., 2023): covering the points that a model is unsure of."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt, validate_call

from icl.selection.clustered import KMeans
from icl.selection.loop import SelectionState, Selector
from icl.selection.pool import Pool
from icl.selection.votek import Tally

FIRST_PICKS = 10
RHO = 10


class AdaIcl(Selector):
    """Ten by k-means. Then, in two phases, the vote score among the less confident half of the pool."""

    needs_model = True

    @validate_call
    def __init__(self, *, k: PositiveInt = 15) -> None:
        self.k = k

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        known = len(state.labelled)
        start = min(known + count, FIRST_PICKS)
        if known < start:
            return KMeans().propose(state, start - known)
        halfway = start + math.ceil((known + count - start) / 2)
        count = halfway - known if known < halfway else count
        ranked = state.by_rising_confidence(max(self.most_rows_read, count))
        hard = np.sort(ranked[: max(count, len(ranked) // 2)])
        pool, labelled = state.pool, np.array(state.labelled, dtype=np.intp)
        rows = np.arange(len(pool))
        if len(ranked) < state.available.sum():
            # In the whole pool's graph, the rows of a sample would hardly ever be neighbours.
            rows = np.union1d(ranked, labelled)
            pool = Pool(pool.vectors[rows], range(len(rows)), np.zeros_like(pool.mean))
            hard, labelled = rows.searchsorted(hard), rows.searchsorted(labelled)
        voters = np.flatnonzero(np.isin(pool.first_copy, hard))
        tally = Tally(pool.graph(self.k), RHO, labelled.tolist(), voters)
        picks: list[int] = []
        for _ in range(count):
            picks.append(tally.take_best(np.setdiff1d(hard, picks)))
        return [int(rows[pick]) for pick in picks]
