"""The stages that work on one seed's pool: embed, select, fit and predict."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

from icl.core.errors import IclError, TransportError
from icl.core.records import Prediction
from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.eval.diagnostics import Diagnostics
from icl.eval.plan import Cell, Rounds, Selection
from icl.eval.stages.sample import Dataset, Rows, TestSet
from icl.eval.stages.teachers import Taught, Teaching
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.evaluation import predict_test_rows
from icl.learners.holdout import Holdout
from icl.learners.labelled_set import LabelledSet, ModelLabel
from icl.learners.learner import Learner
from icl.learners.validated import ValidatedPredictor, fit_predictor
from icl.selection.loop import initial_state, selection_rounds
from icl.selection.teaching import rows_to_teach


@dataclass(frozen=True)
class Picked:
    """The picks of the selection with this `key`, so far."""

    key: str
    rounds: Rounds
    finished: bool
    #: The seconds that each round took. None for a round that an earlier run had stored.
    seconds: Sequence[float | None]
    #: For each pass of the method's model over the pool: how many labels it had, and how many rows it read.
    passes: Sequence[tuple[int, int]]

    @property
    def count(self) -> int:
        return sum(map(len, self.rounds))


@dataclass(frozen=True)
class Evaluated:
    """The predictions of the cell with this `key`. `summary` is the first line of its file."""

    key: str
    summary: dict[str, Any]
    predictions: list[Prediction]


class Trial:
    """One seed's pool, which its selections and cells share. Its vectors are computed when first needed."""

    def __init__(self, dataset: Dataset, seed: int, embedder: Embedder) -> None:
        self.dataset = dataset
        #: With their gold labels, which are revealed only as the rows are picked.
        self.rows = dataset.pools[seed]
        self.holdout = Holdout([(row.example, row.output) for row in dataset.holdouts[seed]])
        self._pool = TextPool([row.example for row in self.rows], embedder)
        #: All that a selector or a learner starts with.
        self.unlabelled = LabelledSet(dataset.task, self._pool, (), seed)
        self._diagnostics = Diagnostics(dataset.task, self._pool, self.rows)

    def teach(self, teaching: Teaching) -> Taught:
        return teaching.run(self.rows, self.unlabelled, lambda: self.teaching_order)

    @cached_property
    def teaching_order(self) -> list[int]:
        return rows_to_teach(self.unlabelled, len(self.rows))

    def select(
        self,
        selection: Selection,
        stored_rounds: Rounds,
        stand_in: Learner | None = None,
        taught: Taught | None = None,
    ) -> Iterator[Picked]:
        """Yields the picks after each round. A dry run passes a `stand_in` for the method's model."""
        # It grows with each round, and tells the checkpoint store which earlier models a new one builds on.
        round_ends: list[int] = []
        checkpoints = CheckpointStore(selecting=True, round_ends=round_ends)
        learner = stand_in or (selection.model.learner if selection.model else None)
        final_count = min(selection.size, self._pool.distinct_rows)
        template = replace(self._with(taught), task=selection.wording.task, checkpoints=checkpoints)
        state = initial_state(template, selection.selector, learner)
        # All methods share the vectors, so embedding must not count in the time of the first.
        _ = self._pool.vectors
        gold_labels = [row.output for row in self.rows]
        rounds: Rounds = []
        seconds: list[float | None] = []
        start = time.perf_counter()
        for rows in selection_rounds(
            selection.selector, state, selection.size, gold_labels=gold_labels, stored_rounds=stored_rounds
        ):
            seconds = [*seconds, None if len(rounds) < len(stored_rounds) else time.perf_counter() - start]
            rounds = [*rounds, rows]
            round_ends.append(sum(map(len, rounds)))
            passes = list(state.acquisition_model.passes) if state.acquisition_model else []
            yield Picked(selection.key, rounds, round_ends[-1] == final_count, seconds, passes)
            start = time.perf_counter()

    def fit(self, cell: Cell, rounds: Rounds, taught: Taught | None = None) -> ValidatedPredictor:
        """`rounds` are those of the cell's selection, which may have picked more than the cell's budget."""
        # A model that selected was trained after each round, and the one that is scored is among those.
        round_ends = list(accumulate(map(len, rounds))) if cell.model_selected else []
        labelled = replace(
            self._with(taught),
            task=cell.wording.task,
            demonstrations=self.rows if cell.budget == "all" else self._picked_rows(rounds, cell.budget),
            checkpoints=CheckpointStore(round_ends=round_ends),
            retriever=cell.retrieval.retriever if cell.retrieval else None,
        )
        fitted = fit_predictor(cell.model.learner, {}, labelled)
        # Given the hold-out, `fit_predictor` would add a bank's advice about the queries.
        return ValidatedPredictor(
            fitted.inner, labelled, fitted.provenance, self.holdout, fitted.cost_tracker
        )

    def evaluate(self, cell: Cell, rounds: Rounds, taught: Taught | None = None) -> Evaluated:
        """Fits the cell's model, predicts its test rows, and measures what that took."""
        test = self.dataset.tests[cell.test_set].scored_by(cell.seed)
        start = time.perf_counter()
        predictor = self.fit(cell, rounds, taught)
        predictions = _predict(predictor, cell, test)
        held_out = [example for example, _ in self.holdout.rows] if cell.target else []
        checked = list(predictor.holdout_predictions) if held_out else []
        seconds = time.perf_counter() - start
        pool_texts = {row.example.key for row in self.rows} if cell.budget else set()
        summary: dict[str, Any] = {
            "seconds": round(seconds, 2),
            "labels": len(predictor.demonstrations),
            "pool": self._pool.distinct_rows,
            "test_rows_in_pool": sum(query.key in pool_texts for query in test.queries),
        }
        if taught:
            summary |= {"teacher_labels": len(taught.labels), "teacher_cost": taught.cost}
        if usage := predictor.measure_usage([*test.queries, *held_out], [*predictions, *checked]):
            summary |= usage.totals()
            if (
                usage.requests
                and (fitting := predictor.measure_usage(held_out, checked))
                and fitting.requests
            ):
                summary["fitting_usage"] = fitting.totals()
        if failed := [prediction for prediction in predictions if prediction.error]:
            if len(failed) == len(predictions):
                raise TransportError(f"The server failed on every row. {failed[0].error}")
            summary["failed_rows"] = len(failed)
        if cell.selection and cell.with_diagnostics:
            picks = _first_picks(rounds, int(cell.budget))
            summary |= self._diagnostics.measure(picks, test.queries, predictions)
        elif cell.selection:
            summary["without_diagnostics"] = True
        return Evaluated(cell.key, summary, list(predictions))

    def _with(self, taught: Taught | None) -> LabelledSet:
        if not (taught and taught.labels):
            return self.unlabelled
        labels = [ModelLabel(self.rows[row].example, output, sure) for row, output, sure in taught.labels]
        return replace(self.unlabelled, model_labels={"teacher": labels})

    def _picked_rows(self, rounds: Rounds, budget: int) -> Rows:
        rows = [self.rows[row] for row in _first_picks(rounds, budget)]
        # With too few, the score would be stored under the wrong budget.
        if len(rows) < min(budget, self._pool.distinct_rows):
            raise IclError(
                f"A selection has {len(rows)} of its {budget} picks. Delete the run's `selections`, "
                "and run again."
            )
        return rows


def _predict(predictor: ValidatedPredictor, cell: Cell, test: TestSet) -> list[Prediction]:
    """Each row keeps its output, for the scores. One that a precision would withhold has the `reason`."""
    dialogues = test.units if cell.feeds_back else None
    if cell.target is None:
        return predict_test_rows(predictor, test.queries, dialogues)
    if predictor.validation.rule(cell.target).min_reliability is None:
        return [
            replace(one, reason="unproven") for one in predict_test_rows(predictor, test.queries, dialogues)
        ]
    return [
        replace(one, output=one.best_guess, status="ok", best_guess=None)
        if one.status == "abstained"
        else one
        for one in predict_test_rows(predictor.with_precision(cell.target), test.queries, dialogues)
    ]


def _first_picks(rounds: Rounds, count: int) -> list[int]:
    return list(chain.from_iterable(rounds))[:count]
