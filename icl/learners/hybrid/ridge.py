"""Kernel ridge regression on the pool's sample, for any targets."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import inv

from icl.core.serialization import Array
from icl.embedding.features import Features, Matrix, kernel

KERNEL_WEIGHTS = {"vectors": 0.6, "lower": 0.4, "upper": 1.2, "words": 0.4, "relation": 0.4}
PENALTY = 1.6


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """Predicts for texts outside the sample.

    The kernel on words is linear, so the sample's words are summed into one weight for each bucket and class.
    """

    intercept: Array
    coefficients: Array
    word_weights: Array

    def predict(self, texts: Features, similarities: Matrix) -> Matrix:
        """`similarities` are the texts' `ridge_kernel` with the sample's `support`, which fits share."""
        scores: Matrix = self.intercept + similarities @ self.coefficients + texts.words @ self.word_weights
        return scores

    def rescaled(self, gains: Array, offsets: Array) -> "RidgeFit":
        """The fit whose predictions are this one's times the `gains`, plus the `offsets`."""
        return RidgeFit(
            gains * self.intercept + offsets, gains * self.coefficients, gains * self.word_weights
        )


def ridge_kernel(texts: Features, sample: Features) -> Matrix:
    return kernel(texts, sample, KERNEL_WEIGHTS)


class SampleRidge:
    """The inverse is computed once, so each fit is one matrix product."""

    def __init__(self, sample: Features) -> None:
        self._sample = sample
        #: What a `RidgeFit` needs of the sample.
        self.support = sample.without_words()
        gram = ridge_kernel(sample, sample)
        gram[np.diag_indices_from(gram)] += PENALTY
        self._inverse: Matrix = inv(gram.T, overwrite_a=True, check_finite=False)
        self._diagonal: Matrix = self._inverse.diagonal()[:, None].copy()

    def fit(self, targets: Array) -> tuple[RidgeFit, Matrix]:
        """Takes a column of targets for each class. Returns the fit, and its predictions for the sample.

        Each text of the sample is predicted without its own target, as a new text would be.
        """
        mean = targets.mean(axis=0)
        coefficients = self._inverse @ (targets - mean)
        word_weights = KERNEL_WEIGHTS["words"] * (self._sample.words.T @ coefficients)
        return RidgeFit(mean, coefficients, word_weights), targets - coefficients / self._diagonal

    def target_weights(self, texts: Features) -> Matrix:
        """For each text, the weight that each of the sample's targets has in its prediction."""
        rows = texts.sample_rows
        weights: Matrix = -self._inverse[rows] / self._diagonal[rows]
        weights[np.arange(len(rows)), rows] = 0
        weights[rows < 0] = ridge_kernel(texts[np.flatnonzero(rows < 0)], self._sample) @ self._inverse
        return weights
