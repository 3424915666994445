"""95% confidence intervals, and significance tests that agree with them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

ALPHA = 0.05
#: With fewer test units than this, the bootstrap says too little about the variance.
MIN_UNITS = 10
_SEED_COUNTS = (3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100)
_ROW_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_POWER = 0.8
#: The most replicates that are ever advised, which is also the most that a study may have.
MAX_REPLICATES = 1000
_REPLICATE_COUNTS = np.arange(3, MAX_REPLICATES + 1)


def wilson_interval(share: float, trials: float, alpha: float = ALPHA) -> tuple[float, float]:
    """The Wilson score interval of a proportion.

    For a mean of scores between 0 and 1, such as ROUGE, it errs on the wide side. SciPy's `binomtest` gives
    the same interval, but only for a whole number of successes, which neither that nor a weighted mean has.
    """
    spread = ndtri(1 - alpha / 2) ** 2 / trials
    margin = math.sqrt(spread * max(share * (1 - share), 0) + spread**2 / 4)
    low, high = ((share + spread / 2 + side * margin) / (1 + spread) for side in (-1, 1))
    return max(float(low), 0.0), min(float(high), 1.0)


class StudySize(NamedTuple):
    """A number of seeds, and a multiple of the present number of test rows."""

    seeds: int
    row_multiple: int


class Variance(ABC):
    """The estimated variance of a score or a difference, from which its interval and its p-value follow."""

    @property
    @abstractmethod
    def parts(self) -> list[tuple[float, float]]:
        """The independent estimates that add up to it, each with its degrees of freedom."""

    @abstractmethod
    def margin(self, alpha: float = ALPHA) -> float:
        """Half the width of the interval."""

    @property
    def total(self) -> float:
        return sum(variance for variance, _ in self.parts)

    def p_value(self, difference: float) -> float:
        """The two-sided p-value of a difference: the alpha at which its interval just reaches 0."""
        from scipy.optimize import brentq

        tiny = 1e-12
        if abs(difference) < tiny:
            return 1.0
        if self.margin(tiny) <= abs(difference):
            return 0.0
        return math.exp(brentq(lambda log: self.margin(math.exp(log)) - abs(difference), math.log(tiny), 0))


@dataclass(frozen=True)
class SimpleVariance(Variance):
    """A variance with one number of degrees of freedom, which gives Student's t interval."""

    variance: float
    degrees_of_freedom: float

    @classmethod
    def jackknife(cls, values: NDArray[np.float64], min_margin: float = 0) -> Self | None:
        """`values[0]` is a score on all replicates, and `values[1:]` the same without each replicate in turn.

        For a mean this is the variance of the replicates' own means, over their number. None with fewer than
        two. The margin will be about `min_margin` or more, since a few coarse scores can agree by chance.
        """
        left_out = values[1:][np.isfinite(values[1:])]
        if (count := len(left_out)) < 2:
            return None
        return cls(max(float(left_out.var()) * (count - 1), min_margin**2 / 4), count - 1)

    @classmethod
    def of_mean(cls, clusters: Sequence[Sequence[Variance]]) -> Self:
        """The variance of the mean of several estimates, with Satterthwaite's degrees of freedom.

        Estimates in different clusters are independent. Those in one cluster are taken to move as one, which
        can only widen the interval.
        """
        count = sum(map(len, clusters))
        parts = []
        for cluster in clusters:
            total = sum(math.sqrt(variance.total) for variance in cluster) ** 2
            largest = max(cluster, key=lambda variance: variance.total)
            parts += [(part * total / (largest.total or 1), freedom) for part, freedom in largest.parts]
        total = sum(part for part, _ in parts)
        spread = sum(part**2 / freedom for part, freedom in parts)
        return cls(total / count**2, total**2 / spread if spread else 1)

    @classmethod
    def between(cls, values: Sequence[float]) -> Self:
        """The variance of the values' mean, if they are a random sample of their kind."""
        return cls(float(np.var(values, ddof=1)) / len(values), len(values) - 1)

    @property
    def parts(self) -> list[tuple[float, float]]:
        return [(self.variance, self.degrees_of_freedom)]

    def margin(self, alpha: float = ALPHA) -> float:
        return float(stdtrit(self.degrees_of_freedom, 1 - alpha / 2)) * math.sqrt(self.variance)


def replicates_to_detect(
    difference: float, variance_of_one: float, alpha: float, at_least: int
) -> int | None:
    """The fewest replicates that have 80% power to detect a difference, if that many are allowed."""
    detectable = _errors_to_detect(alpha) * np.sqrt(variance_of_one / _REPLICATE_COUNTS)
    enough = _REPLICATE_COUNTS[detectable <= abs(difference)]
    return next((int(count) for count in enough if count >= at_least), None)


@lru_cache
def _errors_to_detect(alpha: float) -> NDArray[np.float64]:
    """For each number of replicates, how many standard errors a difference must have for that power."""
    return np.asarray(stdtrit(_REPLICATE_COUNTS - 1, 1 - alpha / 2) + ndtri(_POWER))


@dataclass(frozen=True)
class VarianceComponents(Variance):
    """The variance of a mean score when every seed is scored on the same test units, in three parts.

    A unit is what is sampled whole: a row, a dialogue or a reviewer.
    """

    #: Falls only with more test units.
    between_units: float
    #: Falls only with more seeds.
    between_seeds: float
    #: Falls with more of either.
    interaction: float
    seeds: int
    units: int

    @classmethod
    def estimate(cls, values: NDArray[np.float64], units: int, min_margin: float = 0) -> Self | None:
        """Estimate the parts from a bootstrap over units, or give None if seeds or units are too few.

        `values[s, 0]` is seed s's score on the test sample, and `values[s, 1:]` its scores on the resamples.
        The margin will be about `min_margin` or more, since resamples of a coarse score can agree by chance.
        """
        seeds, observed = len(values), values[:, :1]
        resampled = values[:, 1:][:, np.isfinite(values[:, 1:]).all(axis=0)]
        if seeds < 2 or units < MIN_UNITS or resampled.shape[1] < 2:
            return None
        # Resampling n units understates their variance by (n - 1) / n.
        correction = units / (units - 1)
        over_units = float(resampled.mean(axis=0).var(ddof=1)) * correction
        over_seeds = float(observed.var(ddof=1)) / seeds
        interaction = float((resampled - observed).var(axis=0, ddof=1).mean()) / seeds * correction
        interaction = min(interaction, over_units)
        between_units = max(over_units, min_margin**2 / 4) - interaction
        # Never zero: a few seeds often agree by chance, which does not show that seeds have no effect.
        between_seeds = max(over_seeds - interaction, interaction / (2 * seeds))
        return cls(between_units, between_seeds, interaction, seeds, units)

    def margin(self, alpha: float = ALPHA) -> float:
        """Half the width of the interval. Each part gets the t quantile of its own degrees of freedom."""
        t_units, t_seeds = stdtrit([self.units - 1, self.seeds - 1], 1 - alpha / 2)
        return math.sqrt(
            t_units**2 * (self.between_units + self.interaction) + t_seeds**2 * self.between_seeds
        )

    def seed_margin(self) -> float:
        """The margin that the variance between seeds would give alone."""
        return replace(self, between_units=0, interaction=0).margin()

    @property
    def parts(self) -> list[tuple[float, float]]:
        return [(self.between_units + self.interaction, self.units - 1), (self.between_seeds, self.seeds - 1)]

    def of_one_replicate(self, units: float) -> float:
        """The variance that a single replicate would have, if it scored this many units of its own."""
        of_one_unit = (self.between_units + self.interaction * self.seeds) * self.units
        return self.between_seeds * self.seeds + of_one_unit / units

    def size_to_detect(self, difference: float, alpha: float) -> StudySize | None:
        """The cheapest larger study that has 80% power to detect a difference, if one is within reach."""
        seed_counts = [self.seeds, *(count for count in _SEED_COUNTS if count > self.seeds)]
        sizes = [StudySize(*size) for size in product(seed_counts, _ROW_MULTIPLES)]
        _present, *larger = sorted(sizes, key=lambda size: (math.prod(size), size.row_multiple))
        for size in larger:
            variance = self._at_size(size)
            if variance.margin(alpha) + ndtri(_POWER) * math.sqrt(variance.total) <= abs(difference):
                return size
        return None

    def _at_size(self, size: StudySize) -> "VarianceComponents":
        seed_ratio = self.seeds / size.seeds
        return VarianceComponents(
            between_units=self.between_units / size.row_multiple,
            between_seeds=self.between_seeds * seed_ratio,
            interaction=self.interaction * seed_ratio / size.row_multiple,
            seeds=size.seeds,
            units=self.units * size.row_multiple,
        )


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, which keep the chance of any false finding among them at alpha or less."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(value), 1.0) for value in adjusted]
