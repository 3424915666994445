"""Doing one model's share of a study. Pools, with their embeddings and graphs, are shared between steps."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from icl.core import progress
from icl.core.errors import TransportError
from icl.core.records import Prediction
from icl.core.spending import CostLimitError
from icl.eval.dataset import Dataset
from icl.eval.diagnostics import diagnose
from icl.eval.dialogue import track
from icl.eval.lineup import Model
from icl.eval.plan import Cell, Selection
from icl.learners.base import LabelledSet, Predictor
from icl.learners.fewshot import FewShot, FewShotPredictor
from icl.retrieval.embedder import Embedder
from icl.selection.loop import Judge, Oracle, judge_with, run_selection
from icl.selection.pool import TextPool

#: After so many failed steps in a row, a server counts as down.
FAILURES_TO_GIVE_UP = 2


@dataclass(frozen=True)
class Job:
    """Steps on one set of weights. `picks` holds the finished selections that the cells need, by key."""

    selections: Sequence[Selection]
    cells: Sequence[Cell]
    picks: Mapping[str, list[int]]

    @property
    def models(self) -> list[Model]:
        judges = [selection.judge for selection in self.selections if selection.judge]
        return list(dict.fromkeys([*judges, *(cell.model for cell in self.cells)]))


@dataclass(frozen=True)
class Picked:
    key: str
    picks: list[int]
    revealed: int


@dataclass(frozen=True)
class Evaluated:
    key: str
    facts: dict[str, Any]
    predictions: list[Prediction]


@dataclass(frozen=True)
class Failed:
    key: str
    reason: str


Outcome = Picked | Evaluated | Failed


class Worker:
    def __init__(self, dataset: Dataset, embedder: Embedder) -> None:
        self._dataset = dataset
        self._embedder = embedder
        self._pools: dict[int, TextPool] = {}

    def run(self, job: Job) -> Iterator[Outcome]:
        """Each step's outcome as it ends. The weights are freed afterwards."""
        picks = dict(job.picks)
        steps: list[Selection | Cell] = [*job.selections, *job.cells]
        failures = 0
        try:
            for step in steps:
                try:
                    if isinstance(step, Selection):
                        progress.log(f"Selecting: {step.title}")
                        picked = self.select(step)
                        picks[step.key] = picked.picks
                        yield picked
                    elif step.selection is None or step.selection.key in picks:
                        yield self.evaluate(step, picks[step.selection.key] if step.selection else [])
                    else:
                        continue
                    failures = 0
                except (TransportError, CostLimitError) as error:
                    yield Failed(step.key, str(error))
                    failures += 1
                    if isinstance(error, CostLimitError) or failures == FAILURES_TO_GIVE_UP:
                        return
        finally:
            for model in job.models:
                model.learner.close()

    def select(self, selection: Selection, judge: Judge | None = None) -> Picked:
        pool = self.pool(selection.seed)
        oracle = Oracle([row.output for row in self._dataset.pools[selection.seed]])
        if judge is None and selection.judge:
            judge = judge_with(selection.judge.learner, self._dataset.task, pool)
        picks = run_selection(
            selection.selector, pool, selection.size, seed=selection.seed, oracle=oracle, judge=judge
        )
        return Picked(selection.key, picks, len(oracle.revealed))

    def fit(self, cell: Cell, picks: Sequence[int]) -> Predictor:
        rows = self._dataset.pools[cell.seed]
        demonstrations = rows if cell.budget == "all" else [rows[row] for row in picks[: cell.budget]]
        learner = cell.model.learner
        if isinstance(learner, FewShot) and cell.retrieval:
            learner = learner.retrieving(cell.retrieval, cell.seed)
        return learner.fit(LabelledSet(self._dataset.task, self.pool(cell.seed).space, demonstrations))

    def evaluate(self, cell: Cell, picks: Sequence[int]) -> Evaluated:
        task, test, pool = self._dataset.task, self._dataset.tests[cell.test_set], self.pool(cell.seed)
        start = time.perf_counter()
        predictor = self.fit(cell, picks)
        if cell.feeds_back and task.state:
            predictions = track(predictor, test.queries, test.units, task.state)
        else:
            predictions = predictor.predict(test.queries, leave_out_same=True)
        facts: dict[str, Any] = {
            "seconds": round(time.perf_counter() - start, 2),
            "labels": len(predictor.demonstrations),
            "pool": len(set(pool.first_copy)),
            "test_rows_in_pool": self._dataset.overlap(cell.test_set, cell.seed) if cell.budget else 0,
        }
        if isinstance(predictor, FewShotPredictor):
            facts |= asdict(predictor.usage(test.queries, predictions))
        if cell.selection:
            picks = picks[: int(cell.budget)]
            outputs = [self._dataset.pools[cell.seed][row].output for row in picks]
            facts |= diagnose(pool, picks, outputs, len(task.labels))
        return Evaluated(cell.key, facts, predictions)

    def pool(self, seed: int) -> TextPool:
        if seed not in self._pools:
            self._pools[seed] = TextPool([row.example for row in self._dataset.pools[seed]], self._embedder)
        return self._pools[seed]
