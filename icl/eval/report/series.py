"""The seeds of one configuration, together."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from icl.eval.report.scoring import Metric, Record
from icl.eval.study import Budget
from icl.metrics.intervals import ALPHA, VarianceComponents, wilson_interval
from icl.metrics.sample import Sample, Values
from icl.metrics.scores import P10, WORST_GROUP


class Setting(NamedTuple):
    test_set: str
    model: str
    retrieval: str
    method: str
    budget: Budget


@dataclass
class Series:
    """`values[metric][seed]` is a score on the test sample, and then on its resamples."""

    setting: Setting
    sample: Sample
    labels: int
    values: dict[str, dict[int, Values]] = field(default_factory=dict)
    groups: list[Values] = field(default_factory=list)
    #: Whether the budget takes the whole pool, so that no method has anything to choose.
    exhaustive: bool = False
    #: Whether the labels are an active-learning method's random start.
    initial: bool = False

    def noise(self, metric: Metric, values: Values) -> VarianceComponents | None:
        """Of this series' scores, or of their gaps to another's."""
        sample = self.sample
        if metric.identity:
            return VarianceComponents.estimate(values, sample.units)
        # The rule of three. A worst group or a percentile also rests on the few rows of one group or unit.
        units, least = sample.units, 3 / sample.units
        if metric.name.startswith(WORST_GROUP):
            least = max(least, (2 * sample.group_units[sample.group_rows >= sample.smallest].min()) ** -0.5)
        elif metric.name.startswith(P10):
            scored = sample.unit_rows[sample.unit_rows >= sample.smallest]
            units, least = len(scored), 1 / float(np.median(scored))
        return VarianceComponents.estimate(values, units, least)

    def _interval(self, metric: Metric, values: Values) -> tuple[float, float] | tuple[None, None]:
        mean = float(values[:, 0].mean())
        # No seed changes a zero-shot score, so any other would give the same.
        if not (noise := self.noise(metric, values[[0, 0]] if self.setting.budget == 0 else values)):
            return None, None
        below = above = noise.margin()
        if metric.identity:
            return mean - below, mean + above
        if metric.name.startswith(WORST_GROUP):
            of_seeds = noise.seed_margin()
            below, above = np.hypot(
                np.mean(list(map(self._worst_bounds, self.groups)), axis=0) - mean, of_seeds
            )
        return max(0.0, float(mean - below)), min(1.0, float(mean + above))

    def _worst_bounds(self, scores: Values) -> Values:
        """The lowest of many is low by chance, which resampling misses. These hold for all at once."""
        scored = np.flatnonzero(~np.isnan(scores))
        bounds = [wilson_interval(scores[g], self.sample.group_units[g], ALPHA / len(scored)) for g in scored]
        lowest: Values = np.min(bounds, axis=0)
        return lowest

    def summary(self, metric: Metric) -> Record:
        values = np.array(list(self.values[metric.name].values()))
        low, high = self._interval(metric, values)
        worst = values[:, 0].max() if metric.lower_is_better else values[:, 0].min()
        return {
            **self.setting._asdict(),
            "labels": self.labels,
            "metric": metric.name,
            "mean": float(values[:, 0].mean()),
            "low": low,
            "high": high,
            "worst_seed": float(worst),
            "seeds": len(values),
            "n": len(self.sample.weights),
        }

    def group_rows(self) -> list[Record]:
        """The value is None for a group that is too small to score."""
        return [
            {**self.setting._asdict(), "group": name, "value": None if np.isnan(value) else value, "n": rows}
            for name, value, rows in zip(
                self.sample.group_names,
                np.mean(self.groups, axis=0).tolist(),
                self.sample.group_rows.tolist(),
                strict=True,
            )
        ]
