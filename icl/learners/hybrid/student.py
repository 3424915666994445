"""The student: ridge regression on the pool's sample, with the teacher's sharpened answers as its targets.

It sees thousands of texts where the teacher sees a few labels, so the teacher's stray errors average out.
"""

import numpy as np

from icl.embedding.features import Features, Matrix
from icl.embedding.graph import Indices
from icl.learners.hybrid.ridge import RidgeFit, SampleRidge
from icl.learners.hybrid.shares import balancing_offsets, softmax

#: The teacher's scores are raised to this power.
SHARPENING = 3.0
_TINY = 1e-4


def student_targets(teacher_scores: Matrix, balance: float, sample_rows: Indices, classes: Indices) -> Matrix:
    """Probabilities for the sample's texts. `sample_rows` and `classes` are those of the labelled texts."""
    class_count = teacher_scores.shape[1]
    logits = SHARPENING * np.log(np.maximum(teacher_scores, 1e-3 / class_count))
    targets = softmax(logits + balancing_offsets(logits, balance))
    in_sample = sample_rows >= 0
    targets[sample_rows[in_sample]] = np.eye(class_count)[classes[in_sample]]
    return targets


class Student:
    def __init__(self, ridge: SampleRidge, targets: Matrix) -> None:
        self._fit = RidgeFit(ridge, targets)
        # Ridge regression shrinks a rare class until it never wins. This gives each its spread back.
        self._gains = (targets.std(axis=0) + _TINY) / (self._fit.on_sample.std(axis=0) + _TINY)

    def scores(self, texts: Features, similarities: Matrix) -> Matrix:
        shares = self._fit.mean
        scores: Matrix = shares + self._gains * (self._fit.predict(texts, similarities) - shares)
        return scores

    def scores_with(self, other_targets: Matrix, target_weights: Matrix) -> Matrix:
        """What it would give a few texts after learning other targets. See `SampleRidge.target_weights`."""
        shares = other_targets.mean(axis=0)
        scores: Matrix = shares + self._gains * (target_weights @ (other_targets - shares))
        return scores
