"""Ranks `hybrid`'s answers by how likely they are to be right, which decides where it abstains.

Its surest mistakes are whole clusters that took a neighbouring class's name. Its probability does not show
those, but the pool does: such a class is too large, is seldom sure, and often goes against the names.
"""

import numpy as np
from scipy.special import logit, softmax

from icl.core.arrays import blocks
from icl.embedding.features import Features
from icl.embedding.graph import Indices
from icl.embedding.smoothing import neighbour_count
from icl.learners.hybrid.model import HybridModel
from icl.learners.hybrid.teacher import Floats

#: The weights of the `_signals`, in standard deviations over the pool.
WEIGHTS = np.array([1.0, 0.5, 0.3, 0.3, -0.3])
#: So that a signal which hardly varies in this pool is not blown up.
MIN_SPREADS = np.array([0.1, 0.1, 0.03, 0.05, 0.2])
_TINY = 1e-6


class Reliability:
    def __init__(self, model: HybridModel) -> None:
        prior = model.prior
        self._sample = prior.sample
        self._pool_probabilities = softmax(model.logits(self._sample.features), axis=1)
        classes, best = self._pool_probabilities.argmax(axis=1), self._pool_probabilities.max(axis=1)
        sizes = np.bincount(classes, minlength=prior.class_count)
        follows_names = (prior.sample_inputs.name_scores.argmax(axis=1) == classes) & prior.weights.any()
        means = [
            np.bincount(classes, values, prior.class_count) / np.maximum(sizes, 1)
            for values in (best, follows_names)
        ]
        self._by_class = np.column_stack([*means, np.log1p(sizes)])
        spreads = self._signals(self._sample.features, classes, best).std(axis=0)
        self._weights = WEIGHTS / np.maximum(spreads, MIN_SPREADS)

    def scores(self, texts: Features, classes: Indices, probabilities: Floats) -> Floats:
        """For texts that were given these classes, with these probabilities."""
        scores: Floats = self._signals(texts, classes, probabilities) @ self._weights
        return scores

    def _signals(self, texts: Features, classes: Indices, probabilities: Floats) -> Floats:
        """The class's odds for the text and for its neighbours in the pool, and the class's own three."""
        of_neighbours = probabilities.copy()
        if k := neighbour_count(len(self._sample)):
            for rows in blocks(len(texts), len(self._sample)):
                cosines = self._sample.cosines_to_others(texts.vectors[rows], texts.sample_rows[rows])
                nearest = np.argpartition(cosines, -k, axis=1)[:, -k:]
                of_neighbours[rows] = self._pool_probabilities[nearest, classes[rows, None]].mean(axis=1)
        log_odds = logit(np.clip([probabilities, of_neighbours], _TINY, 1 - _TINY))
        return np.column_stack([*log_odds, self._by_class[classes]])
