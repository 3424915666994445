"""What the predictors of tags share: a probability for each tag, and one threshold for all of them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from icl.core.arrays import blocks
from icl.core.records import Example, Prediction
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.learners.labelled_set import LabelledSet
from icl.learners.left_out import hash_order, left_out_groups
from icl.learners.predictor import LISTED_NEIGHBOURS, LeftOut, Predictor, Probabilities

#: A threshold is chosen on the first labels, up to this many.
MAX_VALIDATION_LABELS = 1000
_TINY = 1e-9


@dataclass(frozen=True)
class TagModel:
    """A text gets each tag whose probability is `threshold` or more."""

    #: Takes the texts and their vectors, and gives a column for each tag.
    probabilities: Callable[[Sequence[Example], Vectors], Probabilities]
    threshold: float


class TagPredictor(Predictor):
    def __init__(self, labelled: LabelledSet) -> None:
        super().__init__(labelled)
        self._tags = list(self.task.classes)
        has_tag = [[tag in demo.output for tag in self._tags] for demo in self.demonstrations]
        #: 1 where a demonstration has a tag.
        self._targets = np.array(has_tag, np.float64).reshape(-1, len(self._tags))
        self._order = hash_order(self.demonstrations)

    @abstractmethod
    def _fit(self, positions: Indices) -> TagModel:
        """Fits to the demonstrations at these positions."""

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        vectors = self.space.embed(queries)
        predictions: dict[int, Prediction] = {}
        for positions, rows in left_out_groups(self._order, left_out):
            model = self._full_model if positions is None else self._fit(positions)
            for block in blocks(len(rows), len(self.demonstrations) + len(self._tags)):
                part = rows[block].tolist()
                probabilities = model.probabilities([queries[row] for row in part], vectors[part])
                for row, of_row, cosines in zip(
                    part, probabilities, vectors[part] @ self._vectors.T, strict=True
                ):
                    adjusted = self._adjusted(of_row, queries[row], left_out[row])
                    predictions[row] = self._prediction(adjusted, model.threshold, cosines, left_out[row])
        return [predictions[row] for row in range(len(queries))]

    def _adjusted(self, probabilities: Probabilities, query: Example, left_out: int | None) -> Probabilities:
        return probabilities

    @cached_property
    def _vectors(self) -> Vectors:
        examples = [demo.example for demo in self.demonstrations]
        return self.space.embed(examples) if examples else np.zeros((0, len(self.space.mean)), np.float32)

    @cached_property
    def _full_model(self) -> TagModel:
        return self._fit(self._order)

    def _prediction(
        self, probabilities: Probabilities, threshold: float, cosines: Vectors, left_out: int | None
    ) -> Prediction:
        chosen = probabilities >= threshold
        nearest = [
            row for row in np.argsort(-cosines, kind="stable")[: LISTED_NEIGHBOURS + 1] if row != left_out
        ]
        return Prediction(
            [tag for tag, is_chosen in zip(self._tags, chosen, strict=True) if is_chosen],
            probabilities=dict(zip(self._tags, probabilities.tolist(), strict=True)),
            # Of the whole set, if the tags were independent.
            confidence=float(
                np.log(np.maximum(np.where(chosen, probabilities, 1 - probabilities), _TINY)).sum()
            ),
            demonstration_ids=tuple(
                self.demonstrations[row].example.id for row in nearest[:LISTED_NEIGHBOURS][::-1]
            ),
        )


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
