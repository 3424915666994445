"""Mixes the answers of `hybrid` and of the fine-tuned encoder. A saved model needs no PyTorch for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from icl.core.records import Example, Prediction
from icl.core.serialization import Array
from icl.learners.embedding_predictor import EmbeddingPredictor
from icl.learners.hybrid.model import HybridModel
from icl.learners.predictor import (
    AnyState,
    LeftOut,
    Predictor,
    PredictorState,
    PredictorWrapper,
    Probabilities,
    Restoring,
    predict_argmax,
)


def mix(frozen: Probabilities, tuned: Probabilities, is_learnt: Array, share: float) -> Probabilities:
    """`share` is that of `tuned`. A class that is not learnt keeps its probability in `frozen`."""
    learnt = tuned * is_learnt
    learnt *= (frozen @ is_learnt / np.maximum(learnt.sum(axis=1), 1e-12))[:, None]
    return np.where(is_learnt, (1 - share) * frozen + share * learnt, frozen)


@dataclass(frozen=True, eq=False)
class TunedState(PredictorState):
    frozen: HybridModel
    network: AnyState
    is_learnt: Array
    share: float

    def restore(self, context: Restoring) -> Predictor:
        frozen = EmbeddingPredictor(context.labelled, self.frozen)
        return TunedPredictor(frozen, self.network.restore(context), self.is_learnt, self.share)


class TunedPredictor(PredictorWrapper):
    def __init__(
        self, frozen: EmbeddingPredictor, network: Predictor, is_learnt: Array, share: float
    ) -> None:
        super().__init__(frozen, frozen.labelled)
        assert isinstance(frozen.model, HybridModel)
        self._frozen, self._network, self._is_learnt, self._share = frozen.model, network, is_learnt, share

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        answers = self.inner.answer(queries, left_out)
        frozen = self._probability_matrix(queries, answers)
        tuned = self._probability_matrix(queries, self._network.answer(queries, left_out))
        assert self._frozen.copies
        has_label = (self._frozen.copies.rows_of(queries) >= 0) & [one is None for one in left_out]
        mixed = np.where(has_label[:, None], frozen, mix(frozen, tuned, self._is_learnt, self._share))
        return [
            replace(predict_argmax(self.task.classes, row), demonstration_ids=answer.demonstration_ids)
            for row, answer in zip(mixed, answers, strict=True)
        ]

    def serialize(self, folder: Path) -> PredictorState:
        return TunedState(self._frozen, self._network.serialize(folder), self._is_learnt, self._share)
