"""How far a language model's answers count beside the embeddings' logits. The labels decide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from icl.core.optimization import minimize
from icl.core.records import Prediction
from icl.embedding.graph import Indices
from icl.learners.hybrid.teacher import Floats

#: Added to every probability, since a server gives 0 to a class that it does not list.
MIN_PROBABILITY = 1e-4
#: The means and standard deviations of the normal priors on the weights of the embeddings' logits, of the
#: language model's answer, and of its log-probabilities.
PRIOR_MEANS = np.array([1.0, 0.0, 0.0])
PRIOR_STDS = np.array([0.5, 3.0, 1.5])
#: The log-likelihood that each unit of the language model's weights must earn, so that luck buys it none.
WEIGHT_PENALTY = np.array([0.0, 0.25, 0.5])


@dataclass(frozen=True)
class Answers:
    """A language model's answers, with a column for each class. A row is 0 where it gave none."""

    one_hot: Floats
    log_probabilities: Floats

    @classmethod
    def of(cls, predictions: Sequence[Prediction], labels: Sequence[str]) -> "Answers":
        one_hot = np.zeros((len(predictions), len(labels)))
        logs = np.zeros(one_hot.shape)
        for row, prediction in enumerate(predictions):
            one_hot[row] = [prediction.output == label for label in labels]
            if given := prediction.probabilities:
                logs[row] = np.log([given.get(label, 0.0) + MIN_PROBABILITY for label in labels])
        return cls(one_hot, logs)


class LlmWeights:
    """Logistic regression with three weights, none of them negative.

    Each row has the `logits` of the embeddings, the language model's `answers`, the right one of the
    `classes`, and one of the `row_weights`.
    """

    def __init__(self, logits: Floats, answers: Answers, classes: Indices, row_weights: Floats) -> None:
        known = answers.log_probabilities[answers.log_probabilities.any(axis=1)]
        # Taking off the mean removes the model's bias towards some classes. The scale makes it no matter
        # whether its probabilities are too flat or too sharp.
        self._mean = known.sum(axis=0) / max(len(known), 1)
        spread = float((known - self._mean).std(axis=1).mean()) if len(known) > 1 else 0.0
        self._scale = 1 / spread if spread > 0 else 0.0
        terms = self._terms(logits, answers)
        one_hot = np.eye(logits.shape[1])[classes]

        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            logs = log_softmax(terms @ weights, axis=1)
            errors = row_weights[:, None] * (np.exp(logs) - one_hot)
            distances = (weights - PRIOR_MEANS) / PRIOR_STDS
            penalty = distances @ distances / 2 + WEIGHT_PENALTY @ weights
            gradient = np.tensordot(errors, terms, 2) + distances / PRIOR_STDS + WEIGHT_PENALTY
            return penalty - row_weights @ (logs * one_hot).sum(axis=1), gradient

        bounds = [(0, None)] * len(PRIOR_MEANS)
        self.weights: Floats = minimize(loss_and_gradient, PRIOR_MEANS, jac=True, bounds=bounds).x

    def combine(self, logits: Floats, answers: Answers) -> Floats:
        """The logits of both together. Where the language model gave no answer, they stay as they are."""
        combined = self._terms(logits, answers) @ self.weights
        return np.where(answers.one_hot.any(axis=1, keepdims=True), combined, logits)

    def _terms(self, logits: Floats, answers: Answers) -> Floats:
        logs = answers.log_probabilities
        standardized = (logs - self._mean) * self._scale * logs.any(axis=1, keepdims=True)
        return np.stack([logits, answers.one_hot, standardized], axis=-1)
