"""Finds the score above which answers reach a precision, or a class reaches a recall.

For a precision it is Learn then Test (Angelopoulos et al., 2021). Thresholds are tested from strict to loose,
each with an exact binomial test, until one fails. The order is fixed before any label is seen, so no
correction for the number of tests is needed.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

#: The first test is on this share of the rows, since among very few one error would end the search.
FIRST_SHARE = 0.25
#: But it is on no more rows than should hold this many errors.
FIRST_EXPECTED_ERRORS = 12
#: A hold-out that would have to be this many times as large is no advice.
MAX_GROWTH = 50


@dataclass(frozen=True)
class PrecisionTarget:
    """With the probability `confidence`, at least the share `precision` of the answers are right."""

    precision: float
    confidence: float

    @property
    def fewest_rows(self) -> int:
        return fewest_rows(self.precision, self.confidence)

    def is_shown(self, errors: int, rows: int) -> bool:
        return errors < rows and bool(bdtr(errors, rows, 1 - self.precision) <= 1 - self.confidence)


def fewest_rows(share: float, confidence: float) -> int:
    """So many rows can show that this share is right, if all of them are."""
    return math.ceil(math.log(1 - confidence) / math.log(share))


def recall_threshold(scores: NDArray[np.float64], recall: float, confidence: float) -> float | None:
    """The highest of a class's scores that the share `recall` of its new texts reach. None if too few.

    The score with k others below it fails only if at most k fell into the lowest 1 - `recall` of the class.
    That chance is binomial, however the scores are distributed.
    """
    is_shown = bdtr(np.arange(len(scores)), len(scores), 1 - recall) <= 1 - confidence
    return float(np.sort(scores)[is_shown][-1]) if is_shown.any() else None


def learn_threshold(
    scores: NDArray[np.float64], is_right: NDArray[np.bool_], target: PrecisionTarget
) -> float | None:
    """Answers with this score or more meet the target. None if no score can be shown to."""
    order = np.argsort(-scores, kind="stable")
    falling, errors = scores[order], np.cumsum(~is_right[order])
    threshold = None
    for count in _tested_counts(len(scores), target):
        # Rows that tie with the last come with it.
        count = int((falling >= falling[count - 1]).sum())
        if not target.is_shown(int(errors[count - 1]), count):
            break
        threshold = -math.inf if count == len(scores) else float(falling[count - 1 : count + 1].mean())
    return threshold


def rows_needed(
    scores: NDArray[np.float64], is_right: NDArray[np.bool_], target: PrecisionTarget
) -> int | None:
    """About how many rows could show the target, where these did not. None if they suggest that none can."""
    if len(scores) < target.fewest_rows:
        return target.fewest_rows
    first = _tested_counts(len(scores), target)[0]
    errors = int((~is_right[scores >= np.sort(scores)[-first]]).sum())
    for growth in (quarters / 4 for quarters in range(5, 4 * MAX_GROWTH)):
        if target.is_shown(math.ceil(errors * growth), round(first * growth)):
            return math.ceil(len(scores) * growth)
    return None


def _tested_counts(rows: int, target: PrecisionTarget) -> list[int]:
    """Each number of rows that is the first to allow one more error, and then all rows."""
    counts: list[int] = []
    for count in range(target.fewest_rows, rows + 1):
        if target.is_shown(len(counts), count):
            counts.append(count)
    first = min(FIRST_SHARE * rows, FIRST_EXPECTED_ERRORS / (1 - target.precision))
    return sorted({count for count in counts if count >= first} | {rows}) if counts else []
