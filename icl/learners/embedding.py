"""Learners that use only the embeddings: nearest neighbours and a linear probe."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated

import numpy as np
from pydantic import Field, validate_call
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example
from icl.core.serialization import Array, SparseArray
from icl.embedding.geometry import Vectors
from icl.embedding.space import EmbeddingSpace, Smoothing
from icl.learners.embedding_predictor import (
    MAX_VALIDATION_LABELS,
    EmbeddingModel,
    EmbeddingPredictor,
    best_threshold,
    target_matrix,
)
from icl.learners.inference_options import InferenceOptions, default_options
from icl.learners.labelled_set import VOTE_TEMPERATURE, Labelled, as_labelled_set
from icl.learners.learner import Capability, Learner, Traits, require_labels
from icl.learners.predictor import Probabilities
from icl.tasks.task import Task

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
#: The threshold for tags is cross-validated in so many folds.
FOLDS = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorModel(EmbeddingModel):
    """A model that sees only a text's vector."""

    smoothing: Smoothing | None = None

    @abstractmethod
    def score(self, vector: Vectors) -> Probabilities:
        """One text at a time, so that even its last digits are the same in any batch."""

    def probabilities(self, queries: Sequence[Example], space: EmbeddingSpace) -> Probabilities:
        return np.array(list(map(self.score, self.vectors(queries, space))))

    def vectors(self, examples: Sequence[Example], space: EmbeddingSpace) -> Vectors:
        return replace(space, smoothing=self.smoothing).embed(examples)


@dataclass(frozen=True, eq=False, kw_only=True)
class NeighboursModel(VectorModel):
    labelled_vectors: Array
    targets: SparseArray
    temperature: float
    memorizes = True

    def score(self, vector: Vectors) -> Probabilities:
        cosines = self.labelled_vectors @ vector
        weights = np.exp((cosines - cosines.max(initial=-1)) / self.temperature)
        shares: Probabilities = np.minimum(weights / weights.sum() @ self.targets, 1)
        return shares


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel(VectorModel):
    #: A row for each class or tag. The intercept is infinite for one that no label has, or that all have.
    weights: Array
    intercepts: Array
    is_multi_label: bool

    @property
    def lists_neighbours(self) -> bool:
        return self.is_multi_label

    def score(self, vector: Vectors) -> Probabilities:
        logits = self.weights @ vector + self.intercepts
        is_independent = self.is_multi_label or np.isneginf(logits).all()
        probabilities: Probabilities = expit(logits) if is_independent else softmax(logits)
        return probabilities


@dataclass
class _Embedded:
    """The labelled texts by their keys, which are embedded once for all fits."""

    examples: Mapping[str, Example]
    space: EmbeddingSpace

    def vectors_of(self, demonstrations: Sequence[Demonstration]) -> Array:
        rows, vectors = self._rows_and_vectors
        return vectors[[rows[demo.example.key] for demo in demonstrations]]

    @cached_property
    def _rows_and_vectors(self) -> tuple[dict[str, int], Array]:
        vectors = self.space.embed(list(self.examples.values())).astype(np.float64)
        return {key: row for row, key in enumerate(self.examples)}, vectors


class _VectorLearner(Learner):
    def __init__(self, smooth: bool | None) -> None:
        self._options = InferenceOptions.from_settings(smooth=smooth)

    def fit(self, labelled: Labelled) -> EmbeddingPredictor:
        labelled = as_labelled_set(labelled)
        task = labelled.task
        self.check(task)
        if not labelled.demonstrations:
            raise IclError("This learner needs at least one labelled example.")
        smooth = labelled.options.overridden_by(self._options).smooth
        examples = {demo.example.key: demo.example for demo in labelled.demonstrations}
        embedded, left_out = (
            _Embedded(examples, labelled.retrieval_space(smooth=smooth, by_labels=by_labels))
            for by_labels in (True, False)
        )
        fit = partial(self._fit, task, embedded, left_out)
        return EmbeddingPredictor(labelled, fit, refits_singly=not task.multi_label)

    def check(self, task: Task) -> None:
        require_labels(task)

    def traits(self, task: Task) -> Traits:
        options = InferenceOptions(smooth=default_options(task).overridden_by(self._options).smooth)
        return Traits(embedding_capabilities(task), is_cheap=True, options=options, wording=frozenset())

    def _fit(
        self, task: Task, for_all: _Embedded, for_some: _Embedded, demonstrations: Sequence[Demonstration]
    ) -> VectorModel:
        embedded = for_all if len(demonstrations) == len(for_all.examples) else for_some
        vectors, smoothing = embedded.vectors_of(demonstrations), embedded.space.smoothing
        targets = target_matrix(task, demonstrations)
        model = self._train(vectors, targets, smoothing, multi_label=task.multi_label)
        return (
            replace(model, threshold=self._threshold(vectors, targets, smoothing))
            if task.multi_label
            else model
        )

    @abstractmethod
    def _train(
        self, vectors: Array, targets: csr_array, smoothing: Smoothing | None, *, multi_label: bool
    ) -> VectorModel: ...

    def _threshold(self, vectors: Array, targets: csr_array, smoothing: Smoothing | None) -> float:
        """The threshold for tags that does best on labels that the model has not seen."""
        right = targets[:MAX_VALIDATION_LABELS].toarray()
        validated = np.zeros(right.shape)
        for start in range(min(FOLDS, len(right))):
            fold = np.arange(start, len(right), FOLDS)
            rest = np.delete(np.arange(len(vectors)), fold)
            model = self._train(vectors[rest], targets[rest], smoothing, multi_label=True)
            validated[fold] = list(map(model.score, vectors[fold]))
        return best_threshold(validated, right)


class NearestNeighbours(_VectorLearner):
    """`knn`: every demonstration votes for its label, with the weight exp(cosine / temperature)."""

    @validate_call
    def __init__(self, *, temperature: Positive = VOTE_TEMPERATURE, smooth: bool | None = None) -> None:
        super().__init__(smooth)
        self.temperature = temperature

    def _train(
        self, vectors: Array, targets: csr_array, smoothing: Smoothing | None, *, multi_label: bool
    ) -> VectorModel:
        # Smoothing spreads the cosines out.
        temperature = self.temperature * (1 + (smoothing.strength if smoothing else 0))
        return NeighboursModel(
            smoothing=smoothing, labelled_vectors=vectors, targets=targets, temperature=temperature
        )


class LinearProbe(_VectorLearner):
    """`linear`: logistic regression. `c` is the inverse strength of its L2 penalty."""

    @validate_call
    def __init__(self, *, c: Positive = 10.0, smooth: bool | None = None) -> None:
        super().__init__(smooth)
        self.c = c

    def _train(
        self, vectors: Array, targets: csr_array, smoothing: Smoothing | None, *, multi_label: bool
    ) -> VectorModel:
        counts = targets.sum(axis=0)
        weights, intercepts = np.zeros((len(counts), vectors.shape[1])), np.where(counts, 0.0, -np.inf)
        if multi_label:
            intercepts[(counts > 0) & (counts == len(vectors))] = np.inf
            for tag in np.flatnonzero(np.isfinite(intercepts)):
                has_tag = targets[:, [tag]].toarray()[:, 0]
                weights[[tag]], intercepts[[tag]] = self._regress(vectors, has_tag)
        elif len(present := np.flatnonzero(counts)) > 1:
            # Of two classes, only the second gets weights.
            fitted = present[1:] if len(present) == 2 else present
            weights[fitted], intercepts[fitted] = self._regress(vectors, targets.indices)
        return LinearModel(
            smoothing=smoothing, weights=weights, intercepts=intercepts, is_multi_label=multi_label
        )

    def _regress(self, vectors: Array, classes: Array) -> tuple[Array, Array]:
        from sklearn.linear_model import LogisticRegression

        with warnings.catch_warnings():
            # It warns of few labels in many classes, which is what this is for.
            warnings.filterwarnings("ignore", "The number of unique classes")
            # Weighing the rows by c is the same as the setting C, which scikit-learn 1.10 replaces.
            model = LogisticRegression(max_iter=1000).fit(vectors, classes, np.full(len(vectors), self.c))
        return model.coef_, model.intercept_


def embedding_capabilities(task: Task) -> frozenset[Capability]:
    """A selection method cannot use the probabilities of tags, which do not add up to 1."""
    return frozenset({"confidence"} if task.multi_label else {"confidence", "probabilities", "features"})
