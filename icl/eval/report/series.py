"""Combines the seeds of one setting into a mean score with an interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from icl.eval.report.records import GroupScore, Metric, Score, Setting
from icl.eval.report.scoring import ScoredCell
from icl.metrics.intervals import ALPHA, VarianceComponents, wilson_interval
from icl.metrics.sample import Sample, Values
from icl.metrics.scores import P10, WORST_GROUP


@dataclass(frozen=True, eq=False)
class Series:
    """The scores of one setting, for each of its finished seeds."""

    setting: Setting
    sample: Sample
    labels: int
    #: `values[metric][seed]` holds the score on the test sample, then on each resample.
    values: Mapping[str, Mapping[int, Values]]
    #: For each seed, the score of each group of test rows.
    group_scores: Sequence[Values] = ()
    #: If so, no method has anything to choose.
    takes_whole_pool: bool = False
    #: Whether the labels are still an active-learning method's random start.
    initial: bool = False

    @classmethod
    def from_cells(cls, cells: Sequence[ScoredCell], sample: Sample) -> Self:
        values: dict[str, dict[int, Values]] = {}
        for cell in cells:
            for metric, scores in cell.values.items():
                values.setdefault(metric, {})[cell.summary.name.seed] = scores
        first = cells[0]
        return cls(
            setting=first.summary.name.setting,
            sample=sample,
            labels=first.summary.labels,
            values=values,
            group_scores=[cell.group_scores for cell in cells],
            takes_whole_pool=any(cell.takes_whole_pool for cell in cells),
            initial=first.initial,
        )

    @property
    def test_rows(self) -> int:
        return len(self.sample.weights)

    def seeds(self, metric: Metric) -> set[int]:
        """The seeds that have a score in this metric."""
        return set(self.values.get(metric.name, ()))

    def variance(self, metric: Metric, values: Values) -> VarianceComponents | None:
        """The variance of the mean of `values`: this series' scores, or their gaps to another's, by seed.

        Every interval and p-value in the report gets its variance here.
        """
        sample = self.sample
        if metric.is_external:
            return VarianceComponents.estimate(values, sample.units)
        # The rule of three. A worst group or a percentile also rests on the few rows of one group or unit.
        units, min_margin = sample.units, 3 / sample.units
        if metric.name.startswith(WORST_GROUP):
            smallest_group = sample.group_units[sample.group_rows >= sample.smallest].min()
            min_margin = max(min_margin, (2 * smallest_group) ** -0.5)
        elif metric.name.startswith(P10):
            unit_sizes = sample.unit_rows[sample.unit_rows >= sample.smallest]
            units, min_margin = len(unit_sizes), 1 / float(np.median(unit_sizes))
        return VarianceComponents.estimate(values, units, min_margin)

    def score(self, metric: Metric) -> Score:
        values = np.array(list(self.values[metric.name].values()))
        low, high = self._interval(metric, values)
        return Score(
            setting=self.setting,
            labels=self.labels,
            metric=metric.name,
            mean=float(values[:, 0].mean()),
            low=low,
            high=high,
            worst_seed=worst(values[:, 0], metric),
            seeds=len(values),
            n=self.test_rows,
        )

    def groups(self) -> list[GroupScore]:
        means, sizes = np.mean(self.group_scores, axis=0).tolist(), self.sample.group_rows.tolist()
        return [
            GroupScore(self.setting, name, None if np.isnan(mean) else mean, size)
            for name, mean, size in zip(self.sample.group_names, means, sizes, strict=True)
        ]

    def _interval(self, metric: Metric, values: Values) -> tuple[float, float] | tuple[None, None]:
        mean = float(values[:, 0].mean())
        # Zero-shot runs once because no seed changes it, so a second seed would be a copy of the first.
        variance = self.variance(metric, values[[0, 0]] if self.setting.is_zero_shot else values)
        if variance is None:
            return None, None
        below = above = variance.margin()
        if metric.is_external:
            return mean - below, mean + above
        if metric.name.startswith(WORST_GROUP):
            bounds = np.mean([self._worst_group_bounds(scores) for scores in self.group_scores], axis=0)
            below, above = np.hypot(bounds - mean, variance.seed_margin())
        return max(0.0, float(mean - below)), min(1.0, float(mean + above))

    def _worst_group_bounds(self, scores: Values) -> Values:
        """Bounds on the worst group's score, from Wilson intervals that hold for all groups at once.

        The lowest of many scores is low by chance, which the bootstrap misses.
        """
        scored = np.flatnonzero(~np.isnan(scores))
        alpha = ALPHA / len(scored)
        bounds = [wilson_interval(scores[group], self.sample.group_units[group], alpha) for group in scored]
        lowest: Values = np.min(bounds, axis=0)
        return lowest


def worst(values: Values, metric: Metric) -> float:
    return float(values.max() if metric.lower_is_better else values.min())
