"""The model that a selection method asks about the pool."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from icl.core.records import Demonstration, Example, Output, Prediction
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import Learner
from icl.learners.predictor import ModelOutputs, Predictor

#: The label of each labelled row of the pool.
Labels = Mapping[int, Output]


class AcquisitionModel:
    """A learner that is fitted afresh to the labels so far, each time that it is asked about some rows.

    `template` is what the learner is fitted to, with those labels in place of its demonstrations.
    """

    def __init__(self, learner: Learner, template: LabelledSet) -> None:
        self._learner = learner
        self._template = template
        #: For each pass over the pool so far, how many labels the learner had and how many rows it read.
        self.passes: list[tuple[int, int]] = []

    @property
    def predicts_zero_shot(self) -> bool:
        return self._learner.traits(self._template.task).predicts_zero_shot

    @property
    def has_candidates(self) -> bool:
        """Whether the task's possible outputs can be listed, so that `outputs` has a column for each."""
        return self._template.task.output_type.is_closed

    def __call__(self, labels: Labels, rows: Sequence[int]) -> Sequence[Prediction]:
        self.passes.append((len(labels), len(rows)))
        return self._fit(labels).predict(self._examples(rows), leave_out_same=True)

    def outputs(self, labels: Labels, rows: Sequence[int]) -> ModelOutputs:
        self.passes.append((len(labels), len(rows)))
        return self._fit(labels).model_outputs(self._examples(rows))

    def dropout_outputs(
        self, labels: Labels, rows: Sequence[int], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        self.passes += [(len(labels), len(rows))] * passes
        return self._fit(labels).dropout_outputs(self._examples(rows), passes, rng)

    def _examples(self, rows: Sequence[int]) -> list[Example]:
        return [self._template.pool.examples[row] for row in rows]

    def _fit(self, labels: Labels) -> Predictor:
        demonstrations = list(map(Demonstration, self._examples(list(labels)), labels.values()))
        return self._learner.fit(replace(self._template, demonstrations=demonstrations))
