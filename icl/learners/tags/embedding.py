"""`knn` and `linear` for tags. Each takes the threshold that does best on labels that it has not seen."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, softmax

from icl.core.errors import IclError
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import Probabilities
from icl.learners.tags.predictor import MAX_VALIDATION_LABELS, TagModel, TagPredictor, best_threshold

FOLDS = 5

#: Takes the vectors of some texts, and gives a column for each tag.
Scorer = Callable[[Vectors], Probabilities]
#: Takes the labelled vectors and their targets.
Trainer = Callable[[Vectors, Probabilities], Scorer]


class EmbeddingTags(TagPredictor):
    def __init__(
        self, labelled: LabelledSet, *, smooth: bool, trainer_for: Callable[[float], Trainer]
    ) -> None:
        """`trainer_for` takes how far the vectors are smoothed."""
        super().__init__(labelled)
        if not self.demonstrations:
            raise IclError("This learner needs at least one labelled example.")
        if smooth:
            self.space = labelled.pool.smoothed_space(len(self.demonstrations))
        self._train = trainer_for(self.space.smoothing)

    def _fit(self, positions: Indices) -> TagModel:
        vectors, targets = self._vectors[positions], self._targets[positions]
        validated = np.zeros(targets[:MAX_VALIDATION_LABELS].shape)
        for start in range(min(FOLDS, len(validated))):
            fold = np.arange(start, len(validated), FOLDS)
            validated[fold] = self._scorer(np.delete(vectors, fold, 0), np.delete(targets, fold, 0))(
                vectors[fold]
            )
        score = self._scorer(vectors, targets)
        return TagModel(
            lambda _, queries: score(queries), best_threshold(validated, targets[: len(validated)])
        )

    def _scorer(self, vectors: Vectors, targets: Probabilities) -> Scorer:
        if len(vectors):
            return self._train(vectors, targets)
        return lambda queries: np.zeros((len(queries), targets.shape[1]))


def voting(temperature: float) -> Trainer:
    """A tag's probability is its share of the neighbours' vote."""

    def train(vectors: Vectors, targets: Probabilities) -> Scorer:
        return lambda queries: np.minimum(
            softmax(queries.astype(np.float64) @ vectors.T / temperature, axis=1) @ targets, 1
        )

    return train


def logistic(c: float) -> Trainer:
    """A logistic regression for each tag."""
    from sklearn.linear_model import LogisticRegression

    def train(vectors: Vectors, targets: Probabilities) -> Scorer:
        weights = np.zeros((targets.shape[1], vectors.shape[1]))
        # For a tag that every label has, or none.
        intercepts = np.where(targets[0], np.inf, -np.inf)
        for tag in np.flatnonzero(np.ptp(targets, axis=0)):
            model = LogisticRegression(max_iter=1000).fit(
                vectors.astype(np.float64), targets[:, tag], np.full(len(vectors), c)
            )
            weights[tag], intercepts[tag] = model.coef_[0], model.intercept_[0]
        return lambda queries: expit(queries @ weights.T + intercepts)

    return train
