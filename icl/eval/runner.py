"""Running a study: what the folder lacks, model by model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from icl.core import progress as display
from icl.core.errors import notify, require_extra
from icl.core.files import user_path
from icl.core.spending import CostTracker
from icl.core.user_code import importable
from icl.eval.folder import RunFolder
from icl.eval.plan import Cell, Plan
from icl.eval.report.results import Results
from icl.eval.report.writing import remove_report, write_report
from icl.eval.study import read_study
from icl.eval.worker import Evaluated, Job, Outcome, Picked, Worker

Executor = Callable[[Sequence[Job]], Iterator[Outcome]]


def run(
    study: str | Path,
    out: str | Path | None = None,
    *,
    max_cost: float | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Results:
    """Run a study file, going on from whatever `out` (by default runs/NAME) already holds.

    This call spends `max_cost` dollars at most. `ray` is the address of a cluster to run the models on.
    """
    if ray is not None:
        require_extra("ray", "A run on Ray")
    cost_tracker = CostTracker(max_cost)
    with planned(study, out, cost_tracker, progress) as (plan, folder), ExitStack() as stack:
        worker = Worker(plan.dataset, plan.embedder.on(ray))
        execute: Executor = lambda jobs: chain.from_iterable(map(worker.run, jobs))  # noqa: E731
        if ray is not None:
            from icl.eval.cluster import on_cluster

            execute = stack.enter_context(on_cluster(ray, plan, worker))
        stack.enter_context(folder.started(plan))
        # At once, so that even a killed run leaves no report of an earlier study behind.
        remove_report(folder)
        try:
            _Runner(plan, folder, worker).run(execute)
        finally:
            folder.record_spending(cost_tracker)
            results = write_report(folder)
    return replace(results, spending=cost_tracker.summary())


@contextmanager
def planned(
    study: str | Path, out: str | Path | None, cost_tracker: CostTracker | None, progress: bool
) -> Iterator[tuple[Plan, RunFolder]]:
    path = user_path(study)
    folder = RunFolder(Path("runs", path.stem) if out is None else user_path(out))
    with importable(path.parent.absolute(), Path.cwd()), display.displayed(progress):
        yield Plan(read_study(path), path.parent, cost_tracker), folder


class _Runner:
    def __init__(self, plan: Plan, folder: RunFolder, worker: Worker) -> None:
        self._plan = plan
        self._folder = folder
        self._worker = worker
        self._cells = {cell.key: cell for cell in plan.cells}
        self._selections = {cell.selection.key: cell.selection for cell in plan.cells if cell.selection}
        # What was started and failed is left for a later run.
        self._tried: set[str] = set()

    def run(self, execute: Executor) -> None:
        pending = self._pending()
        if done := len(self._cells) - len(pending):
            display.log(f"{done} of {len(self._cells)} cells are already in {self._folder.path}.")
        for cell in self._cells.values():
            if self._folder.has_cell(cell.key):
                self._score_outside(cell)
        for cell in pending:
            if cell.selection and not cell.acquisition_model and self._folder.picks(cell.selection) is None:
                *_, picked = self._worker.select(cell.selection, [])
                self._store(picked)
        with display.bar("Cells", len(pending)) as advance:
            while pending:
                jobs = [self._job(weights, pending) for weights in self._ready_weights(pending)]
                for outcome in execute(jobs):
                    self._store(outcome)
                    advance(isinstance(outcome, Evaluated))
                self._tried.update(cell.key for job in jobs for cell in job.cells)
                self._tried.update(selection.key for job in jobs for selection in job.selections)
                pending = self._pending()

    def _pending(self) -> list[Cell]:
        def lacks_picks(cell: Cell) -> bool:
            return bool(cell.selection and cell.selection.key in self._tried and self._awaited(cell))

        return [
            cell
            for key, cell in self._cells.items()
            if not (self._folder.has_cell(key) or key in self._tried or lacks_picks(cell))
        ]

    def _awaited(self, cell: Cell) -> str | None:
        """The weights that have yet to select for this cell."""
        if cell.selection and cell.acquisition_model and self._folder.picks(cell.selection) is None:
            return cell.acquisition_model.weights
        return None

    def _ready_weights(self, pending: Sequence[Cell]) -> list[str]:
        """The models that wait for no other. Only two that select for each other make one load twice."""
        awaited = [(cell.model.weights, self._awaited(cell)) for cell in pending]
        blocked = {own for own, other in awaited if other not in (None, own)}
        candidates = [*(other for _, other in awaited if other), *(own for own, _ in awaited)]
        return [weights for weights in dict.fromkeys(candidates) if weights not in blocked] or candidates[:1]

    def _job(self, weights: str, pending: Sequence[Cell]) -> Job:
        own = [cell for cell in pending if self._awaited(cell) == weights]
        cells = [c for c in pending if c.model.weights == weights and self._awaited(c) in (None, weights)]
        needed = {cell.selection.key: cell.selection for cell in [*own, *cells] if cell.selection}
        return Job(
            list({cell.selection.key: cell.selection for cell in own if cell.selection}.values()),
            cells,
            {key: self._folder.picks(one) or self._folder.begun(one) for key, one in needed.items()},
        )

    def _store(self, outcome: Outcome) -> None:
        dataset = self._plan.dataset
        if isinstance(outcome, Picked):
            selection = self._selections[outcome.key]
            # A last round may have been cut short, which only a method with rounds of a known size can mend.
            if not outcome.finished or selection.selector.round_size(0):
                self._folder.save_begun(selection, outcome.rounds)
            if outcome.finished:
                self._folder.save_picks(
                    selection, dataset.pools[selection.seed], outcome.rounds, outcome.revealed
                )
        elif isinstance(outcome, Evaluated):
            cell = self._cells[outcome.key]
            test = dataset.tests[cell.test_set]
            verdicts = self._plan.measures.verdicts(
                test, [prediction.output for prediction in outcome.predictions]
            )
            self._folder.save_cell(cell.key, outcome.facts, test.rows, outcome.predictions, verdicts)
            self._score_outside(cell)
            display.log(f"Done: {cell.title}")
        else:
            step = self._cells.get(outcome.key) or self._selections[outcome.key]
            notify(f"Not finished: {step.title}. {outcome.reason}")

    def _score_outside(self, cell: Cell) -> None:
        """Stored, so that a report never has to run a folder's code."""
        measures = self._plan.measures
        for metric in measures.described:
            if identity := metric.get("identity"):
                outputs = [row["output"] for row in self._folder.cell(cell.key)[1]]
                test, stored = (
                    self._plan.dataset.tests[cell.test_set],
                    self._folder.outside_scores(cell.key, identity),
                )
                if (values := measures.score(metric["name"], test, outputs, stored)) != stored:
                    self._folder.save_outside_scores(cell.key, identity, values)
