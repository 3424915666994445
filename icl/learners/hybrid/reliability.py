"""Ranks any model's answers by how likely they are to be right, which decides where it abstains.

A model's surest mistakes are whole clusters that took a neighbouring class's name. Its probability does not
show those, but `hybrid` on the pool does: such a class is too large, is seldom sure, and often goes
against the names.
"""

import numpy as np
from scipy.special import logit, softmax

from icl.core.numerics import blocks
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.space import neighbour_count
from icl.learners.hybrid.model import HybridModel
from icl.learners.hybrid.teacher import Floats

#: The weights of the `_signals`, in standard deviations over the pool.
WEIGHTS = np.array([1.0, 0.5, 0.3, 0.3, -0.3])
#: So that a signal which hardly varies in this pool is not blown up.
MIN_SPREADS = np.array([0.1, 0.1, 0.03, 0.05, 0.2])
_TINY = 1e-6


class Reliability:
    def __init__(self, model: HybridModel) -> None:
        self._sample = model.featurizer.sample
        self._pool_probabilities = softmax(model.sample_logits, axis=1)
        class_count = model.sample_logits.shape[1]
        classes, best = self._pool_probabilities.argmax(axis=1), self._pool_probabilities.max(axis=1)
        sizes = np.bincount(classes, minlength=class_count)
        means = [
            np.bincount(classes, values, class_count) / np.maximum(sizes, 1)
            for values in (best, model.sample_name_classes == classes)
        ]
        self._by_class = np.column_stack([*means, np.log1p(sizes)])
        signals = self._signals(self._sample.vectors, np.arange(len(self._sample)), classes, best[None])
        self._weights = WEIGHTS / np.maximum(signals.std(axis=0), MIN_SPREADS)

    def scores(
        self, vectors: Vectors, sample_rows: Indices, classes: Indices, probabilities: Floats
    ) -> Floats:
        """For texts that were given these classes. `probabilities` has a row for each model's opinion."""
        scores: Floats = self._signals(vectors, sample_rows, classes, probabilities) @ self._weights
        return scores

    def _signals(
        self, vectors: Vectors, sample_rows: Indices, classes: Indices, probabilities: Floats
    ) -> Floats:
        """The class's odds for the text and for its neighbours in the pool, and the class's own three."""
        of_neighbours = probabilities.mean(axis=0)
        if k := neighbour_count(len(self._sample)):
            for rows in blocks(len(vectors), len(self._sample)):
                cosines = self._sample.cosines_to_others(vectors[rows], sample_rows[rows])
                nearest = np.argpartition(cosines, -k, axis=1)[:, -k:]
                of_neighbours[rows] = self._pool_probabilities[nearest, classes[rows, None]].mean(axis=1)
        own = _log_odds(probabilities).mean(axis=0)
        return np.column_stack([own, _log_odds(of_neighbours), self._by_class[classes]])


def _log_odds(probabilities: Floats) -> Floats:
    log_odds: Floats = logit(np.clip(probabilities, _TINY, 1 - _TINY))
    return log_odds
