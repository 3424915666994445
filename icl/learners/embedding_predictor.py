"""The predictor of every model that is fitted to embeddings, for classes and for tags."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from icl.core.numerics import blocks
from icl.core.records import Demonstration, Example, Prediction
from icl.core.serialization import Array, SparseArray
from icl.embedding.embedder import RECENT_TEXTS
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.sample import HashedRows, text_hashes
from icl.embedding.space import EmbeddingSpace
from icl.learners.labelled_set import LabelledSet, hash_order
from icl.learners.predictor import (
    LeftOut,
    ModelOutputs,
    Predictor,
    PredictorState,
    Probabilities,
    Restoring,
    predict_argmax,
)
from icl.tasks.task import Task

#: A prediction lists the nearest few demonstrations.
LISTED_NEIGHBOURS = 5
#: A label that must be left out costs another fit. Where that is slow, more labels are left out in folds.
MAX_SINGLY_LEFT_OUT = 100
LEFT_OUT_FOLDS = 10
#: A threshold or a calibration is chosen on the first labels, up to this many.
MAX_VALIDATION_LABELS = 1000
_TINY = 1e-9


@dataclass(frozen=True, eq=False)
class Copies(HashedRows):
    """Moves the probabilities of a query that is the very text of a demonstration towards its label."""

    hashes: Array
    targets: SparseArray
    #: How far, from 0 to 1.
    weight: float

    @classmethod
    def of(cls, task: Task, demonstrations: Sequence[Demonstration], weight: float) -> Self:
        examples = [demo.example for demo in demonstrations]
        return cls(text_hashes(examples), target_matrix(task, demonstrations), weight)

    def apply(self, queries: Sequence[Example], probabilities: Probabilities) -> None:
        rows = self.rows_of(queries)
        if (is_copy := rows >= 0).any():
            probabilities[is_copy] *= 1 - self.weight
            probabilities[is_copy] += self.weight * self.targets[rows[is_copy]].toarray()


@dataclass(frozen=True, eq=False, kw_only=True)
class EmbeddingModel(PredictorState):
    """A fitted model, which needs nothing but the embedder."""

    #: For tags: a text gets each tag whose probability is this or more. For classes it is None.
    threshold: float | None = None
    copies: Copies | None = None
    #: Whether a labelled text would merely get its own label back, so that selection must leave that out.
    memorizes: ClassVar[bool] = False

    @property
    def lists_neighbours(self) -> bool:
        return True

    @property
    def teachers(self) -> list[str]:
        return []

    @abstractmethod
    def probabilities(self, queries: Sequence[Example], space: EmbeddingSpace) -> Probabilities:
        """A column for each class or tag."""

    def vectors(self, examples: Sequence[Example], space: EmbeddingSpace) -> Vectors:
        """The examples in the space in which the model sees them."""
        return space.embed(examples)

    def restore(self, context: Restoring) -> Predictor:
        return EmbeddingPredictor(context.labelled, self)

    def predictions(self, task: Task, queries: Sequence[Example], scores: Probabilities) -> list[Prediction]:
        """`scores` are the `probabilities` of the queries, and are overwritten."""
        if self.copies:
            self.copies.apply(queries, scores)
        if self.threshold is None:
            return [predict_argmax(task.classes, row) for row in scores]
        return [_predict_tags(list(task.classes), row, self.threshold) for row in scores]


class EmbeddingPredictor(Predictor):
    """`fit` fits a model to some of the demonstrations. It gets them in the same order, however they came.

    It may also be a finished model, which leaves no label out. If `refits_singly`, fitting is cheap enough
    to leave out each of any number of labels on its own.
    """

    def __init__(
        self,
        labelled: LabelledSet,
        fit: Callable[[Sequence[Demonstration]], EmbeddingModel] | EmbeddingModel,
        *,
        refits_singly: bool = False,
    ) -> None:
        super().__init__(labelled)
        self._fit, self._refits_singly = fit, refits_singly
        self._order = hash_order(self.demonstrations)
        self.model = self._fit_to(self._order)
        self.teachers = self.model.teachers

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        predictions: dict[int, Prediction] = {}
        for positions, rows in left_out_groups(self._order, left_out, singly=self._refits_singly):
            model = self.model if positions is None else self._fit_to(positions)
            for block in batches(rows.tolist()):
                texts = [queries[row] for row in block]
                answers = model.predictions(self.task, texts, model.probabilities(texts, self.space))
                ids = self.nearest_ids(texts, [left_out[row] for row in block])
                for row, answer, nearest in zip(block, answers, ids, strict=True):
                    predictions[row] = replace(answer, demonstration_ids=nearest) if nearest else answer
        return [predictions[row] for row in range(len(queries))]

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        """A labelled row is predicted by the model that was fitted to it, unless that `memorizes`."""
        if self.model.memorizes:
            probabilities = super().model_outputs(queries).probabilities
        else:
            probabilities = self.model.probabilities(queries, self.space)
        return ModelOutputs(probabilities, self.model.vectors(queries, self.space))

    def serialize(self, folder: Path) -> PredictorState:
        return self.model

    def nearest_ids(self, queries: Sequence[Example], left_out: LeftOut) -> Iterator[tuple[str, ...]]:
        """The ids of each query's nearest demonstrations, the nearest last."""
        if not (self.demonstrations and self.model.lists_neighbours):
            yield from (() for _ in queries)
            return
        vectors = self.model.vectors(queries, self.space)
        for rows in blocks(len(queries), len(self.demonstrations)):
            ranked = np.argsort(-vectors[rows] @ self._vectors.T, axis=1, kind="stable")
            for nearest, excluded in zip(ranked[:, : LISTED_NEIGHBOURS + 1], left_out[rows], strict=True):
                listed = [position for position in nearest if position != excluded][:LISTED_NEIGHBOURS]
                yield tuple(self.demonstrations[position].example.id for position in reversed(listed))

    def _fit_to(self, positions: Indices) -> EmbeddingModel:
        if isinstance(self._fit, EmbeddingModel):
            return self._fit
        return self._fit([self.demonstrations[position] for position in positions])

    @cached_property
    def _vectors(self) -> Vectors:
        return self.model.vectors([demo.example for demo in self.demonstrations], self.space)


def batches(rows: list[int]) -> Iterator[list[int]]:
    """Each is small enough for a serving embedder to remember, so that no query is embedded twice."""
    return (rows[start : start + RECENT_TEXTS] for start in range(0, len(rows), RECENT_TEXTS))


def left_out_groups(
    order: Indices, left_out: LeftOut, *, singly: bool = False
) -> Iterator[tuple[Indices | None, Indices]]:
    """Yields the positions of the labels to fit to (None for all), and the rows of the queries for that."""
    fold_of = np.argsort(order)
    if len(fold_of) > MAX_SINGLY_LEFT_OUT and not singly:
        fold_of %= LEFT_OUT_FOLDS
    folds = np.array([-1 if position is None else fold_of[position] for position in left_out])
    for fold in np.unique(folds):
        yield None if fold < 0 else order[fold_of[order] != fold], np.flatnonzero(folds == fold)


def target_matrix(task: Task, demonstrations: Sequence[Demonstration]) -> csr_array:
    """1 where a demonstration has a class or tag."""
    numbers = {name: number for number, name in enumerate(task.classes)}
    rows = [[numbers[name] for name in task.output_type.labels_in(demo.output)] for demo in demonstrations]
    columns = np.array([number for row in rows for number in row], np.intp)
    starts = np.cumsum([0, *map(len, rows)])
    return csr_array((np.ones(len(columns)), columns, starts), shape=(len(rows), len(numbers)))


def best_threshold(probabilities: Probabilities, targets: Probabilities) -> float:
    """The threshold with the highest micro-F1. The targets may be probabilities too, for the F1 to expect."""
    order = np.argsort(-probabilities.ravel(), kind="stable")
    falling = np.append(probabilities.ravel()[order], 0)
    f1 = 2 * np.cumsum(targets.ravel()[order]) / (np.arange(1, len(order) + 1) + targets.sum())
    # A threshold cannot part equal probabilities.
    f1[falling[:-1] == falling[1:]] = 0
    if not f1.any():
        return 0.5
    return float(falling[f1.argmax() :][:2].mean())


def _predict_tags(tags: list[str], probabilities: Probabilities, threshold: float) -> Prediction:
    chosen = probabilities >= threshold
    return Prediction(
        [tag for tag, is_chosen in zip(tags, chosen, strict=True) if is_chosen],
        probabilities=dict(zip(tags, probabilities.tolist(), strict=True)),
        # Of the whole set, if the tags were independent.
        confidence=float(np.log(np.maximum(np.where(chosen, probabilities, 1 - probabilities), _TINY)).sum()),
    )
