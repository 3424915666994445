"""Scores a model on a bank's hold-out, and foresees what more labels would add to that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax

from icl.bank.fitting import holdout_of, leftovers_caveat
from icl.bank.quality.teachers import compare, student_cost
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.errors import notify
from icl.core.records import Demonstration, Example, Output, Prediction
from icl.embedding.pool import sample_by_hash
from icl.learners.abstention import DEFAULT_CONFIDENCE
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.evaluation import predict_test_rows
from icl.learners.holdout import OUTSIDE
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.model import HybridFit
from icl.learners.labelled_set import in_hash_order
from icl.learners.predictor import Predictor
from icl.learners.scoring import Scoring
from icl.learners.validated import ValidatedPredictor
from icl.metrics.estimates import with_prior
from icl.metrics.stopping import MORE_LABELS, expected_gain, teaching_gain
from icl.metrics.thresholds import PrecisionTarget

PRECISIONS = (0.9, 0.95)
#: The learning curve has these shares of the labels, if there are at least so many.
CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
MIN_CURVE_LABELS = 16
#: The answers of two models are compared on so many of the pool's texts.
COMPARED_TEXTS = 1000
#: With fewer rows, the estimate's interval is too wide to decide much.
ENOUGH_HOLDOUT = 100
#: Up to that size, each demonstration counts as this much of a hold-out row. See `accuracy_from_labels`.
DEMONSTRATION_WEIGHT = 0.4
#: The model misses a class if it gets none of so many rows right.
MISSED_ROWS = 3
#: It is no chance that no unlabelled text gets a class, if by its share of the labels so many should.
MIN_EXPECTED = 5
#: Beyond so many labels by a teacher, the fit to half of them is not worth waiting for.
MAX_TAUGHT = 10_000
_TINY = 1e-3


class HoldoutScores:
    """`fit` is `hybrid`'s, with its cross-validation. The hold-out has a labelled row."""

    def __init__(
        self, store: BankStore, pool: StoredPool, predictor: ValidatedPredictor, fit: HybridFit | None
    ) -> None:
        self._pool, self._labelled = pool, replace(predictor.labelled, checkpoints=CheckpointStore())
        self._store, self.predictor, self._fit, self._task = store, predictor, fit, predictor.task
        self._holdout, predictions = holdout_of(store), predictor.holdout_predictions
        self._outputs = [prediction.output for prediction in predictions]
        self.scoring = self._scoring(self._outputs)
        #: The classes or tags that the model has not learnt from their labels, once `learning_curve` has run.
        self.never_given: list[str] = []
        report_problems(
            [one for one, (_, gold) in zip(predictions, self._holdout.rows, strict=True) if gold is not None],
            "hold-out rows",
        )

    def scores(self) -> dict[str, dict[str, Any]]:
        """By metric, the leading one first."""
        scores = {
            metric: self.scoring.estimate(metric) | {"demonstrations": 0} for metric in self.scoring.metrics
        }
        rows, fit = len(self.scoring.golds), self._fit
        # Checks are chosen by a model's labels, so they show nothing fairly.
        are_fair = isinstance(self.predictor.learner, Hybrid) and not self.predictor.labelled.model_labels
        if fit and are_fair and rows < ENOUGH_HOLDOUT and len(self._holdout.batches.shares) == 1:
            plain, prior = (
                scores["accuracy"],
                accuracy_from_labels(fit.validation_logits, fit.classes, fit.unseen_logits),
            )
            combined = with_prior(plain, rows, prior, prior_rows(len(fit.classes), rows))
            if combined is not plain:
                plain |= combined | {"demonstrations": len(fit.classes)}
        return scores

    def context(self) -> dict[str, Any]:
        """What a reader must know beside a score."""
        labelled = sum(gold is not None for _, gold in self._holdout.rows)
        unmeasured = sum(one["share"] for one in self.batches() if not one["n"])
        caveats = [leftovers_caveat(self._store)]
        if unmeasured:
            caveats.append(f"The hold-out has no row of {unmeasured:.0%} of the pool, which was added later.")
        return {
            "model": self.predictor.provenance.model,
            "cost_per_1000": student_cost(self.predictor),
            "unanswered": len(self._store.state.holdout) - labelled,
            "from_earlier_pool": self._store.has_holdout_of_earlier_pool,
            "caveat": " ".join(filter(None, caveats)) or None,
        }

    def batches(self) -> list[dict[str, Any]]:
        """The score on each, if the pool has several or the hold-out has rows outside it."""
        shares, numbers = dict(enumerate(self._holdout.batches.shares.tolist())), self._holdout.row_batches
        shares |= {OUTSIDE: 0.0} if OUTSIDE in numbers else {}
        found = []
        for number, share in shares.items() if len(shares) > 1 else ():
            rows = [
                row
                for row in np.flatnonzero(numbers == number).tolist()
                if self._holdout.rows[row][1] is not None
            ]
            outputs, golds = (
                [self._outputs[row] for row in rows],
                [self._holdout.rows[row][1] for row in rows],
            )
            score = Scoring(self._task, outputs, golds).score(self.scoring.metric) if rows else {}
            found.append(
                {"batch": None if number == OUTSIDE else number + 1, "share": share, "n": len(rows), **score}
            )
        return found

    def answered(self) -> list[dict[str, Any]]:
        """What `precision=` would give, for a model that has probabilities."""
        validation = self.predictor.validation
        if not validation.scorer:
            return []
        rules = {share: validation.rule(PrecisionTarget(share, DEFAULT_CONFIDENCE)) for share in PRECISIONS}
        return [
            {"precision": precision, "share": rule.share_answered, "labels_needed": rule.labels_needed}
            for precision, rule in rules.items()
        ]

    def learning_curve(self) -> tuple[list[dict[str, float]], dict[str, float] | None]:
        """The score with random parts of people's labels, and what `MORE_LABELS` would add."""
        labelled = self._labelled
        demos, learner, metric = labelled.demonstrations, self.predictor.learner, self.scoring.metric
        if not (learner and learner.traits(self._task).is_cheap) or len(demos) < MIN_CURVE_LABELS:
            return [], None
        # Not the first that were given, since a file may be sorted by class.
        demos, curve = in_hash_order(demos), []
        queries = [example for example, _ in self._holdout.rows]
        for size in (round(share * len(demos)) for share in CURVE_SHARES):
            with_part = learner.fit(replace(labelled, demonstrations=demos[:size]))
            outputs = [one.output for one in predict_test_rows(with_part, queries)]
            curve.append({"labels": size, "value": self._scoring(outputs).score(metric)["value"]})
        score = self.scoring.score(metric)
        curve.append({"labels": len(demos), "value": score["value"]})
        texts, now = self._answers_now
        gain = expected_gain(self._change(with_part), len(demos), 1 - score["low"])
        learnt = {demo.example.key for demo in demos}
        unlabelled = [output for text, output in zip(texts, now, strict=True) if text.key not in learnt]
        self.never_given = self._never_given(unlabelled, with_part, demos[size:])
        return curve, {"labels": MORE_LABELS, **gain}

    def beside(self, teacher: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of an entry of `Status.teachers` that take a hold-out."""
        labelled, learner, name = self._labelled, self.predictor.learner, teacher["model"]
        given, gain = {key: one.label for key, one in self._store.state.model_replies(name).items()}, None
        can_gain = teacher["trusted"] and teacher["left"] and teacher["labels"] < MAX_TAUGHT
        if can_gain and isinstance(learner, Hybrid):
            labels = labelled.model_labels[name]
            half = in_hash_order(labels)[: len(labels) // 2]
            with_half = learner.fit(replace(labelled, model_labels={**labelled.model_labels, name: half}))
            gain = teaching_gain(self._change(with_half), len(labels), teacher["left"])
            gain["value"] = min(gain["value"], 1 - self.scoring.score(self.scoring.metric)["low"])
        scores = compare(self._task, self._holdout, self._outputs, given, self.scoring.metric)
        return {"holdout": scores, "expected_gain": gain}

    @cached_property
    def _answers_now(self) -> tuple[list[Example], list[Output | None]]:
        pool = self._pool
        texts = sample_by_hash(pool.imported_examples if pool.has_rows else self._store.state.known())
        texts = texts[:COMPARED_TEXTS]
        return texts, [one.output for one in self.predictor.inner.predict(texts)]

    def _change(self, with_half: Predictor) -> float:
        """How far the answers with half of the labels are from those with all, in the leading metric."""
        texts, now = self._answers_now
        earlier = [one.output for one in with_half.predict(texts)]
        rows = [row for row, output in enumerate(now) if output is not None]
        compared = Scoring(self._task, [earlier[row] for row in rows], [now[row] for row in rows])
        return 1 - compared.score(self.scoring.metric)["value"] if rows else 1

    def _never_given(
        self, unlabelled: Sequence[Output | None], with_half: Predictor, other_half: Sequence[Demonstration]
    ) -> list[str]:
        """A hold-out often has no row of a rare class, so it cannot show that the model misses it."""
        labels_in = self._task.output_type.labels_in
        given = {name for output in unlabelled if output is not None for name in labels_in(output)}
        labelled = self.predictor.demonstrations
        counts = Counter(name for demo in labelled for name in labels_in(demo.output))
        least = max(MISSED_ROWS, MIN_EXPECTED * len(labelled) / max(len(unlabelled), 1))
        names = {name for name, count in counts.items() if count >= least} - given
        # A hunt may have left none to give it to, so the labels must show the failure too.
        demos = [demo for demo in other_half if names.intersection(labels_in(demo.output))]
        if not demos:
            return []
        outputs = [one.output for one in with_half.predict([demo.example for demo in demos])]
        scores = Scoring(self._task, outputs, [demo.output for demo in demos]).by_class()
        return [row["name"] for row in scores if row["name"] in names and not row["recall"]]

    def _scoring(self, outputs: Sequence[Output | None]) -> Scoring:
        scoring = Scoring.of_holdout(self._task, outputs, self._holdout)
        assert scoring
        return scoring


def prior_rows(demonstrations: int, holdout_rows: int) -> float:
    return min(DEMONSTRATION_WEIGHT * demonstrations, max(ENOUGH_HOLDOUT - holdout_rows, 0))


def accuracy_from_labels(validation_logits: Any, classes: Any, pool_logits: Any) -> float:
    """The model's mean confidence over the pool, corrected by how often it is right in cross-validation.

    Picks are harder than the pool, so their own accuracy is too low. But they were picked before their labels
    were known, so they show fairly how often the model is right at a given confidence.
    """
    of_labels, of_pool = (
        logit(np.clip(softmax(logits, axis=1).max(axis=1), _TINY, 1 - _TINY))
        for logits in (validation_logits, pool_logits)
    )
    right = (validation_logits.argmax(axis=1) == classes[: len(of_labels)]).sum()
    # The likeliest shift of the log-odds, with a standard normal prior.
    bound = len(of_labels) + 1
    shift = brentq(lambda shift: right - expit(of_labels + shift).sum() - shift, -bound, bound)
    return float(expit(of_pool + shift).mean())


def report_problems(predictions: Sequence[Prediction], rows: str) -> None:
    if failures := Counter(one.status for one in predictions if one.status not in ("ok", "abstained")):
        listed = ", ".join(f"{count} {status}" for status, count in failures.items())
        notify(f"Some {rows} have no output, and count as wrong: {listed}.")
    if cut := sum(prediction.shortened or prediction.cut_off for prediction in predictions):
        notify(f"{cut} {rows} had their query shortened, or their output cut off.")
