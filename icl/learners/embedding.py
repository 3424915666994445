"""Learners that use only the embeddings: nearest neighbours and a linear probe."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, validate_call

from icl.core.errors import IclError
from icl.core.records import Example, Prediction
from icl.learners.inference_options import InferenceOptions
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Capability, Learner, require_labels
from icl.learners.predictor import LISTED_NEIGHBOURS, LeftOut, ModelOutputs, Predictor, predict_argmax
from icl.learners.tags.embedding import EmbeddingTags, Trainer, logistic, voting
from icl.tasks.task import Task

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _EmbeddingLearner(Learner):
    is_quick_to_fit = True

    def check(self, task: Task) -> None:
        require_labels(task)

    def gives(self, task: Task) -> set[Capability]:
        return set() if task.output_type.has_tags else {"probabilities", "features"}

    def _fit_tags(self, labelled: LabelledSet, trainer_for: Callable[[float], Trainer]) -> Predictor:
        return EmbeddingTags(
            labelled, smooth=labelled.options(self.inference_options).smooth, trainer_for=trainer_for
        )


class NearestNeighbours(_EmbeddingLearner):
    """`knn`: every demonstration votes for its label, with the weight exp(cosine / temperature)."""

    @validate_call
    def __init__(self, *, temperature: Positive = 0.07, smooth: bool | None = None) -> None:
        self.inference_options = InferenceOptions.from_settings(smooth=smooth)
        self.temperature = temperature

    def fit(self, labelled: Labelled) -> Predictor:
        labelled = as_labelled_set(labelled)
        if labelled.task.output_type.has_tags:
            return self._fit_tags(labelled, lambda smoothing: voting(self.temperature * (1 + smoothing)))
        return NeighboursPredictor(labelled, self)


class LinearProbe(_EmbeddingLearner):
    """`linear`: multinomial logistic regression. `c` is the inverse strength of its L2 penalty."""

    @validate_call
    def __init__(self, *, c: Positive = 10.0, smooth: bool | None = None) -> None:
        self.inference_options = InferenceOptions.from_settings(smooth=smooth)
        self.c = c

    def fit(self, labelled: Labelled) -> Predictor:
        labelled = as_labelled_set(labelled)
        if labelled.task.output_type.has_tags:
            return self._fit_tags(labelled, lambda _: logistic(self.c))
        return LinearPredictor(labelled, self)


class _EmbeddingPredictor(Predictor):
    def __init__(self, labelled: Labelled, learner: Learner) -> None:
        labelled = as_labelled_set(labelled)
        learner.check(labelled.task)
        super().__init__(labelled)
        if not self.demonstrations:
            raise IclError("This learner needs at least one labelled example.")
        if labelled.options(learner.inference_options).smooth:
            self.space = labelled.pool.smoothed_space(len(self.demonstrations))
        class_numbers = {label: number for number, label in enumerate(self.task.classes)}
        self._classes = np.array([class_numbers[demo.output] for demo in self.demonstrations])
        self._vectors = self.space.embed([demo.example for demo in self.demonstrations]).astype(np.float64)


class NeighboursPredictor(_EmbeddingPredictor):
    def __init__(self, labelled: Labelled, learner: NearestNeighbours) -> None:
        super().__init__(labelled, learner)
        # Smoothing spreads the cosines out.
        self._temperature = learner.temperature * (1 + self.space.smoothing)

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        predictions = []
        for vector, excluded in zip(self.space.embed(queries), left_out, strict=True):
            cosines = self._vectors @ vector
            if excluded is not None:
                cosines[excluded] = -np.inf
            weights = np.exp((cosines - cosines.max(initial=-1)) / self._temperature)
            votes = np.bincount(self._classes, weights, len(self.task.classes)).astype(np.float64)
            nearest = np.argsort(-cosines, kind="stable")[:LISTED_NEIGHBOURS][::-1]
            ids = tuple(self.demonstrations[row].example.id for row in nearest if row != excluded)
            predictions.append(replace(predict_argmax(self.task.classes, votes), demonstration_ids=ids))
        return predictions

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        return replace(super().model_outputs(queries), features=self.space.embed(queries))


class LinearPredictor(_EmbeddingPredictor):
    def __init__(self, labelled: Labelled, learner: LinearProbe) -> None:
        super().__init__(labelled, learner)
        self._c = learner.c
        self._fitted_to_all = self._train(left_out=None)

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        predictions = []
        for vector, excluded in zip(self.space.embed(queries), left_out, strict=True):
            classes, model = self._fitted_to_all if excluded is None else self._train(excluded)
            weights = np.zeros(len(self.task.classes))
            weights[classes] = 1 if model is None else model.predict_proba(vector[None].astype(np.float64))[0]
            predictions.append(predict_argmax(self.task.classes, weights))
        return predictions

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        """Returns the probabilities and embeddings, with no demonstration left out.

        As with other trained models, a labelled row is predicted by the model that was trained on it.
        """
        return ModelOutputs(
            self._probability_matrix(queries, self.predict(queries)), self.space.embed(queries)
        )

    def _train(self, left_out: int | None) -> tuple[Any, Any]:
        """Returns the classes that have labels, and their model, which is None for under two classes."""
        from sklearn.linear_model import LogisticRegression

        kept = np.arange(len(self._classes)) != left_out
        classes = np.unique(self._classes[kept])
        if len(classes) < 2:
            return classes, None
        # Weighing the rows by c is the same as the setting C, which scikit-learn 1.10 replaces.
        weights = np.full(kept.sum(), self._c)
        with warnings.catch_warnings():
            # It warns of few labels in many classes, which is what this is for.
            warnings.filterwarnings("ignore", "The number of unique classes")
            model = LogisticRegression(max_iter=1000).fit(self._vectors[kept], self._classes[kept], weights)
        return classes, model
