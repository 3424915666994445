"""Finds the score above which answers reach a precision, by Learn then Test (Angelopoulos et al., 2021).

Thresholds are tested from strict to loose, each with an exact binomial test, until one fails. The order is
fixed before any label is seen, so no correction for the number of tests is needed.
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
        """So many can show it, if all are right."""
        return math.ceil(math.log(1 - self.confidence) / math.log(self.precision))

    def is_shown(self, errors: int, rows: int) -> bool:
        return errors < rows and bool(bdtr(errors, rows, 1 - self.precision) <= 1 - self.confidence)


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
