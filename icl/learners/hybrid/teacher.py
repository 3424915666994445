"""The teacher: a Gaussian process that corrects the prior with the labels, by regression on one-hot targets.

The weights of the prior's guesses and of the kernels maximise the marginal likelihood. Unlike a
cross-validation score, that stays valid when the labelled rows were chosen.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from icl.core.arrays import blocks
from icl.core.optimization import minimize
from icl.embedding.features import Matrix, kernel
from icl.embedding.graph import Indices
from icl.learners.hybrid.prior import Prior, TeacherInputs

Floats = NDArray[np.float64]

#: The weights before any label. `constant` learns the classes' shares, `clusters` which of the self-trained
#: classes are mixed up, and `names` a better use of the names' scores.
USUAL_KERNEL_WEIGHTS = {
    "vectors": 0.2,
    "smoothed": 0.15,
    "words": 0.5,
    "relation": 0.4,
    "constant": 0.02,
    "clusters": 0.05,
    "names": 0.04,
}
NOISE = 0.15
#: The standard deviations of the normal priors on the logs of those, and on the weights of the guesses.
LOG_WEIGHT_STD = 1.2
GUESS_WEIGHT_STD = 0.3
LOG_WEIGHT_RANGE = (-6.0, 3.0)
GUESS_WEIGHT_RANGE = (0.0, 2.0)
#: The weights are learnt from the first labels, up to this many.
MAX_TUNING_LABELS = 300
#: More labels are split into equal shards, whose fits are averaged. So time and memory grow linearly.
MAX_SHARD_LABELS = 4000


@dataclass(frozen=True)
class Hyperparameters:
    guess_weights: Floats
    kernel_weights: Mapping[str, float]
    noise: float


class Teacher:
    """`classes` has the class of each labelled text. Their order must be unrelated to their classes."""

    def __init__(self, prior: Prior, labelled: TeacherInputs, classes: Indices) -> None:
        self._labelled = labelled
        targets = np.eye(prior.class_count)[classes]
        self.hyperparameters = tune(labelled[:MAX_TUNING_LABELS], targets[:MAX_TUNING_LABELS], prior.weights)
        residuals = targets - self._mean(labelled)
        shards = np.array_split(np.arange(len(classes)), max(1, math.ceil(len(classes) / MAX_SHARD_LABELS)))
        self._coefficients = np.zeros(residuals.shape, np.float32)
        # The first shard comes last, so that its factor is the one that is kept.
        for shard in reversed(shards):
            gram = self._kernel(labelled[shard], labelled[shard]).astype(np.float64)
            gram[np.diag_indices_from(gram)] += self.hyperparameters.noise
            self._factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
            self._coefficients[shard] = cho_solve(self._factor, residuals[shard]) / len(shards)
        self._first_shard = shards[0]

    def scores(self, texts: TeacherInputs) -> Matrix:
        """A row for each text that adds up to 1, though its scores may lie outside 0 to 1."""
        scores = self._mean(texts)
        for rows in blocks(len(texts), len(self._labelled)):
            scores[rows] += self._kernel(texts[rows], self._labelled) @ self._coefficients
        return scores

    def changes_without(self, folds: list[Indices], texts: TeacherInputs) -> list[Matrix]:
        """For each fold of the first shard's labels, how the texts' scores would change without it."""
        similarities = self._kernel(texts, self._labelled[self._first_shard])
        changes = []
        for fold in folds:
            unit_columns = (self._first_shard[:, None] == fold).astype(np.float64)
            inverse_columns = cho_solve(self._factor, unit_columns, check_finite=False)
            step = np.linalg.solve(inverse_columns[fold], self._coefficients[fold])
            changes.append(-(similarities @ inverse_columns.astype(np.float32)) @ step.astype(np.float32))
        return changes

    def free_factor(self) -> None:
        """Frees a matrix of all pairs of labels, which only `changes_without` needs."""
        del self._factor

    def _mean(self, texts: TeacherInputs) -> Matrix:
        equal_share = 1 / texts.guesses.shape[2]
        weights = self.hyperparameters.guess_weights.astype(np.float32)
        mean: Matrix = equal_share + np.einsum("g,igc->ic", weights, texts.guesses - equal_share)
        return mean

    def _kernel(self, left: TeacherInputs, right: TeacherInputs) -> Matrix:
        return teacher_kernel(left, right, self.hyperparameters.kernel_weights)


def teacher_kernel(left: TeacherInputs, right: TeacherInputs, weights: Mapping[str, float]) -> Matrix:
    total = kernel(left.features, right.features, weights)
    total += weights.get("constant", 0)
    total += (weights.get("clusters", 0) * left.self_trained) @ right.self_trained.T
    total += (weights.get("names", 0) * left.name_scores) @ right.name_scores.T
    return total


def tune(labelled: TeacherInputs, targets: Floats, usual_guess_weights: Floats) -> Hyperparameters:
    """The likeliest hyperparameters, given the labels and normal priors around the usual values."""
    names = [*labelled.features.kernels, "constant", "clusters", "names"]
    usual = np.concatenate(
        [np.log([*(USUAL_KERNEL_WEIGHTS[name] for name in names), NOISE]), usual_guess_weights]
    )
    label_count, class_count = targets.shape
    # The noise is one more kernel.
    kernel_count = len(names) + 1
    kernels = np.stack(
        [*(teacher_kernel(labelled, labelled, {name: 1}) for name in names), np.eye(label_count)]
    )
    guesses = np.moveaxis(labelled.guesses, 1, 0).astype(np.float64) - 1 / class_count
    spreads = np.repeat([LOG_WEIGHT_STD, GUESS_WEIGHT_STD], [kernel_count, len(guesses)])
    # A label says more than one number would, but far less than a number for each class.
    evidence = math.sqrt(class_count - 1)

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        weights = np.exp(values[:kernel_count])
        factor = cho_factor(np.tensordot(weights, kernels, 1), check_finite=False)
        inverse = cho_solve(factor, np.eye(label_count), check_finite=False)
        residuals = targets - 1 / class_count - np.tensordot(values[kernel_count:], guesses, 1)
        coefficients = inverse @ residuals
        misfit = (residuals * coefficients).sum() / 2 + np.log(factor[0].diagonal()).sum()
        by_kernel = weights * np.tensordot(kernels, inverse - coefficients @ coefficients.T, 2) / 2
        by_guess = -np.tensordot(guesses, coefficients, 2)
        distances = (values - usual) / spreads
        gradient = evidence * np.concatenate([by_kernel, by_guess]) + distances / spreads
        return evidence * misfit + distances @ distances / 2, gradient

    best = usual
    if label_count:
        bounds = [LOG_WEIGHT_RANGE] * kernel_count + [GUESS_WEIGHT_RANGE] * len(guesses)
        best = minimize(loss_and_gradient, usual, jac=True, method="L-BFGS-B", bounds=bounds).x
    *kernel_weights, noise = np.exp(best[:kernel_count]).tolist()
    return Hyperparameters(best[kernel_count:], dict(zip(names, kernel_weights, strict=True)), noise)
