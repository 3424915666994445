"""Runs one job: takes its selections and cells through the stages embed, select, fit and predict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from icl.core import progress
from icl.core.errors import TransportError
from icl.core.spending import CostLimitError
from icl.eval.plan import Cell, Rounds, Selection
from icl.eval.stages.embed import EmbeddedPool, embed_pool
from icl.eval.stages.load import Model
from icl.eval.stages.predict import Evaluated, fit_and_predict
from icl.eval.stages.sample import Dataset
from icl.eval.stages.select import select
from icl.eval.stages.store import Failed, Outcome
from icl.retrieval.embedder import Embedder

#: After this many failed steps in a row, a server counts as down.
FAILURES_TO_GIVE_UP = 2


@dataclass(frozen=True)
class Job:
    """The selections and cells that need one set of weights."""

    selections: Sequence[Selection]
    cells: Sequence[Cell]
    #: What the run folder holds of each selection that is involved, by its key.
    stored_rounds: Mapping[str, Rounds]

    @property
    def models(self) -> list[Model]:
        selecting = [selection.model for selection in self.selections if selection.model]
        return list(dict.fromkeys([*selecting, *(cell.model for cell in self.cells)]))


class Worker:
    """Keeps each seed's pool, with its vectors and graphs, from one job to the next."""

    def __init__(self, dataset: Dataset, embedder: Embedder) -> None:
        self._dataset = dataset
        self.embedder = embedder
        self._pools: dict[int, EmbeddedPool] = {}

    def pool(self, seed: int) -> EmbeddedPool:
        if seed not in self._pools:
            self._pools[seed] = embed_pool(self._dataset, seed, self.embedder)
        return self._pools[seed]

    def run(self, job: Job) -> Iterator[Outcome]:
        """Yields each step's outcome as it ends, and then frees the job's weights."""
        failures_in_a_row = 0
        try:
            for outcome in self._steps(job):
                yield outcome
                if isinstance(outcome, Failed):
                    failures_in_a_row += 1
                    if outcome.is_final or failures_in_a_row == FAILURES_TO_GIVE_UP:
                        return
                elif isinstance(outcome, Evaluated) or outcome.finished:
                    failures_in_a_row = 0
        finally:
            for model in job.models:
                model.learner.close()

    def _steps(self, job: Job) -> Iterator[Outcome]:
        for selection in job.selections:
            yield from self._select_and_score(selection, job)
        selected_here = {selection.key for selection in job.selections}
        others = [cell for cell in job.cells if not (cell.selection and cell.selection.key in selected_here)]
        # The cells of one selection run together, since each trained model builds on the round before's.
        others.sort(key=lambda cell: cell.selection.key if cell.selection and cell.model_selected else "")
        for cell in others:
            yield self._score(cell, job.stored_rounds[cell.selection.key] if cell.selection else [])

    def _select_and_score(self, selection: Selection, job: Job) -> Iterator[Outcome]:
        """Scores each cell as soon as it has its labels, so that the next round reuses its model."""
        progress.log(f"Selecting: {selection.title}")
        waiting = [cell for cell in job.cells if cell.selection and cell.selection.key == selection.key]
        try:
            for picked in select(
                selection, self.pool(selection.seed), job.stored_rounds.get(selection.key, [])
            ):
                yield picked
                for cell in [cell for cell in waiting if picked.finished or int(cell.budget) <= picked.count]:
                    waiting.remove(cell)
                    yield self._score(cell, picked.rounds)
        except (TransportError, CostLimitError) as error:
            yield _failure(selection.key, error)

    def _score(self, cell: Cell, rounds: Rounds) -> Evaluated | Failed:
        try:
            return fit_and_predict(cell, self.pool(cell.seed), rounds, self._dataset)
        except (TransportError, CostLimitError) as error:
            return _failure(cell.key, error)


def _failure(key: str, error: Exception) -> Failed:
    return Failed(key, str(error), is_final=isinstance(error, CostLimitError))
