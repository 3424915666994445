"""The seeds of one configuration, together."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from icl.eval.report.scoring import Metric, Record
from icl.eval.study import Budget
from icl.metrics.intervals import Noise
from icl.metrics.sample import Sample, Values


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

    def summary(self, metric: Metric) -> Record:
        values, units = np.array(list(self.values[metric.name].values())), self.sample.units
        mean, low, high = float(values[:, 0].mean()), None, None
        if (
            noise := Noise.of_fixed(values[0], units)
            if self.setting.budget == 0
            else Noise.measure(values, units)
        ):
            low, high = mean - noise.margin(), mean + noise.margin()
            if not metric.identity:
                # Resamples of rows that are all right, or all wrong, show no noise: the rule of three does.
                least = 3 / units * (high - low < 1e-9)
                low, high = max(0.0, low - least), min(1.0, high + least)
        worst = values[:, 0].max() if metric.lower_is_better else values[:, 0].min()
        return {
            **self.setting._asdict(),
            "labels": self.labels,
            "metric": metric.name,
            "mean": mean,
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
