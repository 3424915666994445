"""Doing one model's share of a study. Pools, with their embeddings and graphs, are shared between steps."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, chain
from typing import Any

from icl.core import progress
from icl.core.errors import TransportError
from icl.core.records import Prediction
from icl.core.spending import CostLimitError
from icl.eval.diagnostics import Diagnostics
from icl.eval.dialogue import track
from icl.eval.model_loading import Model
from icl.eval.plan import Cell, Rounds, Selection
from icl.eval.sampling import Dataset
from icl.learners.base import LabelledSet, Predictor
from icl.learners.checkpoint_store import CachedCheckpoints
from icl.learners.fewshot import FewShot, FewShotPredictor
from icl.retrieval.embedder import Embedder
from icl.selection.acquisition import AcquisitionModel
from icl.selection.loop import Oracle, selection_rounds
from icl.selection.pool import TextPool

#: After so many failed steps in a row, a server counts as down.
FAILURES_TO_GIVE_UP = 2


@dataclass(frozen=True)
class Job:
    """Steps on one set of weights. `picks` holds, by key, what is stored of the selections."""

    selections: Sequence[Selection]
    cells: Sequence[Cell]
    picks: Mapping[str, Rounds]

    @property
    def models(self) -> list[Model]:
        judges = [selection.acquisition_model for selection in self.selections if selection.acquisition_model]
        return list(dict.fromkeys([*judges, *(cell.model for cell in self.cells)]))


@dataclass(frozen=True)
class Picked:
    key: str
    rounds: Rounds
    revealed: int
    finished: bool


@dataclass(frozen=True)
class Evaluated:
    key: str
    facts: dict[str, Any]
    predictions: list[Prediction]


@dataclass(frozen=True)
class Failed:
    key: str
    reason: str
    #: Whether no later step could do better.
    final: bool = False


Outcome = Picked | Evaluated | Failed


class Worker:
    def __init__(self, dataset: Dataset, embedder: Embedder) -> None:
        self._dataset = dataset
        self.embedder = embedder
        self._pools: dict[int, TextPool] = {}
        self._diagnostics: dict[int, Diagnostics] = {}

    def run(self, job: Job) -> Iterator[Outcome]:
        """Each step's outcome as it ends. The weights are freed afterwards."""
        failures = 0
        try:
            for outcome in self._steps(job):
                yield outcome
                if isinstance(outcome, Failed):
                    failures += 1
                    if outcome.final or failures == FAILURES_TO_GIVE_UP:
                        return
                elif isinstance(outcome, Evaluated) or outcome.finished:
                    failures = 0
        finally:
            for model in job.models:
                model.learner.close()

    def _steps(self, job: Job) -> Iterator[Outcome]:
        """A cell runs as soon as its labels are there, so it shares a trained model with the next round."""
        for selection in job.selections:
            progress.log(f"Selecting: {selection.title}")
            waiting = [cell for cell in job.cells if cell.selection and cell.selection.key == selection.key]
            try:
                for picked in self.select(selection, job.picks.get(selection.key, [])):
                    yield picked
                    labels = sum(map(len, picked.rounds))
                    for cell in [cell for cell in waiting if picked.finished or int(cell.budget) <= labels]:
                        waiting.remove(cell)
                        yield self._attempt(cell, picked.rounds)
            except (TransportError, CostLimitError) as error:
                yield _failure(selection.key, error)
        selected = {selection.key for selection in job.selections}
        # A trained model builds on that of the round before, which must still be in the cache.
        for cell in sorted(
            job.cells, key=lambda c: c.selection.key if c.selection and c.selects_itself else ""
        ):
            if cell.selection is None or cell.selection.key not in selected:
                yield self._attempt(cell, job.picks[cell.selection.key] if cell.selection else [])

    def _attempt(self, cell: Cell, rounds: Rounds) -> Evaluated | Failed:
        try:
            return self.evaluate(cell, rounds)
        except (TransportError, CostLimitError) as error:
            return _failure(cell.key, error)

    def select(
        self, selection: Selection, begun: Rounds, acquisition_model: AcquisitionModel | None = None
    ) -> Iterator[Picked]:
        """The picks so far, after each round."""
        pool, seed = self.pool(selection.seed), selection.seed
        oracle = Oracle([row.output for row in self._dataset.pools[seed]])
        rounds: Rounds = []
        sizes: list[int] = []
        if acquisition_model is None and selection.acquisition_model:
            setting = LabelledSet(self._dataset.task, pool.space, (), seed, CachedCheckpoints(sizes))
            acquisition_model = AcquisitionModel(selection.acquisition_model.learner, pool, setting)
        possible = min(selection.size, len(set(pool.first_copy)))
        for rows in selection_rounds(
            selection.selector,
            pool,
            selection.size,
            seed=seed,
            oracle=oracle,
            acquisition_model=acquisition_model,
            begun=begun,
        ):
            rounds = [*rounds, rows]
            sizes.append(len(oracle.revealed))
            yield Picked(selection.key, rounds, sizes[-1], finished=sizes[-1] == possible)

    def fit(self, cell: Cell, rounds: Rounds) -> Predictor:
        rows = self._dataset.pools[cell.seed]
        demonstrations = rows if cell.budget == "all" else [rows[row] for row in _first(rounds, cell.budget)]
        learner = cell.model.learner
        if isinstance(learner, FewShot) and cell.retrieval:
            learner = learner.retrieving(cell.retrieval, cell.seed)
        checkpoints = CachedCheckpoints(list(accumulate(map(len, rounds))) if cell.selects_itself else ())
        space = self.pool(cell.seed).space
        return learner.fit(LabelledSet(self._dataset.task, space, demonstrations, cell.seed, checkpoints))

    def evaluate(self, cell: Cell, rounds: Rounds) -> Evaluated:
        task, test, pool = self._dataset.task, self._dataset.tests[cell.test_set], self.pool(cell.seed)
        start = time.perf_counter()
        predictor = self.fit(cell, rounds)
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
            picks = _first(rounds, int(cell.budget))
            facts |= self._diagnostics[cell.seed].measure(picks, test.queries, predictions)
        return Evaluated(cell.key, facts, predictions)

    def pool(self, seed: int) -> TextPool:
        if seed not in self._pools:
            rows = self._dataset.pools[seed]
            self._pools[seed] = TextPool([row.example for row in rows], self.embedder)
            self._diagnostics[seed] = Diagnostics(self._dataset.task, self._pools[seed], rows)
        return self._pools[seed]


def _first(rounds: Rounds, count: int) -> list[int]:
    return list(chain.from_iterable(rounds))[:count]


def _failure(key: str, error: Exception) -> Failed:
    return Failed(key, str(error), final=isinstance(error, CostLimitError))
