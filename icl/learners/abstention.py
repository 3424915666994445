"""Wraps a predictor so that it answers only where the hold-out shows that it reaches a precision."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from icl.core.errors import IclError
from icl.core.records import Example, Output, Prediction
from icl.core.values import plain_numbers
from icl.embedding.graph import nearest_cosines
from icl.embedding.sample import PoolSample
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import LeftOut, Predictor, Probabilities
from icl.learners.wrappers import PredictorWrapper
from icl.metrics.thresholds import PrecisionTarget, learn_threshold, rows_needed

DEFAULT_CONFIDENCE = 0.9
#: A query is out of scope if it fits worse than all but this share of the hold-out does.
OUT_OF_SCOPE_SHARE = 0.1


def precision_target(precision: object, confidence: object) -> PrecisionTarget | None:
    if precision is None:
        if confidence is not None:
            raise IclError("confidence says how sure a precision is. Give the precision too.")
        return None
    shares = []
    for name, value in {
        "precision": precision,
        "confidence": DEFAULT_CONFIDENCE if confidence is None else confidence,
    }.items():
        value = plain_numbers(value)
        if not isinstance(value, float) or not 0 < value <= 0.9999:
            raise IclError(f"{name} is a share above 0 and below 1, such as 0.9. Got {value!r}.")
        shares.append(value)
    return PrecisionTarget(*shares)


@dataclass(frozen=True)
class Rule:
    """Which queries to answer, and what the hold-out says about that."""

    min_fit: float
    #: None if the precision cannot be promised, so that nothing is answered.
    min_reliability: float | None
    #: The share of the hold-out that it answers.
    share_answered: float
    #: If nothing is answered: about how many more hold-out labels could change that, or None if none could.
    labels_needed: int | None = None


@dataclass(frozen=True)
class Evidence:
    """For each row: whether it has an output with a probability, and if so its two scores."""

    is_scored: np.typing.NDArray[np.bool_]
    #: The probability times the cosine to the nearest known text. It is low for a text that fits no class.
    fit: Probabilities
    reliability: Probabilities

    def is_answered(self, rule: Rule) -> np.typing.NDArray[np.bool_]:
        if rule.min_reliability is None:
            return np.zeros_like(self.is_scored)
        return self.is_scored & (self.fit >= rule.min_fit) & (self.reliability >= rule.min_reliability)


class AnswerScorer:
    def __init__(self, predictor: Predictor, labelled: LabelledSet) -> None:
        self._predictor, self._space = predictor, labelled.space
        self._labelled_vectors = self._space.embed([demo.example for demo in labelled.demonstrations])
        self._sample: PoolSample | None = None
        # An older bank that was shipped without its pool has only its labelled texts.
        with suppress(IclError):
            self._sample = labelled.pool.sample

    def evidence(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Evidence:
        is_scored = np.array(
            [one.status == "ok" and one.probability is not None for one in predictions], bool
        )
        fit, reliability = np.zeros((2, len(queries)))
        if rows := np.flatnonzero(is_scored).tolist():
            texts, answers = [queries[row] for row in rows], [predictions[row] for row in rows]
            fit[rows] = self._nearest_cosines(texts) * np.array([one.probability for one in answers])
            reliability[rows] = self._predictor.reliability(texts, answers)
        return Evidence(is_scored, fit, reliability)

    def _nearest_cosines(self, texts: Sequence[Example]) -> Probabilities:
        vectors, cosines = self._space.embed(texts), [np.zeros(len(texts), np.float32)]
        if len(self._labelled_vectors):
            cosines.append(nearest_cosines(vectors, self._labelled_vectors))
        if self._sample:
            cosines.append(self._sample.nearest_cosines(vectors, self._sample.rows_of(texts)))
        return np.asarray(np.max(cosines, axis=0), np.float64)


def are_right(
    predictions: Sequence[Prediction], golds: Sequence[Output | None]
) -> np.typing.NDArray[np.bool_]:
    """A hold-out row that was skipped has no gold label.

    It may fit no class, so any answer to it is wrong.
    """
    return np.array(
        [gold is not None and one.output == gold for one, gold in zip(predictions, golds, strict=True)], bool
    )


def learn_rule(evidence: Evidence, is_right: np.typing.NDArray[np.bool_], target: PrecisionTarget) -> Rule:
    """The labels play no part in `min_fit`, so the tests on the rows that pass it stay exact."""
    fits = np.sort(evidence.fit[evidence.is_scored])
    left_out = int(OUT_OF_SCOPE_SHARE * len(fits))
    min_fit = float(fits[max(left_out - 1, 0) : left_out + 1].mean()) if len(fits) else 0.0
    in_scope = evidence.is_scored & (evidence.fit >= min_fit)
    scores, right = evidence.reliability[in_scope], is_right[in_scope]
    threshold = learn_threshold(scores, right, target)
    if threshold is not None:
        return Rule(min_fit, threshold, float((scores >= threshold).sum() / len(is_right)))
    needed = rows_needed(scores, right, target)
    more = None if needed is None else math.ceil((needed - len(scores)) / (1 - OUT_OF_SCOPE_SHARE))
    return Rule(min_fit, None, 0.0, more)


def explain_no_promise(rule: Rule, target: PrecisionTarget, rows: int) -> str:
    start = (
        f"A hold-out of {rows} labels cannot show a precision of {target.precision:.4g} "
        f"with a confidence of {target.confidence:.4g}"
    )
    if (needed := rule.labels_needed) is None:
        return f"{start}: even the surest answers fall short. Label more demonstrations, or ask for less."
    amount = "at least" if rows * (1 - OUT_OF_SCOPE_SHARE) < target.fewest_rows else "about"
    return (
        f"{start}. It needs {amount} {needed} more: `icl select BANK -n {needed} --holdout`. "
        "A better model needs fewer."
    )


class Abstaining(PredictorWrapper):
    def __init__(
        self,
        inner: Predictor,
        labelled: LabelledSet,
        holdout: Sequence[tuple[Example, Output | None]],
        target: PrecisionTarget,
    ) -> None:
        super().__init__(inner, labelled)
        self._scorer = AnswerScorer(inner, labelled)
        texts = [example for example, _ in holdout]
        predictions = inner.predict(texts, leave_out_same=True) if texts else []
        evidence = self._scorer.evidence(texts, predictions)
        if any(one.status == "ok" for one in predictions) and not evidence.is_scored.any():
            raise IclError("precision needs a model that gives probabilities, and this one gives none.")
        self.rule = learn_rule(evidence, are_right(predictions, [gold for _, gold in holdout]), target)

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        predictions = self.inner.answer(queries, left_out)
        is_answered = self._scorer.evidence(queries, predictions).is_answered(self.rule)
        return [
            one
            if answered or one.status != "ok"
            else replace(one, output=None, status="abstained", best_guess=one.output)
            for one, answered in zip(predictions, is_answered, strict=True)
        ]
