"""Sets the probability from which a class is given, so that the hold-out shows that it reaches a recall."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from icl.core.errors import IclError
from icl.core.records import Output, Prediction
from icl.core.serialization import Array
from icl.learners.abstention import DEFAULT_CONFIDENCE, checked_share, more_holdout, precision_target
from icl.metrics.intervals import wilson_interval
from icl.metrics.thresholds import PrecisionTarget, fewest_rows, recall_threshold
from icl.tasks.task import Task

NOT_BOTH = "Ask for a precision or a recall, not both: a row that is abstained would count as missed."


@dataclass(frozen=True)
class RecallTarget:
    """For each class named, with the probability `confidence`, at least that share of its texts get it."""

    recall: dict[str, float]
    confidence: float


Promise = PrecisionTarget | RecallTarget | None


def read_promise(precision: object, recall: object, confidence: object, usual: Promise = None) -> Promise:
    """What is not given is taken from the `usual` promise. One of the other kind replaces that."""
    if precision is not None and recall is not None:
        raise IclError(NOT_BOTH)
    if precision is None and isinstance(usual, RecallTarget):
        recall = usual.recall if recall is None else recall
        confidence = usual.confidence if confidence is None else confidence
    if recall is None:
        return precision_target(precision, confidence, usual if isinstance(usual, PrecisionTarget) else None)
    if not (isinstance(recall, Mapping) and recall):
        raise IclError(f'recall gives a class and its share, such as {{"spam": 0.9}}. Got {recall!r:.60}.')
    return RecallTarget(
        {str(name): checked_share("recall", share) for name, share in recall.items()},
        checked_share("confidence", DEFAULT_CONFIDENCE if confidence is None else confidence),
    )


def with_class_names(target: RecallTarget, task: Task) -> RecallTarget:
    """The target in the task's own spelling of its classes. Raises IclError if the task cannot have it."""
    if not task.output_type.has_labels:
        raise IclError("recall needs a task with classes or tags.")
    recall: dict[str, float] = {}
    for given, share in target.recall.items():
        if not (name := task.output_type.find_class(given)):
            raise IclError(f"recall names {given!r:.60}, which is not among {', '.join(task.classes):.200}.")
        if name in recall:
            raise IclError(f"recall names {name!r} twice.")
        recall[name] = share
    if len(recall) > 1 and not task.multi_label:
        raise IclError("A text gets one class, so recall can name only one. Tags may have one each.")
    return replace(target, recall=recall)


@dataclass(frozen=True)
class Cutoff:
    """A class is given from the probability `threshold` on. The other shares are those of the hold-out."""

    name: str
    recall: float
    confidence: float
    threshold: float
    precision: float
    precision_low: float
    precision_high: float
    #: The model's own. It has no precision if it never gives the class.
    usual_precision: float | None
    usual_recall: float

    def describe(self) -> str:
        usual = "never gives it"
        if self.usual_precision is not None:
            usual = f"has a precision of {self.usual_precision:.0%} at a recall of {self.usual_recall:.0%}"
        return (
            f"For a recall of {self.recall:.4g}, {self.name!r} is given from a probability of "
            f"{self.threshold:.3g}. Its precision on the hold-out is then {self.precision:.0%} "
            f"({self.precision_low:.0%} to {self.precision_high:.0%}). Otherwise the model {usual}."
        )


@dataclass(frozen=True, eq=False)
class ClassScores:
    """Each has a row for each hold-out row, and a column for each class or tag."""

    #: They are -1 where the model gave none, so that such a row is missed at any threshold.
    probabilities: Array
    is_predicted: Array
    is_gold: Array

    @classmethod
    def of(cls, task: Task, predictions: Sequence[Prediction], golds: Sequence[Output | None]) -> Self:
        def membership(outputs: Sequence[Output | None]) -> Array:
            labels = [() if output is None else task.output_type.labels_in(output) for output in outputs]
            return np.array([[name in one for name in task.classes] for one in labels], bool).reshape(shape)

        shape = len(golds), len(task.classes)
        known = [one.status == "ok" and one.probabilities for one in predictions]
        probabilities = [[one.get(name, 0) if one else -1 for name in task.classes] for one in known]
        return cls(
            np.array(probabilities, np.float64).reshape(shape),
            membership([one.output for one in predictions]),
            membership(golds),
        )

    def cutoff(self, task: Task, name: str, target: RecallTarget, row_batches: Array | None = None) -> Cutoff:
        column, recall = list(task.classes).index(name), target.recall[name]
        scores, is_gold = self.probabilities[:, column], self.is_gold[:, column]
        threshold = recall_threshold(scores[is_gold], recall, target.confidence)
        if threshold is None:
            raise IclError(_explain_too_few(name, target, int(is_gold.sum()), len(is_gold)))
        # Otherwise the easy texts of one batch would pay for those that are missed in another.
        by_batch = _by_batch(scores, is_gold, row_batches)
        for own in filter(len, by_batch) if len(by_batch) > 1 else ():
            # They must reach it even if the next row is missed.
            threshold = min(threshold, float(np.sort(own)[max(int((1 - recall) * (len(own) + 1)) - 1, 0)]))
        if threshold < 0:
            raise IclError(
                f"A recall of {recall:.4g} cannot be promised: the model gave no probabilities for "
                f"{(scores[is_gold] < 0).sum()} of the hold-out's {is_gold.sum()} rows of {name!r}."
            )
        given, usual = is_gold[scores >= threshold], is_gold[self.is_predicted[:, column]]
        low, high = wilson_interval(given.mean(), len(given))
        return Cutoff(
            name,
            recall,
            target.confidence,
            threshold,
            precision=float(given.mean()),
            precision_low=float(low),
            precision_high=float(high),
            usual_precision=float(usual.mean()) if len(usual) else None,
            usual_recall=float(usual.sum() / is_gold.sum()),
        )

    def batch_caveat(self, task: Task, name: str, target: RecallTarget, row_batches: Array | None) -> str:
        """Empty unless one of several batches has too few rows of the class to show the recall."""
        is_gold = self.is_gold[:, list(task.classes).index(name)]
        counts = list(map(len, _by_batch(is_gold, is_gold, row_batches)))
        needed = fewest_rows(target.recall[name], target.confidence)
        if len(counts) < 2 or min(counts) >= needed:
            return ""
        return (
            f"One batch of the pool has {min(counts)} hold-out rows of {name!r}, and it takes {needed} to "
            "show this recall. On texts like that batch's it may be lower."
        )


def _by_batch(values: Array, is_gold: Array, row_batches: Array | None) -> list[Array]:
    """For each batch that the hold-out has rows of, the values of those that have the class."""
    if row_batches is None:
        return [values[is_gold]]
    return [values[is_gold & (row_batches == number)] for number in np.unique(row_batches)]


def apply_cutoffs(task: Task, prediction: Prediction, cutoffs: Sequence[Cutoff]) -> Prediction:
    """The probabilities stay. A class that falls short of its threshold yields to the likeliest other one."""
    if prediction.status != "ok" or not prediction.probabilities:
        return prediction
    shares = {name: prediction.probabilities.get(name, 0.0) for name in task.classes}
    is_given = {one.name: shares[one.name] >= one.threshold for one in cutoffs}
    if task.multi_label:
        tags = [tag for tag in shares if is_given.get(tag, tag in (prediction.output or ()))]
        confidence = sum(_log(share if tag in tags else 1 - share) for tag, share in shares.items())
        return replace(prediction, output=tags, confidence=confidence)
    ((name, is_chosen),) = is_given.items()
    if is_chosen == (prediction.output == name):
        return prediction
    output = name if is_chosen else max(shares, key=lambda other: (other != name, shares[other]))
    return replace(prediction, output=output, confidence=_log(shares[output]))


def _log(probability: float) -> float:
    return math.log(max(probability, 1e-9))


def _explain_too_few(name: str, target: RecallTarget, count: int, rows: int) -> str:
    needed = fewest_rows(target.recall[name], target.confidence)
    # A class that the hold-out lacks is no commoner than if it had one row.
    more = math.ceil((needed - count) * max(rows, 1) / max(count, 1))
    return (
        f"A recall of {target.recall[name]:.4g} with a confidence of {target.confidence:.4g} takes {needed} "
        f"hold-out labels of {name!r}, and the hold-out of {rows} has {count}. "
        f"It needs {more_holdout('about' if count else 'at least', more)}"
    )
