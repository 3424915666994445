"""Scores a model on a bank's hold-out. Chosen examples would not do: they are no random sample."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from icl.bank.store import BankStore
from icl.core.errors import notify
from icl.core.records import Output, Prediction
from icl.learners.abstention import DEFAULT_CONFIDENCE, AnswerScorer, are_right, learn_rule
from icl.learners.evaluation import predict_test_rows
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import Learner
from icl.learners.left_out import hash_order
from icl.metrics.intervals import ALPHA, wilson_interval
from icl.metrics.items import ItemCounts
from icl.metrics.sample import Sample, Values
from icl.metrics.thresholds import PrecisionTarget

PRECISIONS = (0.9, 0.95)
CONFUSIONS_LISTED = 10
#: The learning curve has these shares of the labels, if there are at least so many.
CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
MIN_CURVE_LABELS = 16
#: Scores rise about as the log of the labels, plus so many for what is known without any.
CURVE_OFFSET = 30
MORE_LABELS = 100
#: Leaving a share of the pool out of the hold-out's draw can shift a score by that share at most.
NOTABLE_PICKED_SHARE = 0.05


def leftovers_caveat(store: BankStore) -> str | None:
    if (share := store.share_picked_before_holdout) < NOTABLE_PICKED_SHARE:
        return None
    return (
        f"{share:.0%} of the pool had been picked before the hold-out was drawn. "
        "Picks are often the hard texts, so the model may do worse on new ones than the hold-out suggests."
    )


class HoldoutScores:
    def __init__(self, store: BankStore, labelled: LabelledSet, learner: Learner) -> None:
        self._store, self._labelled, self._learner, self._task = store, labelled, learner, labelled.task
        holdout = store.state.labelled(holdout=True)
        self._queries, self._golds = [row.example for row in holdout], [row.output for row in holdout]
        ids = list(map(str, range(len(holdout))))
        self._resamples = Sample(ids, [1] * len(ids), [[]] * len(ids), [], 1)
        learner.check(self._task)
        self._predictor = learner.fit(labelled)
        self._predictions = predict_test_rows(self._predictor, self._queries)
        self._outputs = [prediction.output for prediction in self._predictions]
        _report_problems(self._predictions)

    def estimate(self, model: str | None) -> dict[str, Any]:
        value, *resampled = self._scores(self._outputs).tolist()
        metric, bounds = self._task.output_type.holdout_metric, [*wilson_interval(value, len(self._golds))]
        if counts := self._item_counts(self._outputs):
            # Resampling few rows that are all right finds no doubt. Wilson's interval over the items does.
            item_count = max(1, sum(score.support for score in counts.by_name(np.ones(len(self._golds)))))
            metric, bounds = (
                self._task.output_type.main_metric,
                [*_interval(resampled), *wilson_interval(value, item_count)],
            )
        return {
            "model": model,
            "metric": metric,
            "value": value,
            "low": min(bounds),
            "high": max(bounds),
            "n": len(self._golds),
            "unanswered": len(self._store.state.holdout) - len(self._golds),
            "from_earlier_pool": self._store.has_holdout_of_earlier_pool,
            "caveat": leftovers_caveat(self._store),
        }

    def by_class(self) -> list[dict[str, Any]]:
        """For each class, tag or field that is gold or predicted. The lowest F1 comes first."""
        counts = self._item_counts(self._outputs)
        if self._task.output_type.has_classes:
            counts = ItemCounts(lambda label: [(label, None)], self._outputs, self._golds)
        scores = (
            sorted(counts.by_name(np.ones(len(self._golds))), key=lambda one: (one.f1, -one.support))
            if counts
            else []
        )
        return [
            {
                key: None if isinstance(value, float) and math.isnan(value) else value
                for key, value in one._asdict().items()
            }
            for one in scores
        ]

    def confusions(self) -> list[dict[str, Any]]:
        pairs = zip(self._golds, self._outputs, strict=True) if self._task.output_type.has_classes else ()
        counts = Counter((gold, output) for gold, output in pairs if output not in (gold, None))
        return [
            {"label": gold, "predicted": output, "count": count}
            for (gold, output), count in counts.most_common(CONFUSIONS_LISTED)
        ]

    def answered(self) -> list[dict[str, Any]]:
        """What `precision=` would give, for a model that has probabilities."""
        if all(prediction.probability is None for prediction in self._predictions):
            return []
        skipped = [example for example, gold in self._store.state.answered_holdout() if gold is None]
        predictions = [*self._predictions, *predict_test_rows(self._predictor, skipped)]
        evidence = AnswerScorer(self._predictor, self._labelled).evidence(
            [*self._queries, *skipped], predictions
        )
        is_right = are_right(predictions, [*self._golds, *[None] * len(skipped)])
        rules = {
            precision: learn_rule(evidence, is_right, PrecisionTarget(precision, DEFAULT_CONFIDENCE))
            for precision in PRECISIONS
        }
        return [
            {"precision": precision, "share": rule.share_answered, "labels_needed": rule.labels_needed}
            for precision, rule in rules.items()
        ]

    def learning_curve(self) -> tuple[list[dict[str, float]], dict[str, float] | None]:
        """The score with random parts of the labels, and what `MORE_LABELS` would add at that rate."""
        demos = self._labelled.demonstrations
        if len(demos) < MIN_CURVE_LABELS:
            return [], None
        # Not the first that were given, since a file may be sorted by class.
        order, sizes, scores = hash_order(demos), [round(share * len(demos)) for share in CURVE_SHARES], []
        for size in sizes:
            fitted = self._learner.fit(
                replace(self._labelled, demonstrations=[demos[at] for at in order[:size]])
            )
            scores.append(self._scores([one.output for one in predict_test_rows(fitted, self._queries)]))
        sizes.append(len(demos))
        scores.append(self._scores(self._outputs))
        slopes = np.polyfit(np.log(np.add(sizes, CURVE_OFFSET)), scores, 1)[0]
        step = math.log(1 + MORE_LABELS / (len(demos) + CURVE_OFFSET))
        gain, *resampled = np.clip(slopes * step, 0, 1 - scores[-1]).tolist()
        curve = [
            {"labels": size, "value": float(values[0])} for size, values in zip(sizes, scores, strict=True)
        ]
        low, high = _interval(resampled)
        return curve, {"labels": MORE_LABELS, "value": gain, "low": min(low, gain), "high": max(high, gain)}

    def _item_counts(self, outputs: Sequence[Output | None]) -> ItemCounts | None:
        # If nothing applies to any row, there is no F1.
        return self._task.output_type.item_counts(outputs, self._golds) if any(self._golds) else None

    def _scores(self, outputs: Sequence[Output | None]) -> Values:
        """The score on the hold-out, and then on each of its resamples."""
        if counts := self._item_counts(outputs):
            return counts.micro_f1(self._resamples)
        by_row = np.array(self._task.example_scores(outputs, self._golds))
        return self._resamples.totals(by_row) / self._resamples.totals(np.ones(len(by_row)))


def _interval(resampled: Sequence[float]) -> list[float]:
    return list(map(float, np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2])))


def _report_problems(predictions: Sequence[Prediction]) -> None:
    if failures := Counter(prediction.status for prediction in predictions if prediction.status != "ok"):
        listed = ", ".join(f"{count} {status}" for status, count in failures.items())
        notify(f"Some hold-out rows have no output, and count as wrong: {listed}.")
    if cut := sum(prediction.shortened or prediction.cut_off for prediction in predictions):
        notify(f"{cut} hold-out rows had their query shortened, or their output cut off.")
