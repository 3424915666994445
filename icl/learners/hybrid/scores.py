"""Measures of a matrix of scores: each row's margin, and how uneven the classes' shares look."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from icl.embedding.features import Matrix
from icl.embedding.graph import Indices

Float = TypeVar("Float", np.float32, np.float64)

#: How far the largest share has gone from an equal one (0) to the whole pool (1). A name that is merely
#: closer to all texts than the others gives up to the first value. From the second on, the skew is real.
SKEW_RANGE = (0.3, 0.6)


def softmax(logits: NDArray[Float]) -> NDArray[Float]:
    probabilities: NDArray[Float] = np.subtract(logits, logits.max(axis=1, keepdims=True))
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def one_hot(classes: Indices, class_count: int) -> NDArray[np.float64]:
    return np.equal.outer(classes, np.arange(class_count)).astype(np.float64)


def margins(scores: NDArray[Float]) -> NDArray[Float]:
    """For each row, how far the best score is above the second."""
    top = np.partition(scores, -2, axis=1)
    differences: NDArray[Float] = np.subtract(top[:, -1], top[:, -2])
    return differences


def skew(scores: Matrix) -> float:
    """How sure it is, from 0 to 1, that one class dominates the rows that have these scores."""
    equal_share = 1 / scores.shape[1]
    largest_share = np.bincount(scores.argmax(axis=1)).max() / len(scores)
    return float(np.interp((largest_share - equal_share) / (1 - equal_share), SKEW_RANGE, (0, 1)))
