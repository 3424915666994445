"""Active-learning methods that use only the model's uncertainty: least confidence, entropy and BALD."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import entr

from icl.core.registry import with_settings
from icl.embedding.graph import Indices
from icl.learners.predictor import Probabilities
from icl.selection.active import Active, OnePass, PoolRows, Scores, round_rng, top
from icl.selection.state import SelectionState


@with_settings
class LeastConfidence(Active):
    """Picks the rows that the model is least confident of.

    It needs no class probabilities, so it also works for generated outputs.
    """

    needs = frozenset()

    initial: PositiveInt = 10
    batch: PositiveInt = 10

    def next_batch(self, state: SelectionState) -> Indices:
        return state.by_rising_confidence(self.rows_read)[: self.batch]


def entropy(probabilities: Probabilities) -> Scores:
    values: Scores = entr(probabilities).sum(axis=1)
    return values


class Entropy(OnePass):
    """Picks the rows whose predicted probabilities have the highest entropy."""

    def choose(
        self, candidates: PoolRows, labelled: PoolRows, size: int, rng: np.random.Generator
    ) -> Indices:
        return top(entropy(candidates.probabilities), size)


@with_settings
class Bald(Active):
    """Picks the rows on which `passes` runs of the model with dropout disagree most.

    Disagreement is the entropy of the mean prediction minus the mean entropy of the predictions.
    """

    needs = frozenset({"dropout passes"})
    usual_model = "finetune:"

    passes: Annotated[int, Field(ge=2)] = 10

    def next_batch(self, state: SelectionState) -> Indices:
        rows = state.sample(self.rows_read)
        outputs = state.model.dropout_outputs(state.labels, rows.tolist(), self.passes, round_rng(state))
        samples = [output.probabilities for output in outputs]
        disagreement = entropy(np.mean(samples, axis=0)) - np.mean(list(map(entropy, samples)), axis=0)
        return rows[top(disagreement, self.batch)]
