"""The teacher: a Gaussian process that corrects the prior with the labels, by regression on one-hot targets.

The weights of the prior's scores and of the kernels maximise the marginal likelihood. Unlike a
cross-validation score, that stays valid when the labelled rows were chosen.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from icl.core.numerics import blocks, minimize
from icl.core.serialization import Array
from icl.embedding.features import Matrix, kernel
from icl.embedding.graph import Indices
from icl.learners.hybrid.prior import PoolPrior, TeacherInputs
from icl.learners.hybrid.scores import one_hot

Floats = NDArray[np.float64]

#: The weights before any label. `constant` learns the classes' shares.
USUAL_KERNEL_WEIGHTS = {
    "vectors": 0.15,
    "lower": 0.6,
    "upper": 1.0,
    "words": 0.3,
    "relation": 0.4,
    "constant": 0.03,
}
NOISE = 0.1
#: With models' labels: the share of its weight that the zero-shot prior keeps, as it errs elsewhere. Then
#: the weights of each score in `TeacherInputs.of_models`, which the models share, and of a kernel on their
#: answers, which learns what each takes for what.
ZERO_SHOT_SHARE = 0.7
MODEL_WEIGHTS, MODEL_WEIGHT_STD = np.array([0.8, 0.4, 0.0]), 0.3
MODEL_KERNEL_WEIGHT = 0.03
#: The standard deviations of the normal priors on the logs of those, and on the `prior_weights`.
LOG_WEIGHT_STD = 1.2
PRIOR_WEIGHT_STD = 0.2
LOG_WEIGHT_RANGE = (-6.0, 3.0)
PRIOR_WEIGHT_RANGE = (0.0, 2.0)
#: The weights are learnt from the first labels, up to this many.
MAX_TUNING_LABELS = 300
#: More labels are split into equal shards, whose fits are averaged. So time and memory grow linearly.
MAX_SHARD_LABELS = 4000


class Tuning(NamedTuple):
    prior_weights: Floats
    kernel_weights: dict[str, float]
    noise: float
    #: Minus the log of the marginal likelihood, with the priors on those.
    loss: float


@dataclass(frozen=True, eq=False)
class Teacher:
    """The fitted process. The labelled texts' words are summed into `word_weights`, as in `RidgeFit`."""

    prior_weights: Array
    kernel_weights: Mapping[str, float]
    labelled: TeacherInputs
    coefficients: Array
    word_weights: Array

    @classmethod
    def of(cls, tuning: Tuning, labelled: TeacherInputs, coefficients: Array) -> Self:
        coefficients = coefficients.astype(np.float32)
        word_weights = tuning.kernel_weights.get("words", 0) * (labelled.features.words.T @ coefficients)
        wordless = replace(labelled, features=labelled.features.without_words())
        return cls(tuning.prior_weights, tuning.kernel_weights, wordless, coefficients, word_weights)

    def scores(self, texts: TeacherInputs) -> Matrix:
        """A row for each text that adds up to 1, though its scores may lie outside 0 to 1."""
        scores: Matrix = prior_mean(texts, self.prior_weights) + texts.features.words @ self.word_weights
        for rows in blocks(len(texts), len(self.labelled)):
            scores[rows] += (
                teacher_kernel(texts[rows], self.labelled, self.kernel_weights) @ self.coefficients
            )
        return scores


class TeacherFit:
    """Fits the `teacher`. The order of the `labelled` texts must be unrelated to their `classes`."""

    def __init__(self, prior: PoolPrior, labelled: TeacherInputs, classes: Indices) -> None:
        targets = one_hot(classes, prior.class_count)
        tuning = tune(labelled[:MAX_TUNING_LABELS], targets[:MAX_TUNING_LABELS], prior.weights)
        residuals = targets - prior_mean(labelled, tuning.prior_weights)
        shards = np.array_split(np.arange(len(classes)), max(1, math.ceil(len(classes) / MAX_SHARD_LABELS)))
        coefficients = np.zeros(residuals.shape, np.float32)
        # The first shard comes last, so that its factor is the one that is kept.
        for shard in reversed(shards):
            self._first_shard = labelled[shard]
            gram = teacher_kernel(self._first_shard, self._first_shard, tuning.kernel_weights).astype(
                np.float64
            )
            gram[np.diag_indices_from(gram)] += tuning.noise
            self._factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
            coefficients[shard] = cho_solve(self._factor, residuals[shard]) / len(shards)
        self.teacher = Teacher.of(tuning, labelled, coefficients)

    def changes_without(self, folds: list[Indices], texts: TeacherInputs) -> Iterator[Matrix]:
        """For each fold of the first shard's labels, how the texts' scores would change without it."""
        similarities = teacher_kernel(texts, self._first_shard, self.teacher.kernel_weights)
        for fold in folds:
            unit_columns = (np.arange(len(self._first_shard))[:, None] == fold).astype(np.float64)
            inverse_columns = cho_solve(self._factor, unit_columns, check_finite=False)
            step = np.linalg.solve(inverse_columns[fold], self.teacher.coefficients[fold])
            yield -(similarities @ inverse_columns.astype(np.float32)) @ step.astype(np.float32)


def prior_mean(texts: TeacherInputs, prior_weights: Floats) -> Matrix:
    weighted = np.einsum("s,isc->ic", prior_weights.astype(np.float32), texts.centred_scores)
    mean: Matrix = 1 / texts.zero_shot.shape[2] + weighted
    return mean


def teacher_kernel(left: TeacherInputs, right: TeacherInputs, weights: Mapping[str, float]) -> Matrix:
    total = kernel(left.features, right.features, weights)
    total += weights.get("constant", 0)
    if "models" in weights and left.of_models is not None and right.of_models is not None:
        first, second = (of_models[:, :, :2].sum(axis=2) for of_models in (left.of_models, right.of_models))
        total += weights["models"] * np.tensordot(first, second, ([1, 2], [1, 2]))
    return total


def tune(labelled: TeacherInputs, targets: Floats, usual_prior_weights: Floats) -> Tuning:
    """The likeliest weights of the prior's scores and of the kernels, and the likeliest noise.

    Each has a normal prior around its usual value.
    """
    names = [*labelled.features.kernels, "constant"]
    usual_weights = [USUAL_KERNEL_WEIGHTS[name] for name in names]
    # A tiny pool gives no words. Its labels must count no less for that.
    if "words" not in names:
        usual_weights[names.index("vectors")] += USUAL_KERNEL_WEIGHTS["words"]
    prior_stds = [PRIOR_WEIGHT_STD] * len(usual_prior_weights)
    if labelled.of_models is not None:
        names, usual_weights = [*names, "models"], [*usual_weights, MODEL_KERNEL_WEIGHT]
        of_models = np.tile(MODEL_WEIGHTS, labelled.of_models.shape[1]) / labelled.of_models.shape[1]
        usual_prior_weights = np.append(ZERO_SHOT_SHARE * usual_prior_weights, of_models)
        prior_stds += [MODEL_WEIGHT_STD] * len(of_models)
    usual = np.concatenate([np.log([*usual_weights, NOISE]), usual_prior_weights])
    label_count, class_count = targets.shape
    # The noise is one more kernel.
    kernel_count = len(names) + 1
    kernels = np.stack(
        [*(teacher_kernel(labelled, labelled, {name: 1}) for name in names), np.eye(label_count)]
    )
    scores = np.moveaxis(labelled.centred_scores, 1, 0).astype(np.float64)
    spreads = np.array([LOG_WEIGHT_STD] * kernel_count + prior_stds)
    # A label says more than one number would, but far less than a number for each class.
    evidence = math.sqrt(class_count - 1)

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        weights = np.exp(values[:kernel_count])
        factor = cho_factor(np.tensordot(weights, kernels, 1), check_finite=False)
        inverse = cho_solve(factor, np.eye(label_count), check_finite=False)
        residuals = targets - 1 / class_count - np.tensordot(values[kernel_count:], scores, 1)
        coefficients = inverse @ residuals
        misfit = (residuals * coefficients).sum() / 2 + np.log(factor[0].diagonal()).sum()
        by_kernel = weights * np.tensordot(kernels, inverse - coefficients @ coefficients.T, 2) / 2
        by_score = -np.tensordot(scores, coefficients, 2)
        distances = (values - usual) / spreads
        gradient = evidence * np.concatenate([by_kernel, by_score]) + distances / spreads
        return evidence * misfit + distances @ distances / 2, gradient

    best, loss = usual, 0.0
    if label_count:
        bounds = [LOG_WEIGHT_RANGE] * kernel_count + [PRIOR_WEIGHT_RANGE] * len(scores)
        found = minimize(loss_and_gradient, usual, jac=True, method="L-BFGS-B", bounds=bounds)
        best, loss = found.x, found.fun
    *kernel_weights, noise = np.exp(best[:kernel_count]).tolist()
    return Tuning(best[kernel_count:], dict(zip(names, kernel_weights, strict=True)), noise, loss)
