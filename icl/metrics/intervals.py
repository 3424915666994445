"""95% intervals, and tests that agree with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

ALPHA = 0.05
#: With fewer units than this, resampling them says too little about the noise.
FEWEST_UNITS = 10
_MORE_SEEDS = (3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100)
_MORE_ROWS = (1, 2, 4, 8, 16, 32, 64)
_POWER = 0.8


def wilson_interval(share: float, trials: int, alpha: float = ALPHA) -> tuple[float, float]:
    """For a mean of scores between 0 and 1, such as ROUGE, it errs on the wide side."""
    spread = ndtri(1 - alpha / 2) ** 2 / trials
    margin = math.sqrt(spread * max(share * (1 - share), 0) + spread**2 / 4)
    low, high = ((share + spread / 2 + side * margin) / (1 + spread) for side in (-1, 1))
    return max(float(low), 0.0), min(float(high), 1.0)


@dataclass(frozen=True)
class VarianceComponents:
    """The variance of a mean over seeds and test units, which are crossed, in its three parts.

    `of_rows` stays however many seeds are run, `of_seeds` however many rows, and `joint` falls with both.
    """

    of_rows: float
    of_seeds: float
    joint: float
    seeds: int
    units: int

    @classmethod
    def measure(cls, values: NDArray[np.float64], units: int, least: float = 0) -> Self | None:
        """`values[s, 0]` is seed s's value, and `values[s, 1:]` the same on resamples of the units.

        The margin is about `least` or more: resamples of a coarse score can all agree by chance.
        """
        seeds, observed = len(values), values[:, :1]
        resampled = values[:, 1:][:, np.isfinite(values[:, 1:]).all(axis=0)]
        if seeds < 2 or units < FEWEST_UNITS or resampled.shape[1] < 2:
            return None
        # Resampling n units understates their variance by (n - 1) / n.
        unbiased = units / (units - 1)
        over_rows = float(resampled.mean(axis=0).var(ddof=1)) * unbiased
        joint = float((resampled - observed).var(axis=0, ddof=1).mean()) / seeds * unbiased
        over_seeds = float(observed.var(ddof=1)) / seeds
        joint = min(joint, over_rows)
        # A few seeds often agree by chance, which does not show that seeds have no effect.
        of_seeds = max(over_seeds - joint, joint / (2 * seeds))
        return cls(max(over_rows, least**2 / 4) - joint, of_seeds, joint, seeds, units)

    def margin(self, alpha: float = ALPHA) -> float:
        """Each part is widened by the t quantile of its own degrees of freedom: few for the seeds' part."""
        for_rows, for_seeds = stdtrit([self.units - 1, self.seeds - 1], 1 - alpha / 2)
        return math.sqrt(for_rows**2 * (self.of_rows + self.joint) + for_seeds**2 * self.of_seeds)

    def p_value(self, difference: float) -> float:
        """The alpha at which the interval just reaches 0."""
        from scipy.optimize import brentq

        least = 1e-12
        if abs(difference) < least:
            return 1.0
        if self.margin(least) <= abs(difference):
            return 0.0
        return math.exp(brentq(lambda log: self.margin(math.exp(log)) - abs(difference), math.log(least), 0))

    def needed_to_find(self, difference: float, alpha: float) -> tuple[int, int] | None:
        """The cheapest seeds, and multiple of the rows, that would find it four times in five."""
        options = product([self.seeds, *(more for more in _MORE_SEEDS if more > self.seeds)], _MORE_ROWS)
        for seeds, times in sorted(options, key=lambda option: (math.prod(option), option[1]))[1:]:
            shrink = self.seeds / seeds
            parts = self.of_rows / times, self.of_seeds * shrink, self.joint * shrink / times
            margin = VarianceComponents(*parts, seeds, self.units * times).margin(alpha)
            if margin + ndtri(_POWER) * math.sqrt(sum(parts)) <= abs(difference):
                return seeds, times
        return None


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them is alpha at most."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(value), 1.0) for value in adjusted]
