"""The fitted model: teacher and student, mixed and calibrated by cross-validation on the labels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_softmax, logit

from icl.core.arrays import blocks
from icl.core.optimization import minimize
from icl.embedding.features import Features, Matrix
from icl.embedding.graph import Indices
from icl.learners.hybrid.prior import SELF_TRAINED, Prior
from icl.learners.hybrid.shares import skew
from icl.learners.hybrid.student import Student, student_targets
from icl.learners.hybrid.teacher import Floats, Teacher

FOLDS = 10
#: Cross-validation scores the first labels, up to this many.
MAX_VALIDATION_LABELS = 1000
#: How far the student evens out the classes, if the pool looks balanced and the self-trained guess has
#: at least the second value as its weight.
BALANCE = 0.5
TRUSTED_WEIGHT = 0.6
#: The teacher's share before any label, in a balanced pool, and in a skewed or tiny one, where the student
#: has too few texts of the rare classes to learn from.
TEACHER_SHARES = (0.3, 0.9)
#: The log of the logits' scale before any label.
LOG_SCALE = 0.15
#: The standard deviations of the normal priors on the logit of that share, and on the log of that scale.
CALIBRATION_STDS = np.array([1.0, 0.55])
#: Added to each score before its root is taken, so that a score near 0 does not count as certain.
SCORE_FLOOR = 0.02


@dataclass(frozen=True)
class Calibration:
    """Turns the scores of teacher and student into logits."""

    teacher_share: float
    scale: float

    def logits(self, teacher: Matrix, student: Matrix) -> Floats:
        mixed = self.teacher_share * teacher.astype(np.float64) + (1 - self.teacher_share) * student.astype(
            np.float64
        )
        # With more classes, a sure answer must outweigh more rivals.
        span = 2 + math.log(mixed.shape[1])
        return self.scale * span * np.sqrt(np.maximum(mixed, 0) + SCORE_FLOOR)


class HybridModel:
    """`classes` has the class of each labelled text. Their order must be unrelated to their classes.

    Attributes:
        validation_logits: For the first labelled texts, the logits of a model without their labels.
    """

    def __init__(self, prior: Prior, labelled: Features, classes: Indices) -> None:
        self.prior = prior
        self.classes = classes
        self._labelled = labelled
        self._inputs = prior.inputs_in_blocks(labelled)
        self._teacher = Teacher(prior, self._inputs, classes)
        self._sample_scores = self._teacher.scores(prior.sample_inputs)

        skewed = skew(self._sample_scores)
        trust = min(1.0, self._teacher.hyperparameters.guess_weights[SELF_TRAINED] / TRUSTED_WEIGHT)
        self._balance = BALANCE * trust * (1 - skewed)
        targets = student_targets(self._sample_scores, self._balance, labelled.sample_rows, classes)
        self._student = Student(prior.ridge, targets)

        teacher, student = self._cross_validate()
        usual_share = float(np.interp(max(skewed, 1 - prior.pool_trust), (0, 1), TEACHER_SHARES))
        self._calibration = calibrate(teacher, student, classes[: len(teacher)], usual_share)
        self._teacher.free_factor()
        self.validation_logits = self._calibration.logits(teacher, student)

    def logits(self, texts: Features) -> Floats:
        logits = np.empty((len(texts), self.prior.class_count))
        for rows in blocks(len(texts), len(self.prior.sample)):
            part = texts[rows]
            similarities = self.prior.ridge.similarities(part)
            teacher = self._teacher.scores(self.prior.inputs(part, similarities))
            logits[rows] = self._calibration.logits(teacher, self._student.scores(part, similarities))
        return logits

    @cached_property
    def unseen_logits(self) -> Floats:
        """Those of texts whose labels it did not see: the sample's unlabelled ones, and the validated."""
        unlabelled = np.setdiff1d(np.arange(len(self.prior.sample)), self._labelled.sample_rows)
        return np.concatenate([self.logits(self.prior.sample.features[unlabelled]), self.validation_logits])

    def _cross_validate(self) -> tuple[Matrix, Matrix]:
        """The scores of teacher and student for labelled texts, each without the labels of its fold."""
        count = min(len(self.classes), MAX_VALIDATION_LABELS)
        folds = [np.arange(start, count, FOLDS) for start in range(min(count, FOLDS))]
        validated = self._inputs[:count]
        teacher = self._teacher.scores(validated)
        student = np.empty_like(teacher)
        target_weights = self.prior.ridge.target_weights(validated.features)
        own_changes = self._teacher.changes_without(folds, validated)
        sample_changes = self._teacher.changes_without(folds, self.prior.sample_inputs)
        for fold, own_change, sample_change in zip(folds, own_changes, sample_changes, strict=True):
            teacher[fold] += own_change[fold]
            kept = np.delete(self._labelled.sample_rows, fold), np.delete(self.classes, fold)
            targets = student_targets(self._sample_scores + sample_change, self._balance, *kept)
            student[fold] = self._student.scores_with(targets, target_weights[fold])
        return teacher, student


def calibrate(teacher: Matrix, student: Matrix, classes: Indices, usual_share: float) -> Calibration:
    """The likeliest calibration, given cross-validated scores and normal priors around the usual values."""
    usual = np.array([logit(usual_share), LOG_SCALE])

    def calibration(values: Floats) -> Calibration:
        return Calibration(float(expit(values[0])), math.exp(values[1]))

    def loss(values: Floats) -> float:
        log_probabilities = log_softmax(calibration(values).logits(teacher, student), axis=1)
        distances = (values - usual) / CALIBRATION_STDS
        return float(distances @ distances / 2 - log_probabilities[np.arange(len(classes)), classes].sum())

    if not len(classes):
        return calibration(usual)
    return calibration(minimize(loss, usual, method="L-BFGS-B", bounds=[(-6, 6), (-4, 3)]).x)
