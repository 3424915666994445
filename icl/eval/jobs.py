"""Groups what a run folder lacks into jobs, so that each model's weights are loaded once, and runs them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from icl.core import progress
from icl.core.errors import IclError, TransportError, first_line
from icl.core.spending import CostLimitError
from icl.embedding.embedder import Embedder
from icl.eval.folder import RunFolder
from icl.eval.plan import Cell, Plan, Rounds, Selection
from icl.eval.stages.load import Model
from icl.eval.stages.store import Failed, Outcome
from icl.eval.stages.teachers import Taught, Teaching
from icl.eval.stages.trial import Evaluated, Picked, Trial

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
    #: The same for each teaching.
    taught: Mapping[str, Taught]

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

    def split(self, part_of: Callable[[Selection | Cell], Hashable]) -> list["Job"]:
        """One job for each value of `part_of`, in the order in which the values first occur."""
        parts: dict[Hashable, tuple[list[Selection], list[Cell]]] = {}
        for selection in self.selections:
            parts.setdefault(part_of(selection), ([], []))[0].append(selection)
        for cell in self.cells:
            parts.setdefault(part_of(cell), ([], []))[1].append(cell)
        return [
            Job(selections, cells, self.stored_rounds, self.taught) for selections, cells in parts.values()
        ]


class Scheduler:
    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder = plan, folder
        # The keys of the selections and cells that were handed out. One that failed is left for a later run.
        self._handed_out: set[str] = set()

    def pending_cells(self) -> list[Cell]:
        return [cell for cell in self._plan.distinct_cells.values() if self._is_pending(cell)]

    def teachings(self) -> list[Teaching]:
        """The missing ones. They come before all else."""
        needed = dict.fromkeys(cell.teaching for cell in self.pending_cells() if cell.teaching)
        missing = [key for key in needed if not self._folder.has_taught(key)]
        self._handed_out.update(missing)
        return [self._plan.teachings[key] for key in missing]

    def model_free_selections(self) -> Job:
        """The missing selections of the methods that ask no model. They come before any batch."""
        needed = {cell.selection.key: cell.selection for cell in self.pending_cells() if cell.selection}
        missing = [one for one in needed.values() if not (one.model or self._folder.has_picks(one))]
        self._handed_out.update(selection.key for selection in missing)
        return Job(missing, [], {}, self._taught(missing))

    def batches(self) -> Iterator[list[Job]]:
        """Yields jobs that can run side by side.

        Their outcomes must be stored before the next are asked for.
        """
        while pending := self.pending_cells():
            jobs = [self._job(weights_key, pending) for weights_key in self._ready_weights(pending)]
            for job in jobs:
                self._handed_out.update(selection.key for selection in job.selections)
                self._handed_out.update(cell.key for cell in job.cells)
            yield jobs

    def _is_pending(self, cell: Cell) -> bool:
        if cell.key in self._handed_out or self._folder.is_finished(cell):
            return False
        if cell.teaching in self._handed_out and not self._folder.has_taught(cell.teaching):
            return False
        selection = cell.selection
        selection_failed = (
            selection and selection.key in self._handed_out and not self._folder.has_picks(selection)
        )
        return not selection_failed

    def _waits_for(self, cell: Cell) -> str | None:
        """The weights key of the model that has yet to select this cell's labels, if there is one."""
        if cell.selection and cell.selecting_model and not self._folder.has_picks(cell.selection):
            return cell.selecting_model.weights_key
        return None

    def _ready_weights(self, pending: Sequence[Cell]) -> list[str]:
        """The weights whose cells wait for no other model's picks."""
        waits = [(cell.model.weights_key, self._waits_for(cell)) for cell in pending]
        blocked = {scored for scored, selecting in waits if selecting not in (None, scored)}
        needed = [*(selecting for _, selecting in waits if selecting), *(scored for scored, _ in waits)]
        # If two models select for each other, the first goes ahead, and is loaded a second time later.
        return [key for key in dict.fromkeys(needed) if key not in blocked] or needed[:1]

    def _job(self, weights_key: str, pending: Sequence[Cell]) -> Job:
        to_select = {
            c.selection.key: c.selection for c in pending if c.selection and self._waits_for(c) == weights_key
        }
        cells = [
            c
            for c in pending
            if c.model.weights_key == weights_key and self._waits_for(c) in (None, weights_key)
        ]
        involved = to_select | {cell.selection.key: cell.selection for cell in cells if cell.selection}
        stored = {
            key: self._folder.picks(one) or self._folder.stored_rounds(one) for key, one in involved.items()
        }
        return Job(list(to_select.values()), cells, stored, self._taught([*to_select.values(), *cells]))

    def _taught(self, steps: Sequence[Selection | Cell]) -> dict[str, Taught]:
        return {key: self._folder.taught(key) for key in {step.teaching for step in steps} if key}


class Worker:
    """In a suite, an error in one task becomes a `Failed` outcome, and the other tasks go on."""

    def __init__(self, plan: Plan, embedders: Mapping[str, Embedder]) -> None:
        """`embedders` are by task. Of the plan it keeps only the rows, since it may be sent to a cluster."""
        self._datasets = {name: task.dataset for name, task in plan.tasks.items()}
        self.embedders = embedders
        self._caught = Exception if plan.is_suite else (TransportError, CostLimitError)
        # By task and seed, the one that was used longest ago first.
        self._trials: dict[tuple[str, int], Trial] = {}

    def trial(self, step: Teaching | Selection | Cell) -> Trial:
        """Recent trials are kept, with their vectors and graphs, for the next step and the next job."""
        key = step.task, step.seed
        trial = self._trials.pop(key, None) or Trial(
            self._datasets[step.task], step.seed, self.embedders[step.task]
        )
        while (
            self._trials and sum(len(kept.rows) for kept in (trial, *self._trials.values())) > MAX_KEPT_ROWS
        ):
            del self._trials[next(iter(self._trials))]
        self._trials[key] = trial
        return trial

    def teach(self, teachings: Sequence[Teaching]) -> Iterator[Outcome]:
        """Teacher by teacher, so that each one's weights are loaded once."""
        by_weights: dict[str | None, list[Teaching]] = {}
        for one in teachings:
            by_weights.setdefault(one.teacher.model.weights_key if one.teacher.model else None, []).append(
                one
            )
        for own in by_weights.values():
            failures = Counter[str]()
            try:
                for teaching in own:
                    if failures[teaching.task] == FAILURES_TO_GIVE_UP:
                        continue
                    try:
                        yield self.trial(teaching).teach(teaching)
                    except self._caught as error:
                        failures[teaching.task] += 1
                        yield _failure(teaching.key, error)
            finally:
                if model := own[0].teacher.model:
                    model.learner.close()

    def run_all(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        for job in jobs:
            yield from self.run(job)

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
        for outcome in chain.from_iterable(map(self._steps, job.split(lambda step: step.seed))):
            yield outcome
            if isinstance(outcome, Failed):
                failures_in_a_row += 1
                if failures_in_a_row == FAILURES_TO_GIVE_UP:
                    return
            elif not isinstance(outcome, Picked) or outcome.finished:
                failures_in_a_row = 0

    def _steps(self, job: Job) -> Iterator[Outcome]:
        for selection in job.selections:
            yield from self._select_and_score(selection, job)
        selected_here = {selection.key for selection in job.selections}
        others = [cell for cell in job.cells if not (cell.selection and cell.selection.key in selected_here)]
        # The cells of one selection run together, since each trained model builds on the round before's.
        others.sort(key=lambda cell: cell.selection.key if cell.selection and cell.model_selected else "")
        for cell in others:
            yield self._score(cell, job.stored_rounds[cell.selection.key] if cell.selection else [], job)

    def _select_and_score(self, selection: Selection, job: Job) -> Iterator[Outcome]:
        """Scores each cell as soon as it has its labels, so that the next round reuses its model."""
        if selection.model:
            progress.log(f"Selecting: {selection.title}")
        waiting = [cell for cell in job.cells if cell.selection and cell.selection.key == selection.key]
        try:
            stored, taught = job.stored_rounds.get(selection.key, []), job.taught.get(selection.teaching)
            for picked in self.trial(selection).select(selection, stored, taught=taught):
                yield picked
                for cell in [cell for cell in waiting if picked.finished or int(cell.budget) <= picked.count]:
                    waiting.remove(cell)
                    yield self._score(cell, picked.rounds, job)
        except self._caught as error:
            yield _failure(selection.key, error)

    def _score(self, cell: Cell, rounds: Rounds, job: Job) -> Evaluated | Failed:
        try:
            return self.trial(cell).evaluate(cell, rounds, taught=job.taught.get(cell.teaching))
        except self._caught as error:
            return _failure(cell.key, error)


def _failure(key: str, error: Exception) -> Failed:
    reason = str(error) if isinstance(error, IclError) else f"{type(error).__name__}: {first_line(error)}"
    return Failed(key, reason, is_final=isinstance(error, CostLimitError))
