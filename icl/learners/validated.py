"""A predictor as users get it: with its hold-out, its cost limit, and any precision that it promises."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from icl.core.errors import IclError, notify
from icl.core.records import Example, Prediction
from icl.core.registry import name_of
from icl.core.serialization import Array
from icl.core.spending import CostTracker, billed_to
from icl.embedding.sample import KnownTexts
from icl.learners.abstention import AnswerScorer, Evidence, Rule, are_right, explain_no_promise, learn_rule
from icl.learners.billing import require_cap_holds
from icl.learners.evaluation import estimate_score, predict_test_rows
from icl.learners.holdout import Holdout
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import Learner
from icl.learners.model_loading import ModelSource, default_model, load_learner
from icl.learners.predictor import LeftOut, Predictor, PredictorState, PredictorWrapper
from icl.learners.query_checks import QueryMonitor
from icl.metrics.thresholds import PrecisionTarget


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

    def rule(self, target: PrecisionTarget) -> Rule:
        return learn_rule(self.evidence, self.is_right, target)


@dataclass(frozen=True, eq=False)
class Provenance:
    """What a predictor was fitted to."""

    model: str
    labels: int
    gives_probabilities: bool = True
    #: The pool's sample, against which queries are checked for drift.
    sample: KnownTexts | None = None
    #: The columns of a table of queries that its predictions repeat.
    id_column: str | None = None
    kept_columns: Sequence[str] = ()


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
        self._monitor = QueryMonitor(labelled.pool, provenance.sample) if watches_queries else None

    def __repr__(self) -> str:
        return f"<{self.provenance.model} for {self.task.name!r}, fitted to {self.provenance.labels} labels>"

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        with billed_to(self.cost_tracker):
            predictions = self.inner.answer(queries, left_out)
            if self._rule and len(predictions) == len(queries):
                predictions = self._abstain(self._rule, queries, predictions)
            if self._monitor:
                self._monitor(queries)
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
        if target == self.target:
            return self
        rule = self._learn_rule(target) if target else None
        other = copy.copy(self)
        other.target, other._rule = target, rule
        return other

    def with_recall(self, recall: Mapping[str, float] | None, confidence: float | None) -> Self:
        """The same model, with each class's threshold set so that the hold-out shows that recall."""
        if recall is None:
            return self
        raise IclError("This model cannot promise a recall.")

    @property
    def holdout_keys(self) -> set[str]:
        """The `Example.key` of each labelled hold-out row. A saved model knows none."""
        rows = self._holdout.rows if isinstance(self._holdout, Holdout) else ()
        return {example.key for example, gold in rows if gold is not None}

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
        scorer = AnswerScorer.of(self.inner, self.labelled) if has_probability else None
        return Validation(
            estimate_score(self.task, [one.output for one in predictions], self._holdout),
            list(self._holdout.caveats),
            are_right(predictions, golds),
            scorer.evidence(self.labelled, examples, predictions) if scorer else Evidence.empty(len(golds)),
            scorer,
        )

    def _learn_rule(self, target: PrecisionTarget) -> Rule:
        if not self.provenance.gives_probabilities or (self.validation.score and not self.validation.scorer):
            raise IclError(
                "precision needs a model that gives probabilities, and for this task this one gives none."
            )
        rule = self.validation.rule(target)
        if rule.min_reliability is None:
            reason = explain_no_promise(rule, target, len(self.validation.is_right))
            notify(f"Nothing is promised, so every row is abstained. {reason}")
        else:
            for caveat in self.validation.caveats:
                notify(caveat)
        return rule

    def _abstain(
        self, rule: Rule, queries: Sequence[Example], predictions: list[Prediction]
    ) -> list[Prediction]:
        scorer = self.validation.scorer
        evidence = (
            scorer.evidence(self.labelled, queries, predictions) if scorer else Evidence.empty(len(queries))
        )
        return [
            one
            if is_answered or one.status != "ok"
            else replace(one, output=None, status="abstained", best_guess=one.output)
            for one, is_answered in zip(predictions, evidence.is_answered(rule), strict=True)
        ]


def validated(predictor: Predictor) -> ValidatedPredictor:
    """One that comes straight from a learner's `fit` has no hold-out."""
    if isinstance(predictor, ValidatedPredictor):
        return predictor
    provenance = Provenance(type(predictor).__name__, len(predictor.demonstrations))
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
    # A set of tags has a probability, though a selection method cannot use those of the single tags.
    gives_probabilities = ("confidence" if task.multi_label else "probabilities") in learner.traits(
        task
    ).gives
    provenance = Provenance(name_of(model), len(inner.demonstrations), gives_probabilities, **origin)
    predictor = ValidatedPredictor(
        inner, labelled, provenance, holdout or Holdout(), cost_tracker, watches_queries=holdout is not None
    )
    predictor.learner = learner
    return predictor
