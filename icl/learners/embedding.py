"""Learners on the embeddings alone: nearest neighbours and a linear probe."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, validate_call

from icl.core.errors import IclError
from icl.core.records import Example, Prediction
from icl.learners.base import Labelled, Learner, ModelOutputs, Need, Predictor, classify
from icl.learners.inference_options import InferenceOptions, asked_for
from icl.tasks.task import Task

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

#: All demonstrations vote, and a prediction names the nearest few.
NAMED_VOTERS = 5


class _EmbeddingLearner(Learner):
    def gives(self, task: Task) -> set[Need]:
        return {"probabilities", "features"}


class NearestNeighbours(_EmbeddingLearner):
    """Every demonstration votes for its label, with weight exp(cosine / temperature)."""

    @validate_call
    def __init__(self, *, temperature: Positive = 0.07, smooth: bool | None = None) -> None:
        self.inference_options = asked_for(smooth=smooth)
        self.temperature = temperature

    def fit(self, labelled: Labelled) -> Predictor:
        self.check(labelled.task)
        return _Vote(labelled, self.inference_options, self.temperature)


class LinearProbe(_EmbeddingLearner):
    """Multinomial logistic regression. `c` is the inverse strength of its L2 penalty."""

    @validate_call
    def __init__(self, *, c: Positive = 10.0, smooth: bool | None = None) -> None:
        self.inference_options = asked_for(smooth=smooth)
        self.c = c

    def fit(self, labelled: Labelled) -> Predictor:
        self.check(labelled.task)
        return _Regression(labelled, self.inference_options, self.c)


class _OnEmbeddings(Predictor):
    def __init__(self, labelled: Labelled, asked: InferenceOptions) -> None:
        super().__init__(labelled)
        self.space = self.space.smoothed(labelled.pipeline.overridden(asked).smooth, len(self.demonstrations))
        if not self.demonstrations:
            raise IclError("This learner needs at least one labelled example.")
        number = {label: position for position, label in enumerate(self.task.labels)}
        self._classes = np.array([number[demo.output] for demo in self.demonstrations])
        self._vectors = self.space.embed([demo.example for demo in self.demonstrations]).astype(np.float64)

    def read(self, queries: Sequence[Example]) -> ModelOutputs:
        return replace(super().read(queries), features=self.space.embed(queries))


class _Vote(_OnEmbeddings):
    def __init__(self, labelled: Labelled, asked: InferenceOptions, temperature: float) -> None:
        super().__init__(labelled, asked)
        # Smoothing spreads the cosines out.
        self._temperature = temperature * (1 + self.space.smoothing)

    def answer(self, queries: Sequence[Example], left_out: Sequence[int | None]) -> list[Prediction]:
        predictions = []
        for vector, own in zip(self.space.embed(queries), left_out, strict=True):
            cosines = self._vectors @ vector
            if own is not None:
                cosines[own] = -np.inf
            weights = np.exp((cosines - cosines.max(initial=-1)) / self._temperature)
            votes = np.bincount(self._classes, weights, len(self.task.labels)).astype(np.float64)
            nearest = np.argsort(-cosines, kind="stable")[:NAMED_VOTERS][::-1]
            ids = tuple(self.demonstrations[row].example.id for row in nearest if row != own)
            predictions.append(replace(classify(self.task.labels, votes), demonstration_ids=ids))
        return predictions


class _Regression(_OnEmbeddings):
    def __init__(self, labelled: Labelled, asked: InferenceOptions, c: float) -> None:
        super().__init__(labelled, asked)
        self._c = c
        self._on_all = self._train(None)

    def answer(self, queries: Sequence[Example], left_out: Sequence[int | None]) -> list[Prediction]:
        predictions = []
        for vector, own in zip(self.space.embed(queries), left_out, strict=True):
            seen, model = self._on_all if own is None else self._train(own)
            weights = np.zeros(len(self.task.labels))
            weights[seen] = 1 if model is None else model.predict_proba(vector[None].astype(np.float64))[0]
            predictions.append(classify(self.task.labels, weights))
        return predictions

    def read(self, queries: Sequence[Example]) -> ModelOutputs:
        """As with other trained models, a labelled row is read by the model that has seen it."""
        return replace(self._tabulate(queries, self.predict(queries)), features=self.space.embed(queries))

    def _train(self, left_out: int | None) -> tuple[Any, Any]:
        """The classes seen, and their model. With one class there is nothing to fit."""
        from sklearn.linear_model import LogisticRegression

        kept = np.arange(len(self._classes)) != left_out
        seen = np.unique(self._classes[kept])
        if len(seen) < 2:
            return seen, None
        with warnings.catch_warnings():
            # Few labels in many classes are what this is for.
            warnings.filterwarnings("ignore", "The number of unique classes")
            # Weighing the rows by c is the same as the setting C, which scikit-learn 1.10 replaces.
            weights = np.full(kept.sum(), self._c)
            return seen, LogisticRegression(max_iter=1000).fit(
                self._vectors[kept], self._classes[kept], weights
            )
