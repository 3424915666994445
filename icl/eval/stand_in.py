"""A learner that takes a selecting model's place in a dry run, to find out what the method would ask it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from icl.core.records import Example, Prediction
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Learner, Traits
from icl.learners.predictor import LeftOut, ModelOutputs, Predictor
from icl.tasks.task import Task

#: Is told the labels and the queries of each pass over the pool.
Observer = Callable[[LabelledSet, Sequence[Example]], None]


class StandInLearner(Learner):
    """Its answers mean nothing. They only have the right shape for any method to go on."""

    def __init__(self, real: Learner, observe: Observer) -> None:
        self._real, self._observe = real, observe

    def traits(self, task: Task) -> Traits:
        return self._real.traits(task)

    def fit(self, labelled: Labelled) -> Predictor:
        return _StandInPredictor(as_labelled_set(labelled), self._observe)


class _StandInPredictor(Predictor):
    def __init__(self, labelled: LabelledSet, observe: Observer) -> None:
        super().__init__(labelled)
        self._observe = observe

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        self._observe(self.labelled, queries)
        return [Prediction(None, confidence=0.0)] * len(queries)

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        self._observe(self.labelled, queries)
        features = np.arange(len(queries), dtype=np.float32)[:, None]
        return ModelOutputs(np.full((len(queries), 2), 0.5), features, features)

    def dropout_outputs(
        self, queries: Sequence[Example], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        return (self.model_outputs(queries) for _ in range(passes))
