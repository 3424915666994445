"""The trials of one setting in one metric, and the variance of their mean.

With `seeds`, every trial scores the same test rows. With `replicates`, each scores rows of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from icl.eval.report.cells import ScoredRows
from icl.eval.report.columns import Metric
from icl.eval.report.stored import StoredTestSet
from icl.metrics import scores
from icl.metrics.intervals import (
    ALPHA,
    MIN_UNITS,
    SimpleVariance,
    Variance,
    VarianceComponents,
    wilson_interval,
)
from icl.metrics.scores import Sample, Values

#: The test rows of each replicate, where a study with seeds is advised to use replicates.
ADVISED_REPLICATE_ROWS = 20


class OneReplicate(NamedTuple):
    """What one more replicate of a comparison would give and take."""

    variance: float
    rows: int
    #: How many the study has. 0 if it has seeds.
    already_run: int
    #: The predictions of both sides, on the test rows and on the pool.
    calls: int = 0


@dataclass(frozen=True, eq=False)
class Trials(ABC):
    """A setting's finished trials, each of which is named by its seed."""

    metric: Metric
    test: StoredTestSet
    #: For each trial: its score, then those on resamples. It lacks trials whose rows are too few for a score.
    by_seed: Mapping[int, Values]
    rows: Mapping[int, ScoredRows]

    @property
    @abstractmethod
    def seeds(self) -> set[int]:
        """The trials that count towards the setting's score."""

    @abstractmethod
    def resampled(self, seeds: Sequence[int]) -> Values:
        """A matrix whose first column averages to the score. The others are for `variance`.

        The matrices of two settings can be subtracted, which pairs them on their trials and test rows.
        """

    @abstractmethod
    def variance(self, resampled: Values, seeds: Sequence[int]) -> Variance | None:
        """The variance of a score or of a difference. Every interval and p-value comes from it."""

    @abstractmethod
    def one_replicate(self, variance: Variance, seeds: Sequence[int]) -> OneReplicate: ...

    @abstractmethod
    def group_scores(self) -> list[Values]:
        """Each group's mean score: for each seed, or once for all replicates together."""

    @property
    def sample(self) -> Sample:
        return self.test.sample_of(sorted(self.rows))

    def own_scores(self, seeds: Sequence[int]) -> Values:
        """Each trial's own score, or NaN."""
        return np.array([self.by_seed[seed][0] if seed in self.by_seed else np.nan for seed in seeds])

    def margins(self, mean: float, variance: Variance) -> tuple[float, float]:
        """How far the interval of the setting's own score reaches below and above it."""
        if self.metric.is_external or not self.metric.name.startswith(scores.WORST_GROUP):
            return variance.margin(), variance.margin()
        # The lowest of many scores is low by chance, which resampling misses. Wilson's bounds do not.
        bounds = np.mean(list(map(self._worst_group_bounds, self.group_scores())), axis=0)
        if isinstance(variance, VarianceComponents):
            below, above = np.hypot(bounds - mean, variance.seed_margin())
        else:
            below, above = np.maximum(abs(bounds - mean), variance.margin())
        return float(below), float(above)

    def _worst_group_bounds(self, by_group: Values) -> Values:
        """Bounds on the worst group's score, from Wilson intervals that hold for all groups at once."""
        scored = np.flatnonzero(~np.isnan(by_group))
        units, alpha = self.sample.group_units, ALPHA / len(scored)
        lowest: Values = np.min(
            [wilson_interval(by_group[group], units[group], alpha) for group in scored], axis=0
        )
        return lowest

    def _units_and_min_margin(self, seeds: Sequence[int]) -> tuple[int, float]:
        """How many test units the metric rests on, and the least margin that so few allow."""
        sample = self.test.sample_of(seeds)
        if self.metric.is_external:
            return sample.units, 0
        if self.metric.name.startswith(scores.P10):
            unit_sizes = sample.unit_rows[sample.unit_rows >= sample.smallest]
            return len(unit_sizes), 1 / float(np.median(unit_sizes))
        # The rule of three: n trials without one failure leave a failure rate of up to 3 / n.
        min_margin = 3 / sample.units
        if self.metric.name.startswith(scores.WORST_GROUP):
            smallest_group = sample.group_units[sample.group_rows >= sample.smallest].min()
            min_margin = max(min_margin, (2 * smallest_group) ** -0.5)
        return sample.units, min_margin


class Seeds(Trials):
    """The score is the mean of the seeds' own. Its variance comes from them and from the resamples."""

    @property
    def seeds(self) -> set[int]:
        return set(self.by_seed)

    def resampled(self, seeds: Sequence[int]) -> Values:
        return np.array([self.by_seed[seed] for seed in seeds])

    def variance(self, resampled: Values, seeds: Sequence[int]) -> Variance | None:
        return VarianceComponents.estimate(resampled, *self._units_and_min_margin(seeds))

    def one_replicate(self, variance: Variance, seeds: Sequence[int]) -> OneReplicate:
        assert isinstance(variance, VarianceComponents)
        rows_per_unit = len(self.test.rows) / variance.units
        units = max(1, round(ADVISED_REPLICATE_ROWS / rows_per_unit))
        return OneReplicate(variance.of_one_replicate(units), round(units * rows_per_unit), already_run=0)

    def group_scores(self) -> list[Values]:
        return [scores.by_group(self.sample, rows.scores)[0] for rows in self.rows.values()]


@dataclass(frozen=True, eq=False)
class Replicates(Trials):
    """The score is computed on all their rows together. Its variance comes from leaving out each in turn."""

    #: The pooled values of an external metric, which a run stores once all replicates are finished.
    external: Values = field(default_factory=lambda: np.array([np.nan]))
    _pooled: dict[tuple[int, ...], Values] = field(default_factory=dict)

    @property
    def seeds(self) -> set[int]:
        return set() if np.isnan(self.resampled(sorted(self.rows))[0, 0]) else set(self.rows)

    def resampled(self, seeds: Sequence[int]) -> Values:
        if self.metric.is_external:
            return self.external[None]
        if (key := tuple(seeds)) not in self._pooled:
            self._pooled[key] = self._joined(seeds).metric(self.metric.name, self.test.sample_of(seeds))
        return self._pooled[key][None]

    def variance(self, resampled: Values, seeds: Sequence[int]) -> Variance | None:
        if len(seeds) < 2 or np.isnan(resampled[0, 0]):
            return None
        units, min_margin = self._units_and_min_margin(seeds)
        return SimpleVariance.jackknife(resampled[0], min_margin) if units >= MIN_UNITS else None

    def one_replicate(self, variance: Variance, seeds: Sequence[int]) -> OneReplicate:
        rows = round(len(self.test.sample_of(seeds).weights) / len(seeds))
        return OneReplicate(variance.total * len(seeds), rows, already_run=len(seeds))

    def group_scores(self) -> list[Values]:
        return [scores.by_group(self.sample, self._joined(sorted(self.rows)).scores)[0]]

    def _joined(self, seeds: Sequence[int]) -> ScoredRows:
        return ScoredRows.joined([self.rows[seed] for seed in seeds])


def shared_seeds(all_trials: Sequence[Trials]) -> list[int]:
    """The trials that all the settings have finished. Empty if those give no score."""
    seeds = sorted(set.intersection(*(trials.seeds for trials in all_trials)))
    return seeds if seeds and not np.isnan(all_trials[0].resampled(seeds)[0, 0]) else []


def spread(own_scores: Values, metric: Metric) -> dict[str, float]:
    """The least, the greatest and the worst of the single trials' scores."""
    known = own_scores[~np.isnan(own_scores)].tolist()
    if not known:
        return {}
    least, greatest = min(known), max(known)
    return {"least": least, "greatest": greatest, "worst_seed": greatest if metric.lower_is_better else least}
