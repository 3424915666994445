"""Decides which answers to keep, so that the hold-out shows that they reach a precision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from icl.core.errors import IclError
from icl.core.numerics import plain_numbers
from icl.core.records import AbstentionReason, Example, Output, Prediction
from icl.core.serialization import Array
from icl.embedding.graph import Indices, nearest_cosines
from icl.embedding.sample import KnownTexts, text_hashes
from icl.learners.embedding_predictor import EmbeddingPredictor, batches
from icl.learners.holdout import Holdout
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.model import HybridModel
from icl.learners.hybrid.reliability import Reliability
from icl.learners.labelled_set import LabelledSet
from icl.learners.novelty import COVERING_ROWS, Flags, Novelty, Reference
from icl.learners.predictor import Predictor
from icl.metrics.thresholds import PrecisionTarget, learn_threshold, rows_needed

DEFAULT_CONFIDENCE = 0.9
#: A query is out of scope if it fits worse than all but this share of the hold-out does.
OUT_OF_SCOPE_SHARE = 0.1
#: Each `Prediction.reason` in words.
REASONS: dict[AbstentionReason, str] = {
    "unproven": "The hold-out cannot show the precision that is asked for, so no text gets an answer.",
    "unusual": "The text is unlike those that the hold-out measured.",
    "poor_fit": "The text fits none of the classes well.",
    "unsure": "The model is too unsure for the precision that is asked for.",
}


def precision_target(
    precision: object, confidence: object, usual: PrecisionTarget | None = None
) -> PrecisionTarget | None:
    """What is not given is taken from the `usual` target, if there is one."""
    if usual:
        precision = usual.precision if precision is None else precision
        confidence = usual.confidence if confidence is None else confidence
    if precision is None:
        if confidence is not None:
            raise IclError("confidence says how sure a precision or a recall is. Give one of them too.")
        return None
    return PrecisionTarget(
        checked_share("precision", precision),
        checked_share("confidence", DEFAULT_CONFIDENCE if confidence is None else confidence),
    )


def checked_share(name: str, value: object) -> float:
    share = plain_numbers(value)
    if not isinstance(share, float) or not 0 < share <= 0.9999:
        raise IclError(f"{name} is a share above 0 and below 1, such as 0.9. Got {share!r}.")
    return share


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
    #: Whether it is unusual, or unlike the texts of its class. None counts as no row being so.
    is_foreign: Array | None = None

    @classmethod
    def empty(cls, rows: int) -> Self:
        return cls(np.zeros(rows, bool), np.zeros(rows), np.zeros(rows), np.zeros(rows, bool))

    def is_in_scope(self, min_fit: float) -> Flags:
        fits: Flags = self.is_scored & (self.fit >= min_fit)
        return fits if self.is_foreign is None else fits & ~self.is_foreign

    def is_answered(self, rule: Rule) -> Flags:
        if rule.min_reliability is None:
            return np.zeros_like(self.is_scored)
        return self.is_in_scope(rule.min_fit) & (self.reliability >= rule.min_reliability)

    def abstain(self, rule: Rule, predictions: Sequence[Prediction]) -> list[Prediction]:
        """Withholds the outputs that the rule does not answer. The predictions are those of these rows."""
        fits_poorly, answers = self.is_scored & ~self.is_in_scope(rule.min_fit), list(predictions)
        for row in np.flatnonzero(~self.is_answered(rule)):
            if (one := answers[row]).status != "ok":
                continue
            reason: AbstentionReason = (
                "unusual" if one.unusual else "poor_fit" if fits_poorly[row] else "unsure"
            )
            if rule.min_reliability is None:
                reason = "unproven"
            answers[row] = replace(one, output=None, status="abstained", best_guess=one.output, reason=reason)
        return answers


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
    #: With the norms of each class. A foreign text can be usual for the pool, and not for a rare class.
    by_class: Novelty | None = None

    @classmethod
    def of(
        cls, predictor: Predictor, labelled: LabelledSet, novelty: Novelty | None, holdout: Holdout
    ) -> Self:
        vectors = labelled.space.embed([demo.example for demo in labelled.demonstrations])
        uses_embeddings = isinstance(predictor, EmbeddingPredictor)
        model = predictor.model if isinstance(predictor, EmbeddingPredictor) else None
        if labelled.task.output_type.has_classes and not isinstance(model, HybridModel):
            model = Hybrid().fit(labelled).model
        hybrid = model if isinstance(model, HybridModel) else None
        by_class = None
        if novelty and hybrid and hybrid.copies:
            classes = _reference_classes(novelty.reference, hybrid, labelled, holdout)
            by_class = replace(novelty, norms=novelty.reference.norms(classes, len(labelled.task.classes)))
        return cls(labelled.pool.sample.texts, vectors, hybrid, not uses_embeddings, by_class)

    def evidence(
        self, labelled: LabelledSet, queries: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Evidence:
        evidence = Evidence.empty(len(queries))
        is_foreign = np.array([bool(one.unusual) for one in predictions], bool)
        evidence.is_scored[:] = [one.status == "ok" and one.probability is not None for one in predictions]
        for rows in batches(np.flatnonzero(evidence.is_scored).tolist()):
            texts, answers = [queries[row] for row in rows], [predictions[row] for row in rows]
            evidence.fit[rows], evidence.reliability[rows] = self._scores(labelled, texts, answers)
            if self.by_class:
                is_foreign[rows] |= self.by_class.are_unusual(
                    texts, labelled.space, _classes(labelled, answers)
                )
        # A text that a person has labelled needs no measuring.
        return replace(evidence, is_foreign=is_foreign & (evidence.reliability < np.inf))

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
        classes = _classes(labelled, answers)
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


def _classes(labelled: LabelledSet, answers: Sequence[Prediction]) -> Indices:
    numbers = {name: number for number, name in enumerate(labelled.task.classes)}
    return np.array([numbers[str(one.output)] for one in answers], np.intp)


def _reference_classes(
    reference: Reference, hybrid: HybridModel, labelled: LabelledSet, holdout: Holdout
) -> Indices:
    """Those that `hybrid` gives. The reference's texts are in the pool's sample, or else in the hold-out."""
    hashes, classes = hybrid.featurizer.sample.hashes, hybrid.sample_logits.argmax(axis=1)
    if not np.isin(reference.texts.hashes, hashes).all():
        examples = [example for example, _ in holdout.rows]
        hashes, classes = text_hashes(examples), hybrid.logits(examples, labelled.space).argmax(axis=1)
    by_hash = dict(zip(hashes.tolist(), classes, strict=True))
    return np.array([by_hash[key] for key in reference.texts.hashes.tolist()], np.intp)


def are_right(predictions: Sequence[Prediction], golds: Sequence[Output | None]) -> Flags:
    """A hold-out row that was skipped has no gold label.

    It may fit no class, so any answer to it is wrong.
    """
    return np.array(
        [gold is not None and one.output == gold for one, gold in zip(predictions, golds, strict=True)], bool
    )


def learn_rule(
    evidence: Evidence, is_right: Flags, target: PrecisionTarget, row_batches: Indices | None = None
) -> Rule:
    """The labels play no part in the scope, so the tests on the rows within it stay exact."""
    fits = np.sort(evidence.fit[evidence.is_scored])
    left_out = int(OUT_OF_SCOPE_SHARE * len(fits))
    min_fit = float(fits[max(left_out - 1, 0) : left_out + 1].mean()) if len(fits) else 0.0
    in_scope = evidence.is_in_scope(min_fit)
    scores, right = evidence.reliability[in_scope], is_right[in_scope]
    threshold = learn_threshold(scores, right, target)
    if threshold is None:
        needed = rows_needed(scores, right, target)
        kept = np.clip(len(scores) / len(fits) if len(fits) else 1, 0.5, 1 - OUT_OF_SCOPE_SHARE)
        return Rule(min_fit, None, 0.0, None if needed is None else math.ceil((needed - len(scores)) / kept))
    if row_batches is not None and len(set(row_batches)) > 1:
        threshold = _tightened(threshold, scores, right, row_batches[in_scope], target.precision)
    return Rule(
        min_fit, threshold, 0.0 if threshold is None else float((scores >= threshold).sum() / len(is_right))
    )


def _tightened(
    threshold: float, scores: Array, is_right: Flags, row_batches: Indices, precision: float
) -> float | None:
    """The lowest threshold from this one on at which each batch's own rows reach the precision too.

    Otherwise the easy texts of one batch would pay for the errors in another.
    """
    _, numbers, sizes = np.unique(row_batches, return_inverse=True, return_counts=True)
    levels = np.unique(scores[scores >= threshold])
    for level in threshold, *(levels[:-1] + levels[1:]) / 2:
        rows, errors = (np.bincount(numbers, (scores >= level) & kind) for kind in (True, ~is_right))
        # They must reach it even if the next row is wrong. But in a handful of rows, one error says little.
        if (errors <= np.maximum((1 - precision) * (rows + 1) - 1, sizes < COVERING_ROWS)).all():
            return float(level)
    return None


def explain_no_promise(rule: Rule, target: PrecisionTarget, rows: int) -> str:
    start = (
        f"A hold-out of {rows} labels cannot show a precision of {target.precision:.4g} "
        f"with a confidence of {target.confidence:.4g}"
    )
    if (needed := rule.labels_needed) is None:
        return f"{start}: even the surest answers fall short. Label more demonstrations, or ask for less."
    amount = "at least" if rows * (1 - OUT_OF_SCOPE_SHARE) < target.fewest_rows else "about"
    return f"{start}. It needs {more_holdout(amount, needed)} A better model needs fewer."


def more_holdout(amount: str, count: int) -> str:
    return f"{amount} {count} more, which `icl select` draws with `-n {count} --holdout`."
