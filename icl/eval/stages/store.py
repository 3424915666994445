"""The store stage: writes each outcome to the run folder as soon as it arrives."""

from dataclasses import dataclass

from icl.core.errors import notify
from icl.eval.folder import RunFolder, pooled_key
from icl.eval.plan import Cell, Plan, TaskPlan
from icl.eval.stages.teachers import Taught
from icl.eval.stages.trial import Evaluated, Picked
from icl.learners.evaluation import report_failed_rows


@dataclass(frozen=True)
class Failed:
    """The teaching, selection or cell with this `key` could not be finished. A later run tries it again."""

    key: str
    reason: str
    #: Whether every later step would fail too, as at the cost limit.
    is_final: bool = False


Outcome = Taught | Picked | Evaluated | Failed


def store(outcome: Outcome, plan: Plan, folder: RunFolder) -> None:
    match outcome:
        case Taught():
            folder.save_taught(outcome)
        case Picked():
            _store_picks(outcome, plan, folder)
        case Evaluated():
            _store_cell(outcome, plan, folder)
        case Failed():
            key = outcome.key
            step = plan.distinct_cells.get(key) or plan.teachings.get(key) or plan.selections[key]
            notify(f"Not finished: {step.title}. {outcome.reason}")
            if plan.is_suite:
                folder.record_failure(step.task, outcome.reason)


def store_external_scores(task: TaskPlan, folder: RunFolder) -> None:
    """Scores the finished cells in users' metrics, so that a report never has to run their code."""
    by_setting: dict[object, list[Cell]] = {}
    for cell in task.cells:
        if folder.has_cell(cell.key):
            _score_cells([cell], task, folder)
            by_setting.setdefault(
                (cell.test_set, cell.model, cell.prompt, cell.retrieval, cell.method, cell.budget), []
            ).append(cell)
    # The replicates of one setting are scored together too, once all are there.
    for cells in by_setting.values():
        if len(cells) == task.study.replicates:
            _score_cells(cells, task, folder)


def _score_cells(cells: list[Cell], task: TaskPlan, folder: RunFolder) -> None:
    if not task.metrics.external:
        return
    test = task.dataset.tests[cells[0].test_set]
    if len(cells) == 1:
        test = test.scored_by(cells[0].seed)
    key = pooled_key([cell.key for cell in cells])
    outputs = [row["output"] for cell in cells for row in folder.cell(cell.key)[1]]
    for metric in task.metrics.external:
        stored = folder.external_scores(key, metric.identity)
        is_one_share = len(cells) < (task.study.replicates or 1)
        values = metric.score_share(test, outputs) if is_one_share else metric.score(test, outputs, stored)
        if values != stored:
            folder.save_external_scores(key, metric.identity, values)


def _store_picks(picked: Picked, plan: Plan, folder: RunFolder) -> None:
    selection = plan.selections[picked.key]
    # The budget may have cut the last round short. Only a method with rounds of a fixed size can complete
    # that round when the budget is raised, so only for such a method is it kept to go on from.
    if not picked.finished or selection.selector.round_size(0):
        folder.save_rounds(selection, picked.rounds)
    if picked.finished:
        pool = plan.tasks[selection.task].dataset.pools[selection.seed]
        folder.save_picks(selection, pool, picked.rounds, picked.seconds, picked.passes)


def _store_cell(evaluated: Evaluated, plan: Plan, folder: RunFolder) -> None:
    cell = plan.distinct_cells[evaluated.key]
    dataset = plan.tasks[cell.task].dataset
    rows = dataset.tests[cell.test_set].scored_by(cell.seed).rows
    correct = None
    if verifier := dataset.verifier:
        pairs = zip(evaluated.predictions, rows, strict=True)
        correct = [
            bool(prediction.output and verifier.agree(prediction.output, row.output))
            for prediction, row in pairs
        ]
    folder.save_cell(cell.key, evaluated.summary, rows, evaluated.predictions, correct)
    _score_cells([cell], plan.tasks[cell.task], folder)
    report_failed_rows([row.example.id for row in rows], evaluated.predictions, f"{cell.title}: ")
