"""The model that selects: a learner, fitted to the labels so far and asked about rows of the pool."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from icl.core.records import Demonstration, Example, Prediction
from icl.learners.base import LabelledSet, Learner, ModelOutputs, Predictor
from icl.selection.pool import TextPool

Labels = Mapping[int, str]


class AcquisitionModel:
    """`setting` is what the learner is fitted to, but for the labels."""

    def __init__(self, learner: Learner, pool: TextPool, setting: LabelledSet) -> None:
        self._learner = learner
        self._pool = pool
        self._setting = setting

    def __call__(self, labels: Labels, rows: Sequence[int]) -> Sequence[Prediction]:
        return self._fit(labels).predict(self._examples(rows), leave_out_same=True)

    def read(self, labels: Labels, rows: Sequence[int]) -> ModelOutputs:
        return self._fit(labels).read(self._examples(rows))

    def sample(
        self, labels: Labels, rows: Sequence[int], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        return self._fit(labels).sample(self._examples(rows), passes, rng)

    def _examples(self, rows: Sequence[int]) -> list[Example]:
        return [self._pool.examples[row] for row in rows]

    def _fit(self, labels: Labels) -> Predictor:
        demonstrations = [Demonstration(self._pool.examples[row], label) for row, label in labels.items()]
        return self._learner.fit(replace(self._setting, demonstrations=demonstrations))
