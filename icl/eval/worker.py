"""Runs one job: takes its selections and cells through the stages embed, select, fit and predict."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from icl.core import progress
from icl.core.errors import IclError, TransportError, first_line
from icl.core.spending import CostLimitError
from icl.embedding.embedder import Embedder
from icl.eval.plan import Cell, Rounds, Selection
from icl.eval.stages.embed import EmbeddedPool, embed_pool
from icl.eval.stages.load import Model
from icl.eval.stages.predict import Evaluated, fit_and_predict
from icl.eval.stages.sample import Dataset
from icl.eval.stages.select import select
from icl.eval.stages.store import Failed, Outcome

#: After this many failed steps in a row, the rest of that task's steps are left for a later run.
FAILURES_TO_GIVE_UP = 2
#: The most rows of all the pools that a worker keeps in memory.
MAX_KEPT_ROWS = 300_000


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

    def by_task(self) -> list["Job"]:
        """Two tasks can share a selection. Its cells then all go with the task that makes it."""
        selecting_task = {selection.key: selection.task for selection in self.selections}

        def task_of(step: Selection | Cell) -> str:
            if isinstance(step, Cell) and step.selection:
                return selecting_task.get(step.selection.key, step.task)
            return step.task

        return self.split(task_of)

    def by_seed(self) -> list["Job"]:
        return self.split(lambda step: step.seed)

    def split(self, part_of: Callable[[Selection | Cell], Hashable]) -> list["Job"]:
        """One job for each value of `part_of`, in the order in which the values first occur."""
        parts: dict[Hashable, tuple[list[Selection], list[Cell]]] = {}
        for selection in self.selections:
            parts.setdefault(part_of(selection), ([], []))[0].append(selection)
        for cell in self.cells:
            parts.setdefault(part_of(cell), ([], []))[1].append(cell)
        return [Job(selections, cells, self.stored_rounds) for selections, cells in parts.values()]


@dataclass(frozen=True)
class TaskData:
    """What a worker needs of one task."""

    dataset: Dataset
    embedder: Embedder


class Worker:
    """In a suite, an error in one task becomes a `Failed` outcome, and the other tasks go on."""

    def __init__(self, tasks: Mapping[str, TaskData], *, is_suite: bool) -> None:
        self.tasks = tasks
        self._caught = Exception if is_suite else (TransportError, CostLimitError)
        # By task and seed, the one that was used longest ago first.
        self._pools: dict[tuple[str, int], EmbeddedPool] = {}

    def pool(self, task: str, seed: int) -> EmbeddedPool:
        """Recent pools are kept, with their vectors and graphs, for the next step and the next job."""
        data = self.tasks[task]
        pool = self._pools.pop((task, seed), None) or embed_pool(data.dataset, seed, data.embedder)
        while self._pools and sum(len(kept.rows) for kept in (pool, *self._pools.values())) > MAX_KEPT_ROWS:
            del self._pools[next(iter(self._pools))]
        self._pools[task, seed] = pool
        return pool

    def run(self, job: Job) -> Iterator[Outcome]:
        """Yields each step's outcome as it ends, and then frees the job's weights."""
        try:
            for task_job in job.by_task():
                for outcome in self._run_task(task_job):
                    yield outcome
                    if isinstance(outcome, Failed) and outcome.is_final:
                        return
        finally:
            for model in job.models:
                model.learner.close()

    def _run_task(self, job: Job) -> Iterator[Outcome]:
        failures_in_a_row = 0
        # Seed by seed, so that a run that is stopped has whole trials to compare.
        for outcome in chain.from_iterable(map(self._steps, job.by_seed())):
            yield outcome
            if isinstance(outcome, Failed):
                failures_in_a_row += 1
                if failures_in_a_row == FAILURES_TO_GIVE_UP:
                    return
            elif isinstance(outcome, Evaluated) or outcome.finished:
                failures_in_a_row = 0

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
        if selection.model:
            progress.log(f"Selecting: {selection.title}")
        waiting = [cell for cell in job.cells if cell.selection and cell.selection.key == selection.key]
        try:
            pool = self.pool(selection.task, selection.seed)
            for picked in select(selection, pool, job.stored_rounds.get(selection.key, [])):
                yield picked
                for cell in [cell for cell in waiting if picked.finished or int(cell.budget) <= picked.count]:
                    waiting.remove(cell)
                    yield self._score(cell, picked.rounds)
        except self._caught as error:
            yield _failure(selection.key, error)

    def _score(self, cell: Cell, rounds: Rounds) -> Evaluated | Failed:
        try:
            return fit_and_predict(
                cell, self.pool(cell.task, cell.seed), rounds, self.tasks[cell.task].dataset
            )
        except self._caught as error:
            return _failure(cell.key, error)


def _failure(key: str, error: Exception) -> Failed:
    reason = str(error) if isinstance(error, IclError) else f"{type(error).__name__}: {first_line(error)}"
    return Failed(key, reason, is_final=isinstance(error, CostLimitError))
