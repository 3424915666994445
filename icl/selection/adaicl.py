"""AdaICL+ (Mavromatis et al., 2023): covering the points that a model is unsure of."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt, validate_call

from icl.selection.clustered import KMeans
from icl.selection.loop import SelectionState, Selector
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
        ranked = state.by_rising_confidence()
        hard = np.sort(ranked[: max(count, len(ranked) // 2)])
        voters = np.flatnonzero(np.isin(state.pool.first_copy, hard))
        tally = Tally(state.pool.graph(self.k), RHO, state.labelled, voters)
        picks: list[int] = []
        for _ in range(count):
            picks.append(tally.take_best(np.setdiff1d(hard, picks)))
        return picks
