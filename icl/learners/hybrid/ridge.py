"""Kernel ridge regression on the pool's sample, for any targets."""

from functools import cached_property

import numpy as np
from scipy.linalg import inv

from icl.embedding.features import Features, Matrix, kernel

KERNEL_WEIGHTS = {"vectors": 0.6, "words": 0.4, "relation": 0.4}
PENALTY = 1.6


class SampleRidge:
    """The inverse is computed once, so each fit is one matrix product.

    A text of the sample is predicted without its own target, as a new text would be.
    """

    def __init__(self, sample: Features) -> None:
        self._sample = sample
        self._diagonal: Matrix = self._inverse.diagonal()[:, None].copy()

    @cached_property
    def _inverse(self) -> Matrix:
        gram = kernel(self._sample, self._sample, KERNEL_WEIGHTS)
        gram[np.diag_indices_from(gram)] += PENALTY
        inverse: Matrix = inv(gram.T, overwrite_a=True, check_finite=False)
        return inverse

    def fit(self, targets: Matrix) -> Matrix:
        """Returns the coefficients, and takes a column of targets for each class."""
        return self._inverse @ targets

    def predict_sample(self, targets: Matrix, coefficients: Matrix) -> Matrix:
        """The leave-one-out predictions for the sample's own texts."""
        return targets - coefficients / self._diagonal

    def similarities(self, texts: Features) -> Matrix:
        """The kernel between the sample and those of the texts that are not in it."""
        return kernel(texts[np.flatnonzero(texts.sample_rows < 0)], self._sample, KERNEL_WEIGHTS)

    def target_weights(self, texts: Features) -> Matrix:
        """For each text, the weight that each of the sample's targets has in its prediction."""
        rows = texts.sample_rows
        weights: Matrix = -self._inverse[rows] / self._diagonal[rows]
        weights[np.arange(len(rows)), rows] = 0
        weights[rows < 0] = self.similarities(texts) @ self._inverse
        return weights


class RidgeFit:
    """The ridge regression of some targets, with their mean as its intercept."""

    def __init__(self, ridge: SampleRidge, targets: Matrix) -> None:
        self.mean: Matrix = targets.mean(axis=0)
        self._coefficients = ridge.fit(targets - self.mean)
        self.on_sample = ridge.predict_sample(targets, self._coefficients)

    def predict(self, texts: Features, similarities: Matrix) -> Matrix:
        """`similarities` are `SampleRidge.similarities` of the texts, which several fits share."""
        predictions: Matrix = self.on_sample[texts.sample_rows]
        predictions[texts.sample_rows < 0] = self.mean + similarities @ self._coefficients
        return predictions
