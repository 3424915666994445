"""Scores a model's outputs on labelled rows: overall, for each class, and against the commonest answer."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from icl.core.records import Output, output_text
from icl.learners.holdout import Holdout
from icl.metrics.estimates import (
    Estimate,
    Terms,
    are_skewed,
    difference_interval,
    effective_rows,
    macro_f1_estimate,
    share_estimate,
)
from icl.metrics.intervals import ALPHA
from icl.metrics.scores import MACRO_F1, ItemCounts, Sample, Values
from icl.tasks.task import Task

CONFUSIONS_LISTED = 10


class Scoring:
    """A missing output is wrong. `weights` say how much of the whole each row stands for.

    Macro-F1 is over the `classes`, by default the task's. Rows with the same of the `texts` are not
    independent, so an interval counts them as one.
    """

    def __init__(
        self,
        task: Task,
        outputs: Sequence[Output | None],
        golds: Sequence[Output],
        weights: Values | None = None,
        classes: Sequence[str] | None = None,
        texts: Sequence[str] | None = None,
    ) -> None:
        self.task, self.outputs, self.golds = task, outputs, golds
        self.weights = np.ones(len(golds)) if weights is None else weights
        self.classes = list(task.classes if classes is None else classes)
        self._texts = texts or list(map(str, range(len(golds))))
        text_of_row = np.unique(np.array(self._texts, object), return_inverse=True)[1]
        self._rows = effective_rows(np.bincount(text_of_row, self.weights).astype(float))

    @classmethod
    def of_holdout(cls, task: Task, outputs: Sequence[Output | None], holdout: Holdout) -> Self | None:
        """Each batch of the pool counts by its size. None if no row has a label."""
        rows = np.flatnonzero([gold is not None for _, gold in holdout.rows])
        weights = holdout.batches.weights(holdout.row_batches[rows])
        counted: list[int] = rows[weights > 0].tolist()
        golds = [holdout.rows[row][1] for row in counted]
        return cls(task, [outputs[row] for row in counted], golds, weights[weights > 0]) if counted else None

    @cached_property
    def metric(self) -> str:
        """The one to lead with."""
        output_type = self.task.output_type
        if output_type.has_classes and len(self.classes) > 1:
            counts = np.bincount(self._numbers(self.golds), self.weights, len(self.classes))
            if are_skewed(counts / counts.sum() * self._rows):
                return MACRO_F1
        return output_type.main_metric if self._items else output_type.holdout_metric

    @property
    def metrics(self) -> list[str]:
        others = [self.task.output_type.holdout_metric, *[MACRO_F1] * self.task.output_type.has_classes]
        return list(dict.fromkeys([self.metric, *others]))

    def estimate(self, metric: str | None = None) -> dict[str, Any]:
        """With the `majority`'s score: that of always giving the commonest label."""
        metric = metric or self.metric
        weight_of_label: Counter[str] = Counter()
        for gold, weight in zip(self.golds, self.weights.tolist(), strict=True):
            weight_of_label[output_text(gold)] += weight
        commonest = max(self.golds, key=lambda gold: weight_of_label[output_text(gold)])
        majority = self.of_outputs([commonest] * len(self.golds)).score(metric)["value"]
        return {"metric": metric, **self.score(metric), "n": len(self.golds), "majority": majority}

    def of_outputs(self, outputs: Sequence[Output | None]) -> "Scoring":
        return Scoring(self.task, outputs, self.golds, self.weights, self.classes, self._texts)

    def score(self, metric: str) -> Estimate:
        if metric == MACRO_F1 and self.task.output_type.has_classes:
            golds, outputs = self._numbers(self.golds), self._numbers(self.outputs)
            return macro_f1_estimate(golds, outputs, self.weights, len(self.classes), self._rows)
        if not self._items or metric == self.task.output_type.holdout_metric:
            scores = self.task.example_scores(self.outputs, self.golds)
            return share_estimate(float(np.average(scores, weights=self.weights)), self._rows)
        rows = len(self.golds)
        value, *resampled = self._items.micro_f1(
            Sample(self._texts, self.weights.tolist(), [[]] * rows, [], 1)
        ).tolist()
        # Resampling few rows that are all right finds no uncertainty. An interval over the items does.
        by_item = share_estimate(value, max(1, sum(one.support for one in self._items.by_name(self.weights))))
        low, high = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2]).tolist()
        return {"value": value, "low": min(low, by_item["low"]), "high": max(high, by_item["high"])}

    def difference(self, other: "Scoring", metric: str) -> tuple[float, float]:
        """The 95% interval of this score less that of other outputs for the same rows."""
        weights = self.weights * self._rows / self.weights.sum()
        return difference_interval(self._terms(metric), other._terms(metric), weights)

    def _terms(self, metric: str) -> Terms:
        if metric == MACRO_F1 and self.task.output_type.has_classes:
            golds, outputs = (
                np.equal.outer(self._numbers(labels), range(len(self.classes))).astype(float)
                for labels in (self.golds, self.outputs)
            )
            return 2 * golds * outputs, golds + outputs
        if not self._items or metric == self.task.output_type.holdout_metric:
            hits, sizes = (
                np.array(self.task.example_scores(self.outputs, self.golds)),
                np.ones(len(self.golds)),
            )
        else:
            hits, sizes = self._items.f1_terms()
        return hits[:, None], sizes[:, None]

    def by_class(self) -> list[dict[str, Any]]:
        """For each class, tag or field that is gold or predicted. The lowest F1 comes first."""
        counts = self._items
        if self.task.output_type.has_classes:
            counts = ItemCounts(lambda label: [(label, None)], self.outputs, self.golds)
        if not counts:
            return []
        share_of_rows, rows = self._rows / len(self.weights), []
        for one in sorted(counts.by_name(self.weights), key=lambda one: (one.f1, -one.support)):
            row = {
                key: None if isinstance(value, float) and math.isnan(value) else value
                for key, value in one._asdict().items()
            }
            recall = share_estimate(one.recall, one.support * share_of_rows) if one.support else {}
            rows.append(row | {"recall_low": recall.get("low"), "recall_high": recall.get("high")})
        return rows

    def confusions(self) -> list[dict[str, Any]]:
        pairs = zip(self.golds, self.outputs, strict=True) if self.task.output_type.has_classes else ()
        counts = Counter((gold, output) for gold, output in pairs if output not in (gold, None))
        return [
            {"label": gold, "predicted": output, "count": count}
            for (gold, output), count in counts.most_common(CONFUSIONS_LISTED)
        ]

    @cached_property
    def _items(self) -> ItemCounts | None:
        # If nothing applies to any row, there is no F1.
        return self.task.output_type.item_counts(self.outputs, self.golds) if any(self.golds) else None

    def _numbers(self, labels: Sequence[Output | None]) -> list[int]:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return [numbers.get(label or "", -1) for label in labels]
