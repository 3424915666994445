"""Scores on a small random sample, with 95% intervals that hold also for rare classes and few errors."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, gammaincinv

from icl.core.hashing import generator
from icl.metrics.intervals import ALPHA, wilson_interval
from icl.metrics.scores import Values, ratio

#: A figure's `value`, and its interval from `low` to `high`.
Estimate = dict[str, float]
#: A score's hits and sizes, as [row, column]. It is the mean over the columns of the ratio of their sums.
Terms = tuple[Values, Values]

#: With so few successes or failures, Wilson's interval is too short (Brown, Cai and DasGupta, 2001).
FEW_EVENTS = 3
#: Each class gets so many rows more: wrong ones for the lower end of macro-F1, and right ones for the upper.
PRIOR_ROWS = 0.5
POSTERIOR_DRAWS = 1000
#: Classes are skewed if one has this share, or if one clearly has under half of an equal share.
DOMINANT_SHARE = 0.75
MIN_ROWS_FOR_SKEW = 20


def effective_rows(weights: Values) -> float:
    """So many rows of equal weight would say as much (Kish)."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def share_estimate(share: float, rows: float) -> Estimate:
    low, high = wilson_interval(share, rows)
    if 0 < (events := share * rows) < FEW_EVENTS + 0.5:
        low = min(low, float(gammaincinv(events, ALPHA / 2)) / rows)
    if 0 < (events := (1 - share) * rows) < FEW_EVENTS + 0.5:
        high = max(high, 1 - float(gammaincinv(events, ALPHA / 2)) / rows)
    return {"value": share, "low": low, "high": high}


def with_prior(estimate: Estimate, rows: float, prior: float, prior_rows: float) -> Estimate:
    """Counts another estimate of the share as so many further rows, unless the sample contradicts it."""
    if not estimate["low"] <= prior <= estimate["high"]:
        return estimate
    return share_estimate(
        (estimate["value"] * rows + prior * prior_rows) / (rows + prior_rows), rows + prior_rows
    )


def macro_f1_estimate(
    golds: Sequence[int], outputs: Sequence[int], weights: Values, classes: int, rows: float | None = None
) -> Estimate:
    """Classes are numbers, and -1 is no output. The interval is a Bayesian bootstrap.

    The value is over the classes that are gold or predicted. The interval also allows for those that the
    sample has missed, whose F1 can be anything. It counts the sample as so many `rows`, by default the
    `effective_rows`.
    """
    cells, cell_of_row = np.unique(np.column_stack([golds, outputs]), axis=0, return_inverse=True)
    counts = np.bincount(cell_of_row.ravel(), weights) * (rows or effective_rows(weights)) / weights.sum()
    rng = generator(0, "macro-F1")
    drawn = np.vstack([counts, rng.gamma(counts, size=(POSTERIOR_DRAWS, len(counts)))])
    hits, sizes = np.zeros((2, classes + 1, len(drawn)))
    is_right = cells[:, 0] == cells[:, 1]
    np.add.at(hits, cells[is_right, 0], 2 * drawn.T[is_right])
    for side in cells.T:
        np.add.at(sizes, side, drawn.T)
    hits, sizes = hits[:classes], sizes[:classes]
    value = float(np.nanmean(ratio(hits[:, 0], sizes[:, 0])))
    # A further row counts twice: for its class, and for the one that it is taken for.
    further = 2 * rng.gamma(PRIOR_ROWS, size=hits.shape)
    low = np.quantile((hits / (sizes + further)).mean(axis=0), ALPHA / 2)
    high = np.quantile(((hits + further) / (sizes + further)).mean(axis=0), 1 - ALPHA / 2)
    return {"value": value, "low": min(float(low), value), "high": max(float(high), value)}


def difference_interval(first: Terms, second: Terms, weights: Values) -> tuple[float, float]:
    """Of the first score less the second, on the same rows. The `weights` add up to the effective rows.

    It is a Bayesian bootstrap. Each end adds a row that only one side gets right, as Clopper and Pearson's
    interval does, so it holds with few disagreements, or none.
    """
    rng, columns = generator(0, "difference"), first[0].shape[1]
    drawn = rng.gamma(weights, size=(4 * POSTERIOR_DRAWS, len(weights)))
    row_size = np.average((first[1] + second[1]).sum(axis=1), weights=weights) / 2
    further = row_size * rng.gamma(max(1 / columns, PRIOR_ROWS), size=(len(drawn), columns))

    def score(terms: Terms, further_hits: Values | float) -> Values:
        scores: Values = ((drawn @ terms[0] + further_hits) / (drawn @ terms[1] + further)).mean(axis=1)
        return scores

    low = np.quantile(score(first, 0) - score(second, further), ALPHA / 2)
    high = np.quantile(score(first, further) - score(second, 0), 1 - ALPHA / 2)
    return float(low), float(high)


def are_skewed(counts: Values) -> bool:
    """Whether a random sample with these counts of each class shows that accuracy would hide a class."""
    if (rows := round(counts.sum())) < MIN_ROWS_FOR_SKEW:
        return False
    is_rare = bdtr(round(counts.min()), rows, 0.5 / len(counts)) < ALPHA / len(counts)
    return bool(is_rare or counts.max() >= DOMINANT_SHARE * rows)
