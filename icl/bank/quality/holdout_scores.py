"""Scores a model on a bank's hold-out. Chosen examples would not do: they are no random sample."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from icl.bank.fitting import leftovers_caveat
from icl.bank.store import BankStore
from icl.core.errors import notify
from icl.core.records import Output, Prediction
from icl.learners.abstention import DEFAULT_CONFIDENCE
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.evaluation import item_counts, percentile_interval, predict_test_rows, resampled_scores
from icl.learners.labelled_set import hash_order
from icl.learners.validated import ValidatedPredictor
from icl.metrics.scores import ItemCounts, Values
from icl.metrics.thresholds import PrecisionTarget

PRECISIONS = (0.9, 0.95)
CONFUSIONS_LISTED = 10
#: The learning curve has these shares of the labels, if there are at least so many.
CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
MIN_CURVE_LABELS = 16
#: Scores rise about as the log of the labels, plus so many for what is known without any.
CURVE_OFFSET = 30
MORE_LABELS = 100


class HoldoutScores:
    def __init__(self, store: BankStore, predictor: ValidatedPredictor) -> None:
        self._store, self._predictor, self._task = store, predictor, predictor.task
        answered = zip(store.state.answered_holdout(), predictor.holdout_predictions, strict=True)
        rows = [(example, gold, one) for (example, gold), one in answered if gold is not None]
        self._queries, self._golds, predictions = map(list, zip(*rows, strict=True))
        self._outputs = [prediction.output for prediction in predictions]
        _report_problems(predictions)

    def estimate(self) -> dict[str, Any]:
        return {
            "model": self._predictor.provenance.model,
            **(self._predictor.validation.score or {}),
            "unanswered": len(self._store.state.holdout) - len(self._golds),
            "from_earlier_pool": self._store.has_holdout_of_earlier_pool,
            "caveat": leftovers_caveat(self._store),
        }

    def by_class(self) -> list[dict[str, Any]]:
        """For each class, tag or field that is gold or predicted. The lowest F1 comes first."""
        counts = item_counts(self._task, self._outputs, self._golds)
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
        validation = self._predictor.validation
        if not validation.scorer:
            return []
        rules = {share: validation.rule(PrecisionTarget(share, DEFAULT_CONFIDENCE)) for share in PRECISIONS}
        return [
            {"precision": precision, "share": rule.share_answered, "labels_needed": rule.labels_needed}
            for precision, rule in rules.items()
        ]

    def learning_curve(self) -> tuple[list[dict[str, float]], dict[str, float] | None]:
        """The score with random parts of the labels, and what `MORE_LABELS` would add at that rate."""
        labelled = replace(self._predictor.labelled, checkpoints=CheckpointStore())
        demos = labelled.demonstrations
        learner = self._predictor.learner
        if not (learner and learner.traits(self._task).is_cheap) or len(demos) < MIN_CURVE_LABELS:
            return [], None
        # Not the first that were given, since a file may be sorted by class.
        order, sizes, scores = hash_order(demos), [round(share * len(demos)) for share in CURVE_SHARES], []
        for size in sizes:
            fitted = learner.fit(replace(labelled, demonstrations=[demos[at] for at in order[:size]]))
            scores.append(self._scores([one.output for one in predict_test_rows(fitted, self._queries)]))
        sizes.append(len(demos))
        scores.append(self._scores(self._outputs))
        slopes = np.polyfit(np.log(np.add(sizes, CURVE_OFFSET)), scores, 1)[0]
        step = math.log(1 + MORE_LABELS / (len(demos) + CURVE_OFFSET))
        gain, *resampled = np.clip(slopes * step, 0, 1 - scores[-1]).tolist()
        curve = [
            {"labels": size, "value": float(values[0])} for size, values in zip(sizes, scores, strict=True)
        ]
        low, high = percentile_interval(resampled)
        return curve, {"labels": MORE_LABELS, "value": gain, "low": min(low, gain), "high": max(high, gain)}

    def _scores(self, outputs: Sequence[Output | None]) -> Values:
        return resampled_scores(self._task, outputs, self._golds)


def _report_problems(predictions: Sequence[Prediction]) -> None:
    if failures := Counter(prediction.status for prediction in predictions if prediction.status != "ok"):
        listed = ", ".join(f"{count} {status}" for status, count in failures.items())
        notify(f"Some hold-out rows have no output, and count as wrong: {listed}.")
    if cut := sum(prediction.shortened or prediction.cut_off for prediction in predictions):
        notify(f"{cut} hold-out rows had their query shortened, or their output cut off.")
