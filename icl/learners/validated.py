"""A predictor as users get it: with its hold-out, its cost limit, and any promise."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

from icl.core.errors import IclError, notify
from icl.core.records import Example, Output, Prediction
from icl.core.registry import name_of
from icl.core.serialization import Array
from icl.core.spending import CostTracker, billed_to
from icl.embedding.given_vectors import MissingVectorError
from icl.embedding.sample import KnownTexts
from icl.learners.abstention import AnswerScorer, Evidence, Rule, are_right, explain_no_promise, learn_rule
from icl.learners.billing import require_cap_holds
from icl.learners.embedding_predictor import batches
from icl.learners.evaluation import estimate_score, predict_test_rows
from icl.learners.holdout import Holdout
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import Learner
from icl.learners.model_loading import ModelSource, default_model, load_learner
from icl.learners.novelty import Novelty, covered_batches
from icl.learners.predictor import LeftOut, Predictor, PredictorState, PredictorWrapper
from icl.learners.query_checks import QueryMonitor
from icl.learners.recall import (
    NOT_BOTH,
    ClassScores,
    Cutoff,
    Promise,
    RecallTarget,
    apply_cutoffs,
    with_class_names,
)
from icl.metrics.thresholds import PrecisionTarget

_NO_PROBABILITIES = "{} needs a model that gives probabilities, and for this task this one gives none."


@dataclass(frozen=True, eq=False)
class Validation:
    """What a hold-out showed of a predictor. It has none of the hold-out's texts."""

    #: The `metric`, its `value`, its 95% interval from `low` to `high`, and the number `n` of rows.
    score: dict[str, Any] | None
    caveats: list[str]
    is_right: Array
    evidence: Evidence
    #: None if no row has a probability.
    scorer: AnswerScorer | None
    novelty: Novelty | None = None
    #: The batch of the pool that each row is from.
    row_batches: Array | None = None
    #: None for a task without classes or tags.
    class_scores: ClassScores | None = None

    def rule(self, target: PrecisionTarget) -> Rule:
        return learn_rule(self.evidence, self.is_right, target, self.row_batches)


@dataclass(frozen=True, eq=False)
class Provenance:
    """What a predictor was fitted to."""

    model: str
    labels: int
    gives_probabilities: bool = True
    #: The pool's sample, if it is at hand without embedding anything.
    sample: KnownTexts | None = None
    #: The columns of a table of queries that its predictions repeat.
    id_column: str | None = None
    kept_columns: Sequence[str] = ()
    #: How many labels it has learnt from each model, besides people's.
    model_labels: Mapping[str, int] = field(default_factory=dict)


class ValidatedPredictor(PredictorWrapper):
    """It measures the `holdout` when that is first needed. A saved model has only the result."""

    #: What fitted it. A saved model has none.
    learner: Learner | None = None

    def __init__(
        self,
        inner: Predictor,
        labelled: LabelledSet,
        provenance: Provenance,
        holdout: Holdout | Validation,
        cost_tracker: CostTracker,
        *,
        watches_queries: bool = False,
    ) -> None:
        super().__init__(inner, labelled)
        self.provenance, self._holdout, self.cost_tracker = provenance, holdout, cost_tracker
        self.target: PrecisionTarget | None = None
        self._rule: Rule | None = None
        self.recall: RecallTarget | None = None
        self.cutoffs: list[Cutoff] = []
        self._monitor = QueryMonitor(labelled.pool.embedder) if watches_queries else None

    def __repr__(self) -> str:
        origin = self.provenance
        by_models = "".join(f" and {count} by {name}" for name, count in origin.model_labels.items())
        return f"<{origin.model} for {self.task.name!r}, fitted to {origin.labels} labels{by_models}>"

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        rows, predictions = list(range(len(queries))), []
        # Batch by batch, no query is embedded twice. But leaving labels out costs more fits for each batch.
        in_batches = self.novelty and all(position is None for position in left_out)
        with billed_to(self.cost_tracker):
            for part in batches(rows) if in_batches else [rows]:
                predictions += self._answer_batch(
                    [queries[row] for row in part], [left_out[row] for row in part]
                )
            if self._monitor:
                self._monitor(queries, predictions)
        return predictions

    def find_demonstrations(self, queries: Sequence[Example]) -> LeftOut:
        if isinstance(self._holdout, Validation):
            raise IclError(
                "A saved model cannot leave a label out, since that takes another fit. Use its bank."
            )
        return super().find_demonstrations(queries)

    def serialize(self, folder: Path) -> PredictorState:
        with billed_to(self.cost_tracker):
            return self.inner.serialize(folder)

    def with_precision(self, target: PrecisionTarget | None) -> Self:
        """The same model, which answers only where the hold-out shows that it reaches the target."""
        if target and self.recall:
            raise IclError(NOT_BOTH)
        return self if target == self.target else self.with_promise(target)

    def with_promise(self, promise: Promise) -> Self:
        """The same model with this promise, in place of any other."""
        if promise == self.promise:
            return self
        target = promise if isinstance(promise, PrecisionTarget) else None
        recall = with_class_names(promise, self.task) if isinstance(promise, RecallTarget) else None
        rule = self._learn_rule(target) if target else None
        cutoffs = self._learn_cutoffs(recall) if recall else []
        # Copied last, so that the copy shares what has been measured.
        other = copy.copy(self)
        other.target, other._rule, other.recall, other.cutoffs = target, rule, recall, cutoffs
        return other

    @property
    def promise(self) -> Promise:
        return self.target or self.recall

    @property
    def holdout_labels(self) -> dict[str, Output]:
        """The label of each hold-out row that has one, by its `Example.key`. A saved model knows none."""
        rows = self._holdout.rows if isinstance(self._holdout, Holdout) else ()
        return {example.key: gold for example, gold in rows if gold is not None}

    @property
    def novelty(self) -> Novelty | None:
        """What tells unusual queries. Unless a precision needs it, no pool is embedded for it."""
        if isinstance(self._holdout, Validation):
            return self._holdout.novelty
        return self._fitted_novelty if self.provenance.sample or self._rule else None

    @cached_property
    def holdout_predictions(self) -> list[Prediction]:
        assert isinstance(self._holdout, Holdout)
        with billed_to(self.cost_tracker):
            return predict_test_rows(self.inner, [example for example, _ in self._holdout.rows])

    @cached_property
    def validation(self) -> Validation:
        if isinstance(self._holdout, Validation):
            return self._holdout
        examples, golds = [row[0] for row in self._holdout.rows], [row[1] for row in self._holdout.rows]
        predictions = self.holdout_predictions
        has_probability = any(one.probability is not None for one in predictions)
        novelty = self._fitted_novelty if has_probability else self.novelty
        scorer = (
            AnswerScorer.of(self.inner, self.labelled, novelty, self._holdout) if has_probability else None
        )
        flagged = self._flagged(novelty, examples, predictions) if scorer else predictions
        return Validation(
            estimate_score(self.task, [one.output for one in predictions], self._holdout),
            [*self._holdout.caveats, *_uncovered_caveat(self._holdout)],
            are_right(predictions, golds),
            self._evidence(scorer, examples, flagged),
            scorer,
            novelty,
            self._holdout.row_batches,
            ClassScores.of(self.task, predictions, golds) if self.task.output_type.has_labels else None,
        )

    def _learn_rule(self, target: PrecisionTarget) -> Rule:
        if not self.provenance.gives_probabilities or (self.validation.score and not self.validation.scorer):
            raise IclError(_NO_PROBABILITIES.format("precision"))
        rule = self.validation.rule(target)
        if rule.min_reliability is None:
            reason = explain_no_promise(rule, target, len(self.validation.is_right))
            notify(f"Nothing is promised, so every row is abstained. {reason}")
        else:
            for caveat in self.validation.caveats:
                notify(caveat)
        return rule

    def _learn_cutoffs(self, target: RecallTarget) -> list[Cutoff]:
        if not self.provenance.gives_probabilities:
            raise IclError(_NO_PROBABILITIES.format("recall"))
        if not (scores := self.validation.class_scores):
            raise IclError("This model was saved without what a recall needs. Export it again.")
        row_batches = self.validation.row_batches
        cutoffs = [scores.cutoff(self.task, name, target, row_batches) for name in target.recall]
        caveats = filter(
            None, (scores.batch_caveat(self.task, name, target, row_batches) for name in target.recall)
        )
        for notice in *map(Cutoff.describe, cutoffs), *caveats, *self.validation.caveats:
            notify(notice)
        return cutoffs

    @cached_property
    def _fitted_novelty(self) -> Novelty | None:
        assert isinstance(self._holdout, Holdout)
        with billed_to(self.cost_tracker):
            return Novelty.of(self.labelled, self._holdout)

    def _answer_batch(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        predictions = self.inner.answer(queries, left_out)
        if len(predictions) != len(queries):
            raise IclError(f"The learner gave {len(predictions)} predictions for {len(queries)} queries.")
        predictions = self._flagged(self.novelty, queries, predictions)
        if self._rule:
            evidence = self._evidence(self.validation.scorer, queries, predictions)
            return evidence.abstain(self._rule, predictions)
        return (
            [apply_cutoffs(self.task, one, self.cutoffs) for one in predictions]
            if self.cutoffs
            else predictions
        )

    def _flagged(
        self, novelty: Novelty | None, queries: Sequence[Example], predictions: list[Prediction]
    ) -> list[Prediction]:
        # A model that needs no vectors may be asked about a text that the user's own vectors lack.
        with suppress(MissingVectorError):
            if novelty:
                parts = batches(list(range(len(queries))))
                flags = (novelty.are_unusual([queries[row] for row in rows], self.space) for rows in parts)
                pairs = zip(predictions, chain.from_iterable(flags), strict=True)
                return [replace(one, unusual=bool(flag)) for one, flag in pairs]
        return predictions

    def _evidence(
        self, scorer: AnswerScorer | None, queries: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Evidence:
        return (
            scorer.evidence(self.labelled, queries, predictions) if scorer else Evidence.empty(len(queries))
        )


def _uncovered_caveat(holdout: Holdout) -> list[str]:
    """`unusual` misses later texts that look like the earlier ones, and yet may be harder."""
    shares = holdout.batches.shares
    uncovered = 1 - shares[covered_batches(holdout)].sum() if holdout.rows and len(shares) > 1 else 0
    if uncovered < 0.01:
        return []
    return [
        f"The hold-out has too few rows of {uncovered:.0%} of the pool, so what it shows may not hold for "
        "those texts. `icl select` with `--holdout` draws them first."
    ]


def _provenance(model: str, predictor: Predictor, **others: Any) -> Provenance:
    counts = {name: len(predictor.labelled.model_labels[name]) for name in predictor.teachers}
    return Provenance(model, len(predictor.demonstrations), model_labels=counts, **others)


def validated(predictor: Predictor) -> ValidatedPredictor:
    """One that comes straight from a learner's `fit` has no hold-out."""
    if isinstance(predictor, ValidatedPredictor):
        return predictor
    provenance = _provenance(type(predictor).__name__, predictor)
    return ValidatedPredictor(predictor, predictor.labelled, provenance, Holdout(), CostTracker())


def fit_predictor(
    model: ModelSource | None,
    settings: Mapping[str, Any],
    labelled: LabelledSet,
    cost_tracker: CostTracker | None = None,
    holdout: Holdout | None = None,
    **origin: Any,
) -> ValidatedPredictor:
    """The one way from a spec to a predictor. A bank gives its `holdout`, and its fields of `Provenance`."""
    task, cost_tracker = labelled.task, cost_tracker or CostTracker()
    model = default_model(task) if model is None else model
    with billed_to(cost_tracker):
        learner = load_learner(model, **settings)
        learner.check(task)
        require_cap_holds(learner)
        inner = learner.fit(labelled)
    if not isinstance(inner, Predictor):
        raise IclError(f"{name_of(model)}'s fit must return an icl.Predictor. Got {type(inner).__name__}.")
    gives_probabilities = learner.traits(task).gives_probabilities(task)
    provenance = _provenance(name_of(model), inner, gives_probabilities=gives_probabilities, **origin)
    predictor = ValidatedPredictor(
        inner, labelled, provenance, holdout or Holdout(), cost_tracker, watches_queries=holdout is not None
    )
    predictor.learner = learner
    return predictor
