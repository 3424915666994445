"""Estimates the share of some texts that each class or tag has, from a model and a few random labels.

Every array has a column for each class or tag. The error of an estimate is carried as random draws, so that
the estimates for the parts of a table add up.
"""

from dataclasses import astuple, dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from icl.metrics.intervals import ALPHA

Floats = NDArray[np.float64]

DRAWS = 1000
#: Each kind of error counts as seen in so many rows more, so that no hold-out rules it out.
PSEUDO_ROWS = 0.75
#: The weight of the model is drawn towards 1 as by a variance of so much, and is at most the second number.
WEIGHT_PRIOR, MAX_WEIGHT = 0.5, 1.2
#: A single text has or lacks a class with at least this probability, however sure the model is.
LEAST_PROBABILITY = 0.1
#: A teacher's own labels count only if it has left out no more than so many in a hold-out's number of rows.
MAX_UNTAUGHT_ROWS = 2
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Counts:
    """An estimate of the rows in each class. Its two ends have separate draws."""

    value: Floats
    lows: Floats
    highs: Floats

    @classmethod
    def exactly(cls, value: Floats) -> Self:
        return cls(value, value[None], value[None])

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.value + other.value, self.lows + other.lows, self.highs + other.highs)

    def widened(self, share: float, rows: float) -> "Counts":
        """For counts of so many rows, of which this share could have any class."""
        lows, highs = self.lows - share * rows, self.highs + share * rows
        return Counts(self.value, lows.clip(0, rows), highs.clip(0, rows))

    def shares(self, known: Floats, unknown: float, rows: float, *, exclusive: bool) -> Floats:
        """Each class's share with its 95% interval, as [class, (value, low, high)].

        They keep to what the labels allow: `known` rows have the class, and `unknown` rows have no label.
        """
        most, rest = known + unknown, np.clip(self.value - known, 0, unknown)
        if exclusive:
            rest = unknown * rest / rest.sum() if rest.any() else rest + unknown / len(rest)
        # A draw that the labels refute says nothing about how far the other end is.
        lows = np.vstack([np.where(self.lows > most + _ROUNDING, np.nan, self.lows), known])
        highs = np.vstack([np.where(self.highs < known - _ROUNDING, np.nan, self.highs), most])
        low = np.nanquantile(lows, ALPHA / 2, axis=0, method="lower")
        high = np.nanquantile(highs, 1 - ALPHA / 2, axis=0, method="higher")
        value = known + rest
        return np.column_stack([value, np.clip(low, known, value), np.clip(high, value, most)]) / rows


@dataclass(frozen=True)
class Scored:
    """Texts with a model's probabilities."""

    probabilities: Floats
    #: The rows that have each text, and the rows that it stands for, which are more if it was sampled.
    copies: Floats
    weights: Floats

    @property
    def rows(self) -> float:
        return float(self.weights.sum())

    @property
    def mean(self) -> Floats:
        return self.weights @ self.probabilities / self.rows

    @property
    def sampling_terms(self) -> Floats:
        """Their cross product is the covariance that sampling gives the `mean`."""
        scale = np.sqrt(self.weights * np.maximum(self.weights - self.copies, 0)) / self.rows
        return scale[:, None] * (self.probabilities - self.mean)


@dataclass(frozen=True)
class Labelled:
    """Random texts, with the probabilities of a model that has not seen their labels."""

    probabilities: Floats
    #: 1 where a text has the class, and otherwise 0. A skipped text has NaN.
    targets: Floats

    @property
    def is_skipped(self) -> NDArray[np.bool_]:
        is_skipped: NDArray[np.bool_] = np.isnan(self.targets[:, 0])
        return is_skipped


def is_taught_alike(untaught_share: float, untaught_in_holdout: int, holdout_rows: int) -> bool:
    """A teacher that has labelled the hold-out and a chosen part of the rest would bias `with_teacher`."""
    return max(untaught_share * holdout_rows, untaught_in_holdout) <= MAX_UNTAUGHT_ROWS


def with_teacher(
    texts: Scored, holdout: Labelled, on_texts: Floats, on_holdout: Floats
) -> tuple[Scored, Labelled]:
    """Moves the probabilities towards a teacher's labels, which are NaN where it gave none.

    How far is fitted to the hold-out. It is one number for all classes, so that a rare one is not overfitted.
    """
    steps, errors = (
        np.nan_to_num(targets - holdout.probabilities)[~holdout.is_skipped]
        for targets in (on_holdout, holdout.targets)
    )
    weight = np.clip((steps * errors).sum() / (np.square(steps).sum() + WEIGHT_PRIOR), 0, 1)

    def moved(probabilities: Floats, labels: Floats) -> Floats:
        return np.asarray(probabilities + weight * np.nan_to_num(labels - probabilities))

    return (
        replace(texts, probabilities=moved(texts.probabilities, on_texts)),
        replace(holdout, probabilities=moved(holdout.probabilities, on_holdout)),
    )


def rectified_counts(
    texts: Scored, holdout: Labelled, weights: Floats, labelled_share: float, rng: np.random.Generator
) -> Counts:
    """The mean probability plus its mean error on random rows of the same texts, which have these `weights`.

    This is prediction-powered inference with a tuned weight (Angelopoulos et al., 2023), and a Bayesian
    bootstrap of the errors. A skipped row has no class at the low end, and every class at the high end.
    """
    weights = weights * weights.sum() / (weights @ weights)
    probabilities, is_skipped = holdout.probabilities, holdout.is_skipped
    targets = np.where(is_skipped[:, None], probabilities, holdout.targets)
    centred = probabilities - weights @ probabilities / weights.sum()
    slope = (weights @ (centred * targets) + WEIGHT_PRIOR) / (weights @ centred**2 + WEIGHT_PRIOR)
    slope = np.clip(slope, 0, MAX_WEIGHT)
    mean_error = weights @ (targets - slope * probabilities) / weights.sum()

    resampled = weights * rng.exponential(size=(DRAWS, len(weights)))
    missed, false = rng.gamma(PSEUDO_ROWS, size=(2, DRAWS, len(slope)))
    totals = resampled.sum(axis=1, keepdims=True) + missed + false
    least_errors = np.nan_to_num(holdout.targets) - slope * probabilities
    sampling_error = rng.normal(size=missed.shape) * np.linalg.norm(texts.sampling_terms, axis=0)
    # Student's correction for a fitted mean and slope, and that for a finite population.
    freedom = max(weights.sum() - 2, 1)
    spread = np.sqrt((1 - labelled_share) * (freedom + 3) / rng.chisquare(freedom, (DRAWS, 1)))
    ends = []
    for errors in least_errors, least_errors + is_skipped[:, None]:
        centre = weights @ errors / weights.sum()
        draws = centre + spread * ((resampled @ errors + missed - slope * false) / totals - centre)
        ends.append(texts.rows * (slope * (texts.mean + sampling_error) + draws))
    return Counts(texts.rows * (slope * texts.mean + mean_error), *ends)


def adjusted_counts(texts: Scored, holdout: Labelled, rng: np.random.Generator, *, exclusive: bool) -> Counts:
    """For other texts than the hold-out's, if each class's texts are like its own, and only the mix differs.

    The shares are those for which the hold-out's confusion matrix gives the texts' mean probabilities: the
    probabilistic adjusted count (Bella et al., 2010). Each tag is a task with two classes.
    """
    probabilities, targets = (
        array[~holdout.is_skipped] for array in (holdout.probabilities, holdout.targets)
    )
    if exclusive:
        counts = _adjusted_classes(texts, probabilities, targets, rng)
    else:
        tags = []
        for tag in range(targets.shape[1]):
            own, *labelled = (
                np.column_stack([array[:, tag], 1 - array[:, tag]])
                for array in (texts.probabilities, probabilities, targets)
            )
            tags.append(_adjusted_classes(replace(texts, probabilities=own), labelled[0], labelled[1], rng))
        counts = Counts(
            *(np.stack(ends, axis=-1)[..., 0, :] for ends in zip(*map(astuple, tags), strict=True))
        )
    return counts.widened(float(holdout.is_skipped.mean()), texts.rows)


def single_counts(texts: Scored, rng: np.random.Generator) -> Counts:
    """For a few texts with so many copies that no hold-out evens out the model's errors on them."""
    draws = np.zeros((DRAWS, texts.probabilities.shape[1]))
    for probabilities, rows in zip(texts.probabilities, texts.weights, strict=True):
        draws += rows * (
            rng.random(draws.shape) < probabilities.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        )
    return Counts(texts.rows * texts.mean, draws, draws)


def _adjusted_classes(
    texts: Scored, probabilities: Floats, targets: Floats, rng: np.random.Generator
) -> Counts:
    size = targets.shape[1]
    identity = np.eye(size)
    # Which classes the texts happen to have, and which of them were sampled.
    spread = texts.probabilities * (texts.copies * texts.weights)[:, None] / texts.rows**2
    covariance = np.diag(spread.sum(axis=0)) - spread.T @ texts.probabilities
    covariance += texts.sampling_terms.T @ texts.sampling_terms
    means = rng.multivariate_normal(texts.mean, covariance, DRAWS, check_valid="ignore", method="eigh")

    pseudo_rows = PSEUDO_ROWS * (identity + (1 - identity) / (size - 1))
    # Unseen errors belong in the interval. In the value they would only bias it.
    value = _mix(_confusions(targets.T @ probabilities + pseudo_rows / 10), texts.mean)
    lead = int(value.argmax())
    lows, highs = np.empty((2, DRAWS, size))
    for draw, mean in enumerate(means):
        resampled = targets.T * rng.exponential(size=len(targets))
        confusions = _confusions(resampled @ probabilities + rng.gamma(pseudo_rows))
        lows[draw] = highs[draw] = _mix(confusions, mean)
        # Noise can only add to an absent class, which would keep the leading one from ever reaching 1.
        unbounded = min(np.linalg.solve(confusions, mean)[lead], mean[lead] / confusions[lead, lead])
        highs[draw, lead] = max(highs[draw, lead], unbounded)
    # Draws that are all cut off at 0 would rule out even one row that the model has mistaken.
    return Counts(
        texts.rows * value,
        np.minimum(texts.rows * lows, max(texts.rows - 1, 0)),
        np.maximum(texts.rows * highs, min(texts.rows, 1)),
    )


def _confusions(sums: Floats) -> Floats:
    """A column for each true class, with its mean probabilities. The small diagonal keeps it invertible."""
    confusions: Floats = sums.T / sums.sum(axis=1) + 1e-9 * np.eye(len(sums))
    return confusions


def _mix(confusions: Floats, mean: Floats) -> Floats:
    mix: Floats = nnls(confusions, mean)[0]
    return mix
