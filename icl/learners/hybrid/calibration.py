"""Mixes the scores of teacher and student, and scales them into probabilities that can be believed."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from icl.core.numerics import minimize
from icl.embedding.features import Matrix
from icl.embedding.graph import Indices
from icl.learners.hybrid.prior import PoolPrior
from icl.learners.hybrid.scores import skew, softmax
from icl.learners.hybrid.teacher import Floats

#: The teacher's share before any label, in a balanced pool, and in a skewed or tiny one, where the student
#: has too few texts of the rare classes to learn from.
TEACHER_SHARES = (0.4, 0.9)
#: The log of the logits' scale that suits many labels, and their number that counts as much as the names.
LOG_SCALE = 0.15
HALFWAY_LABELS = 10
#: With no labels, the share of right answers above chance is taken as the prior's `agreement`, to this power.
AGREEMENT_POWER = 1.5
#: The scales that are tried for that, and on how many of the sample's texts.
LOG_SCALES = np.linspace(-2.5, 0.5, 7)
SCALED_ROWS = 500
#: The standard deviations of the normal priors on the logit of the share, and on the log of the scale.
CALIBRATION_STDS = np.array([1.0, 0.55])
#: Added to each score before its root is taken, so that a score near 0 does not count as certain.
SCORE_FLOOR = 0.02


@dataclass(frozen=True)
class Calibration:
    """Turns the scores of teacher and student into logits."""

    teacher_share: float
    scale: float

    def mix(self, teacher: Matrix, student: Matrix) -> Floats:
        share = self.teacher_share
        return share * teacher.astype(np.float64) + (1 - share) * student.astype(np.float64)

    def logits(self, teacher: Matrix, student: Matrix) -> Floats:
        # With more classes, a sure answer must outweigh more rivals.
        span = 2 + math.log(teacher.shape[1])
        return self.scale * span * np.sqrt(np.maximum(self.mix(teacher, student), 0) + SCORE_FLOOR)

    def as_sure_as(self, probabilities: Floats, teacher: Matrix, student: Matrix) -> "Calibration":
        """With the scale at which these scores best predict classes that have these `probabilities`."""
        logits = self.logits(teacher, student)

        def loss(factor: Floats) -> float:
            return float(-(probabilities * special.log_softmax(factor * logits, axis=1)).sum(axis=1).mean())

        return Calibration(
            self.teacher_share, self.scale * float(minimize(loss, [1.0], bounds=[(0.1, 2)]).x[0])
        )


def expected_calibration(
    prior: PoolPrior, teacher: Matrix, student: Matrix, label_count: int, unlabelled_count: int
) -> Calibration:
    """What to expect before cross-validation. The scores and `unlabelled_count` are those of the sample."""
    # A pool's labelled texts cannot mislead the student, however few they are.
    too_small = (1 - prior.pool_trust) * unlabelled_count / len(prior.sample)
    share = float(np.interp(max(skew(teacher), too_small), (0, 1), TEACHER_SHARES))

    # With no labels, the pool's answers are as sure as the names and the pool's clusters agree.
    chance = 1 / prior.class_count
    target = chance + (1 - chance) * prior.agreement**AGREEMENT_POWER
    logits = Calibration(share, 1).logits(teacher[:SCALED_ROWS], student[:SCALED_ROWS])
    confidences = [softmax(math.exp(one) * logits).max(axis=1).mean() for one in LOG_SCALES]
    zero_shot = float(np.interp(target, confidences, LOG_SCALES))
    by_labels = label_count / (label_count + HALFWAY_LABELS)
    return Calibration(share, math.exp(by_labels * LOG_SCALE + (1 - by_labels) * zero_shot))


def calibrate(teacher: Matrix, student: Matrix, classes: Indices, expected: Calibration) -> Calibration:
    """The likeliest calibration, given cross-validated scores and normal priors around what is `expected`."""
    usual = np.array([special.logit(expected.teacher_share), math.log(expected.scale)])

    def calibration(values: Floats) -> Calibration:
        return Calibration(float(special.expit(values[0])), math.exp(values[1]))

    def loss(values: Floats) -> float:
        log_probabilities = special.log_softmax(calibration(values).logits(teacher, student), axis=1)
        distances = (values - usual) / CALIBRATION_STDS
        return float(distances @ distances / 2 - log_probabilities[np.arange(len(classes)), classes].sum())

    if not len(classes):
        return calibration(usual)
    return calibration(minimize(loss, usual, method="L-BFGS-B", bounds=[(-6, 6), (-4, 3)]).x)
