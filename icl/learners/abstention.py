"""Decides which answers to keep, so that the hold-out shows that they reach a precision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from icl.core.errors import IclError
from icl.core.numerics import plain_numbers
from icl.core.records import Example, Output, Prediction
from icl.core.serialization import Array
from icl.embedding.graph import nearest_cosines
from icl.embedding.sample import KnownTexts
from icl.learners.embedding_predictor import EmbeddingPredictor, batches
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.model import HybridModel
from icl.learners.hybrid.reliability import Reliability
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import Predictor
from icl.metrics.thresholds import PrecisionTarget, learn_threshold, rows_needed

DEFAULT_CONFIDENCE = 0.9
#: A query is out of scope if it fits worse than all but this share of the hold-out does.
OUT_OF_SCOPE_SHARE = 0.1


def precision_target(
    precision: object, confidence: object, usual: PrecisionTarget | None = None
) -> PrecisionTarget | None:
    """What is not given is taken from the `usual` target, if there is one."""
    if usual:
        precision = usual.precision if precision is None else precision
        confidence = usual.confidence if confidence is None else confidence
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

    is_scored: Array
    #: It is low for a text that fits no class.
    fit: Array
    reliability: Array

    @classmethod
    def empty(cls, rows: int) -> Self:
        return cls(np.zeros(rows, bool), np.zeros(rows), np.zeros(rows))

    def is_answered(self, rule: Rule) -> np.typing.NDArray[np.bool_]:
        if rule.min_reliability is None:
            return np.zeros_like(self.is_scored)
        return self.is_scored & (self.fit >= rule.min_fit) & (self.reliability >= rule.min_reliability)


@dataclass(frozen=True, eq=False)
class AnswerScorer:
    """A text's fit is its cosine to the nearest known text, times the probability of its likeliest output.

    For classes, `hybrid` gives that probability and a second opinion on any model's answer. Other models are
    often sure of a text that is far from all of their labels.
    """

    sample: KnownTexts
    labelled_vectors: Array
    hybrid: HybridModel | None
    #: False for a model on the same embeddings, whose probability adds nothing to `hybrid`'s.
    counts_own_probability: bool

    @classmethod
    def of(cls, predictor: Predictor, labelled: LabelledSet) -> Self:
        vectors = labelled.space.embed([demo.example for demo in labelled.demonstrations])
        uses_embeddings = isinstance(predictor, EmbeddingPredictor)
        model = predictor.model if isinstance(predictor, EmbeddingPredictor) else None
        if labelled.task.output_type.has_classes and not isinstance(model, HybridModel):
            model = Hybrid().fit(labelled).model
        hybrid = model if isinstance(model, HybridModel) else None
        return cls(labelled.pool.sample.texts, vectors, hybrid, not uses_embeddings)

    def evidence(
        self, labelled: LabelledSet, queries: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Evidence:
        evidence = Evidence.empty(len(queries))
        evidence.is_scored[:] = [one.status == "ok" and one.probability is not None for one in predictions]
        for rows in batches(np.flatnonzero(evidence.is_scored).tolist()):
            texts, answers = [queries[row] for row in rows], [predictions[row] for row in rows]
            evidence.fit[rows], evidence.reliability[rows] = self._scores(labelled, texts, answers)
        return evidence

    def _scores(
        self, labelled: LabelledSet, texts: Sequence[Example], answers: Sequence[Prediction]
    ) -> tuple[Array, Array]:
        vectors, sample_rows = labelled.space.embed(texts), self.sample.rows_of(texts)
        cosines = np.maximum(self.sample.nearest_cosines(vectors, sample_rows), 0)
        if len(self.labelled_vectors):
            cosines = np.maximum(cosines, nearest_cosines(vectors, self.labelled_vectors))
        own = np.array([one.probability for one in answers], np.float64)
        if not (self.hybrid and self.hybrid.copies):
            return cosines * own, own
        cosines = self._with_upper_layer(cosines, texts, labelled)
        numbers = {name: number for number, name in enumerate(labelled.task.classes)}
        classes = np.array([numbers[str(one.output)] for one in answers], np.intp)
        second = self.hybrid.probabilities(texts, labelled.space)
        self.hybrid.copies.apply(texts, second)
        opinions = [second[np.arange(len(texts)), classes], *([own] if self.counts_own_probability else [])]
        reliability = self._reliability.scores(vectors, sample_rows, classes, np.array(opinions))
        # A text that a person has labelled is answered, whatever its neighbours say.
        reliability[(self.hybrid.copies.rows_of(texts) >= 0) & (second.argmax(axis=1) == classes)] = np.inf
        return cosines * second.max(axis=1), reliability

    def _with_upper_layer(self, cosines: Array, texts: Sequence[Example], labelled: LabelledSet) -> Array:
        """`hybrid` leans on that layer, so a text must be like the pool there too."""
        assert self.hybrid
        known = KnownTexts(self.hybrid.support.upper, self.sample.hashes)
        if not known.vectors.size:
            return cosines
        _, upper = self.hybrid.featurizer.layer_scaler(labelled.space.embed_with_layers(texts)[1])
        both: Array = np.sqrt(cosines * np.maximum(known.nearest_cosines(upper, known.rows_of(texts)), 0))
        return both

    @cached_property
    def _reliability(self) -> Reliability:
        assert self.hybrid
        return Reliability(self.hybrid)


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
