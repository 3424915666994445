"""What a model's labels say about a text. People's labels then decide how far that is trusted.

A Gaussian process learns to answer as the model does. Its scores become part of the prior, so the process on
people's labels learns the model's bias (co-kriging; Kennedy and O'Hagan, 2000).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from icl.core.hashing import digest
from icl.core.numerics import blocks
from icl.core.serialization import Array, SparseArray
from icl.embedding.features import Matrix
from icl.embedding.sample import HashedRows, text_hashes
from icl.learners.embedding_predictor import target_matrix
from icl.learners.hybrid.checkpoints import Checkpoint, stored_or_computed
from icl.learners.hybrid.prior import PoolPrior, TeacherInputs
from icl.learners.hybrid.teacher import MAX_TUNING_LABELS, Floats, Teacher, prior_mean, teacher_kernel, tune
from icl.learners.labelled_set import LabelledSet, ModelLabel, in_hash_order

#: Keeps the sample's kernel invertible in spite of its rounding errors.
JITTER = 1e-2
#: From so many labels on, a model is ignored unless the texts explain this share of their variance.
MIN_JUDGED_LABELS, MIN_EXPLAINED = 50, 0.01
#: A server's picks, predictions and status each fit to other labels, and must not evict each other's.
OLDER_FITS_KEPT = 3


@dataclass(frozen=True, eq=False)
class Distilled(HashedRows):
    """The process that has learnt one model's labels. The arrays have a row for each of those."""

    process: Teacher
    hashes: Array
    targets: SparseArray
    #: The weight of each label in the score of its own text.
    leverages: Array
    #: As ranks from -1 to 1, since models differ in what their numbers mean. A missing one is 0.
    confidences: Array

    def scores(self, texts: TeacherInputs, hashes: Array) -> Array:
        """As [text, score, class]. See `TeacherInputs.of_models`."""
        rows = self.rows_of_hashes(hashes)
        has_label, own = (rows >= 0)[:, None], self.targets[rows].toarray()
        leverages = has_label * self.leverages[rows, None]
        unseen = (self.process.scores(texts) - leverages * own) / (1 - leverages)
        surprise = has_label * (own - unseen)
        parts = [unseen - 1 / own.shape[1], surprise, surprise * self.confidences[rows, None]]
        return np.stack(parts, axis=1, dtype=np.float32)


def with_models(texts: TeacherInputs, hashes: Array, models: Sequence[Distilled]) -> TeacherInputs:
    if not models:
        return texts
    return replace(texts, of_models=np.stack([model.scores(texts, hashes) for model in models], axis=1))


@dataclass(frozen=True)
class _Checkpoint(Checkpoint[Distilled | None]):
    fit: Distilled | None


_recent: WeakKeyDictionary[PoolPrior, dict[str, Distilled | None]] = WeakKeyDictionary()


def distil(prior: PoolPrior, labelled: LabelledSet) -> dict[str, Distilled]:
    """By the model's name. The latest are kept, so that fitting again to people's other labels is quick."""
    labels = {name: of_model for name, of_model in sorted(labelled.model_labels.items()) if of_model}
    keys = {name: labels_key(of_model) for name, of_model in labels.items()}
    known = _recent.get(prior, {})

    def stored_or_fitted(name: str) -> Distilled | None:
        fit = partial(_fit, prior, labelled, labels[name])
        return stored_or_computed(_Checkpoint, f"teacher-{digest(name)[:12]}", labelled, keys[name], fit)

    fits = {key: known[key] if key in known else stored_or_fitted(name) for name, key in keys.items()}
    older = [item for item in known.items() if item[0] not in fits]
    _recent[prior] = dict(older[-OLDER_FITS_KEPT:]) | fits
    return {name: fit for name, key in keys.items() if (fit := fits[key])}


def labels_key(labels: Sequence[ModelLabel]) -> str:
    return digest([(one.example.key, one.output, one.confidence) for one in labels])


def _fit(prior: PoolPrior, labelled: LabelledSet, labels: Sequence[ModelLabel]) -> Distilled | None:
    """None if the labels have nothing to do with their texts.

    The pool's sample is the basis (subset of regressors), so the time grows linearly with the labels.
    """
    labels = in_hash_order(labels)
    examples, targets = [label.example for label in labels], target_matrix(labelled.task, labels)
    basis, space = prior.sample_inputs, labelled.pool.caching_space

    def inputs(rows: slice) -> TeacherInputs:
        return prior.inputs(prior.sample.features_of(examples[rows], space))

    first = slice(MAX_TUNING_LABELS)
    tuned = tune(inputs(first), targets[first].toarray(), prior.weights)

    def block(rows: slice) -> tuple[Matrix, Floats]:
        texts = inputs(rows)
        residuals = targets[rows].toarray() - prior_mean(texts, tuned.prior_weights)
        return teacher_kernel(texts, basis, tuned.kernel_weights), residuals

    gram = tuned.noise * (teacher_kernel(basis, basis, tuned.kernel_weights) + JITTER * np.eye(len(basis)))
    moments = np.zeros((len(basis), prior.class_count))
    for rows in blocks(len(labels), len(basis)):
        similarities, residuals = block(rows)
        # Single precision would lose the gram matrix's small eigenvalues. It is enough for the leverages.
        precise = similarities.astype(np.float64)
        gram += precise.T @ precise
        moments += precise.T @ residuals
    factor = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    coefficients = cho_solve((factor, True), moments, check_finite=False)
    factor = factor.astype(np.float32)
    leverages, left_out_error = np.empty(len(labels), np.float32), 0.0
    for rows in blocks(len(labels), len(basis)):
        similarities, residuals = block(rows)
        whitened = solve_triangular(factor, similarities.T, lower=True, check_finite=False)
        leverages[rows] = np.einsum("ji,ji->i", whitened, whitened)
        errors = (residuals - similarities @ coefficients) / (1 - leverages[rows, None])
        left_out_error += np.square(errors).sum() / len(labels)
    shares = targets.mean(axis=0)
    variance = shares @ (1 - shares)
    if len(labels) >= MIN_JUDGED_LABELS and left_out_error >= (1 - MIN_EXPLAINED) * variance:
        return None
    process, confidences = Teacher.of(tuned, basis, coefficients), [label.confidence for label in labels]
    return Distilled(process, text_hashes(examples), targets, leverages, _centred_ranks(confidences))


def _centred_ranks(confidences: Sequence[float | None]) -> Array:
    values = np.array(confidences, float)
    known = np.sort(values[np.isfinite(values)])
    ranks = sum(known.searchsorted(values, side) for side in ("left", "right")) / max(len(known), 1) - 1
    return np.where(np.isfinite(values), ranks, 0).astype(np.float32)
