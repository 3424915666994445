"""Active learning by the model's uncertainty alone."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt, validate_call
from scipy.special import entr

from icl.learners.base import Probabilities
from icl.retrieval.graph import Indices
from icl.selection.active import BATCH, INITIAL, Active, OnePass, Rows, Scores, round_rng, top
from icl.selection.loop import SelectionState


def entropy(probabilities: Probabilities) -> Scores:
    values: Scores = entr(probabilities).sum(axis=1)
    return values


class Entropy(OnePass):
    def choose(self, candidates: Rows, labelled: Rows, size: int, rng: np.random.Generator) -> Indices:
        return top(entropy(candidates.probabilities), size)


class Bald(Active):
    """Over `passes` with dropout: the entropy of the mean, less the mean entropy."""

    needs = frozenset({"dropout passes"})
    usual_model = "finetune:"

    @validate_call
    def __init__(
        self,
        *,
        initial: PositiveInt = INITIAL,
        batch: PositiveInt = BATCH,
        passes: Annotated[int, Field(ge=2)] = 10,
    ) -> None:
        super().__init__(initial=initial, batch=batch)
        self.passes = passes

    def next_batch(self, state: SelectionState) -> Indices:
        rows = state.sample(self.rows_read)
        readings = state.model.sample(state.labels, rows.tolist(), self.passes, round_rng(state))
        samples = [reading.probabilities for reading in readings]
        disagreement = entropy(np.mean(samples, axis=0)) - np.mean(list(map(entropy, samples)), axis=0)
        return rows[top(disagreement, self.batch)]
