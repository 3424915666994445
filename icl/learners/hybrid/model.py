"""The fitted model: teacher and student, mixed and calibrated by cross-validation on the labels.

The student is ridge regression on the pool's sample, with the teacher's sharpened answers as its targets. It
sees thousands of texts where the teacher sees a few labels, so the teacher's stray errors average out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from scipy import special

from icl.core.numerics import blocks
from icl.core.records import Demonstration, Example
from icl.core.serialization import Array
from icl.embedding.features import Features, Matrix
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.sample import Featurizer, text_hashes
from icl.embedding.space import EmbeddingSpace
from icl.learners.embedding_predictor import MAX_VALIDATION_LABELS, Copies, EmbeddingModel
from icl.learners.hybrid.calibration import Calibration, calibrate, expected_calibration
from icl.learners.hybrid.model_labels import Distilled, distil, with_models
from icl.learners.hybrid.prior import PoolPrior, Prior, TeacherInputs, prior_for
from icl.learners.hybrid.ridge import RidgeFit, ridge_kernel
from icl.learners.hybrid.scores import one_hot, softmax
from icl.learners.hybrid.teacher import MAX_TUNING_LABELS, Floats, Teacher, TeacherFit, tune
from icl.learners.labelled_set import LabelledSet

FOLDS = 10
#: A query that is the very text of a demonstration gets its label with at least this probability.
COPY_PROBABILITY = 0.9
#: The student's targets are the teacher's scores to this power.
SHARPENING = 3.0
#: See `stand_in_labels`.
STAND_IN_FACTOR = 1.5
STAND_INS_PER_LABEL = 2
#: Before any label by people, these are the log-odds that a model's labels are of use.
TRUST_LOG_ODDS = 1.0
_TINY = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class HybridModel(EmbeddingModel):
    featurizer: Featurizer
    #: The sample, as the prior's self-training and the student see it.
    support: Features
    prior: Prior
    teacher: Teacher
    student: RidgeFit
    calibration: Calibration
    #: Those of the sample's texts, none of which the student predicts from its own target.
    sample_logits: Array
    #: The class that the names alone give each of them, or -1 if the names mean nothing.
    sample_name_classes: Array
    #: The models whose labels it learns from, by their names.
    distilled: Mapping[str, Distilled] = field(default_factory=dict)

    @property
    def teachers(self) -> list[str]:
        return list(self.distilled)

    def probabilities(self, queries: Sequence[Example], space: EmbeddingSpace) -> Floats:
        probabilities: Floats = special.softmax(self.logits(queries, space), axis=1)
        return probabilities

    def vectors(self, examples: Sequence[Example], space: EmbeddingSpace) -> Vectors:
        """A text of the sample needs no embedder."""
        rows = self.featurizer.sample.rows_of(examples)
        vectors: Vectors = self.featurizer.sample.vectors[rows]
        vectors[rows < 0] = space.embed(list(compress(examples, rows < 0)))
        return vectors

    def logits(self, queries: Sequence[Example], space: EmbeddingSpace) -> Floats:
        rows = self.featurizer.sample.rows_of(queries)
        logits: Floats = self.sample_logits[rows]
        new = np.flatnonzero(rows < 0)
        for block in blocks(len(new), len(self.support)):
            inputs, student = self._inputs_and_student([queries[row] for row in new[block]], space)
            logits[new[block]] = self.calibration.logits(self.teacher.scores(inputs.as_queries()), student)
        return logits

    def informed_logits(self, examples: Sequence[Example], space: EmbeddingSpace) -> Floats:
        """They also weigh the models' own labels for these texts, which `logits` never see."""
        logits = np.empty((len(examples), self.sample_logits.shape[1]))
        for block in blocks(len(examples), len(self.support)):
            scores = self.teacher.scores(self._inputs_and_student(examples[block], space)[0])
            logits[block] = self.calibration.logits(scores, scores)
        return logits

    def _inputs_and_student(
        self, examples: Sequence[Example], space: EmbeddingSpace
    ) -> tuple[TeacherInputs, Matrix]:
        texts = self.featurizer(examples, space)
        similarities = ridge_kernel(texts, self.support)
        inputs = self.prior.inputs(texts, self.prior.self_training.predict(texts, similarities))
        if self.distilled:
            inputs = with_models(inputs, text_hashes(examples), list(self.distilled.values()))
        return inputs, self.student.predict(texts, similarities)


@dataclass(frozen=True)
class HybridFit:
    model: HybridModel
    #: The class of each labelled text.
    classes: Indices
    #: For the first of them, the logits of a model without their labels.
    validation_logits: Floats
    #: Those, and the logits of the sample's unlabelled texts.
    unseen_logits: Floats
    #: The share of the sample whose class is not the one that it has with no labels, if the names give one.
    changed_share: float


def fit_classes(labelled: LabelledSet, demonstrations: Sequence[Demonstration]) -> HybridFit:
    """The order of the demonstrations must be unrelated to their classes."""
    prior = prior_for(labelled.task, labelled.pool)
    copies = Copies.of(labelled.task, demonstrations, COPY_PROBABILITY)
    classes = copies.targets.indices.astype(np.intp)
    features = prior.sample.features_of([demo.example for demo in demonstrations], labelled.space)
    inputs = prior.inputs(features)
    distilled = _trusted(distil(prior, labelled), prior, inputs, copies.hashes, classes)
    models, hashes = list(distilled.values()), prior.sample.texts.hashes
    rows, their_classes = stand_in_labels(prior, inputs, classes)
    fitted = with_models(
        inputs.concatenate(prior.sample_inputs[rows]), np.append(copies.hashes, hashes[rows]), models
    )
    teacher_fit = TeacherFit(prior, fitted, np.append(classes, their_classes))
    teacher, sample_inputs = teacher_fit.teacher, with_models(prior.sample_inputs, hashes, models)
    teacher_on_sample = teacher.scores(sample_inputs)

    student = _StudentFit(prior, student_targets(teacher_on_sample, features.sample_rows, classes))

    # The scores of teacher and student for labelled texts, each without the labels of its fold.
    # A text may have been picked for its label by a model, so it is scored with that label.
    validated = fitted[: min(len(classes), MAX_VALIDATION_LABELS)]
    folds = [np.arange(start, len(validated), FOLDS) for start in range(min(len(validated), FOLDS))]
    by_teacher = teacher.scores(validated)
    by_student = np.empty_like(by_teacher)
    target_weights = prior.ridge.target_weights(validated.features)
    own_changes = teacher_fit.changes_without(folds, validated)
    sample_changes = teacher_fit.changes_without(folds, sample_inputs)
    for fold, own_change, sample_change in zip(folds, own_changes, sample_changes, strict=True):
        by_teacher[fold] += own_change[fold]
        kept = np.delete(features.sample_rows, fold), np.delete(classes, fold)
        targets = student_targets(teacher_on_sample + sample_change, *kept)
        by_student[fold] = student.scores_with(targets, target_weights[fold])

    unlabelled = np.setdiff1d(np.arange(len(prior.sample)), features.sample_rows)
    expected = expected_calibration(
        prior, teacher_on_sample, student.on_sample, len(classes), len(unlabelled)
    )
    calibration = calibrate(by_teacher, by_student, classes[: len(validated)], expected)
    validation_logits = calibration.logits(by_teacher, by_student)
    if models:
        informed = softmax(calibration.logits(teacher_on_sample, student.on_sample))
        teacher_on_sample = teacher.scores(sample_inputs.as_queries())
        calibration = calibration.as_sure_as(informed, teacher_on_sample, student.on_sample)
    model = HybridModel(
        copies=copies,
        featurizer=prior.sample.featurizer,
        support=prior.ridge.support,
        prior=prior.prior,
        teacher=teacher,
        student=student.fit,
        calibration=calibration,
        sample_logits=calibration.logits(teacher_on_sample, student.on_sample),
        sample_name_classes=np.where(
            prior.weights.any(), prior.sample_inputs.zero_shot[:, 1].argmax(axis=1), -1
        ),
        distilled=distilled,
    )
    unseen_logits = np.concatenate([model.sample_logits[unlabelled], validation_logits])
    changed = model.sample_logits.argmax(axis=1) != prior.probabilities.argmax(axis=1)
    return HybridFit(
        model, classes, validation_logits, unseen_logits, float(np.mean(changed & prior.weights.any()))
    )


def _trusted(
    distilled: Mapping[str, Distilled],
    prior: PoolPrior,
    inputs: TeacherInputs,
    hashes: Array,
    classes: Indices,
) -> dict[str, Distilled]:
    """The models without which people's labels are not clearly likelier. The others can then do no harm."""
    first = slice(MAX_TUNING_LABELS)

    def loss(models: Mapping[str, Distilled]) -> float:
        texts = with_models(inputs[first], hashes[first], list(models.values()))
        return tune(texts, one_hot(classes[first], prior.class_count), prior.weights).loss

    trusted: dict[str, Distilled] = {}
    for name, model in distilled.items():
        if loss(trusted | {name: model}) < loss(trusted) + TRUST_LOG_ODDS:
            trusted[name] = model
    return trusted


def stand_in_labels(prior: PoolPrior, labelled: TeacherInputs, classes: Indices) -> tuple[Indices, Indices]:
    """Rows of the sample, with their classes by the prior, for the classes that the labels have passed over.

    People often start by labelling texts of one class. That must not teach that all texts have it. If the
    prior finds 10 of those labels in a class with a tenth of the pool, they stand for 100 random labels, so
    each other class gets stand-ins up to its share of 100. Its own labels and the labels that refute it
    count against that. Random labels so get next to none.
    """
    size = prior.class_count
    if not (len(classes) and prior.weights.any()):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    on_sample = prior.probabilities.argmax(axis=1)
    predicted = np.einsum("s,isc->ic", prior.weights, labelled.zero_shot).argmax(axis=1)
    shares = (np.bincount(on_sample, minlength=size) + 1) / len(on_sample)
    counts, hits, refuted = (
        np.bincount(values, minlength=size)
        for values in (classes, classes[predicted == classes], predicted[predicted != classes])
    )
    # One hit may be luck.
    random_labels = np.average(np.maximum(hits - 1, 0) / shares, weights=counts)
    missing = STAND_IN_FACTOR * random_labels * shares - STAND_INS_PER_LABEL * counts - refuted
    unlabelled = np.setdiff1d(np.arange(len(on_sample)), labelled.features.sample_rows)
    # The sample's order is random.
    wanted = np.minimum(missing, counts.max()).astype(int)
    rows = [unlabelled[on_sample[unlabelled] == one][: wanted[one]] for one in np.flatnonzero(wanted > 0)]
    chosen = np.concatenate([unlabelled[:0], *rows])
    return chosen, on_sample[chosen]


def student_targets(teacher_scores: Matrix, sample_rows: Indices, classes: Indices) -> Matrix:
    """Probabilities for the sample's texts. `sample_rows` and `classes` are those of the labelled texts."""
    class_count = teacher_scores.shape[1]
    targets = softmax(SHARPENING * np.log(np.maximum(teacher_scores, 1e-3 / class_count)))
    in_sample = sample_rows >= 0
    targets[sample_rows[in_sample]] = one_hot(classes[in_sample], class_count)
    return targets


class _StudentFit:
    def __init__(self, prior: PoolPrior, targets: Matrix) -> None:
        fit, on_sample = prior.ridge.fit(targets)
        # Ridge regression shrinks a rare class until it never wins. This gives each its spread back.
        self._gains = (targets.std(axis=0) + _TINY) / (on_sample.std(axis=0) + _TINY)
        self.fit = fit.rescaled(self._gains, (1 - self._gains) * fit.intercept)
        self.on_sample = fit.intercept + self._gains * (on_sample - fit.intercept)

    def scores_with(self, other_targets: Matrix, target_weights: Matrix) -> Matrix:
        """What it would give a few texts after learning other targets. See `SampleRidge.target_weights`."""
        shares = other_targets.mean(axis=0)
        scores: Matrix = shares + self._gains * (target_weights @ (other_targets - shares))
        return scores
