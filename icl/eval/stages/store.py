"""The store stage: writes each outcome to the run folder as soon as it arrives."""

from dataclasses import dataclass

from icl.core import progress
from icl.core.errors import notify
from icl.eval.folder import RunFolder
from icl.eval.plan import Cell, Plan
from icl.eval.stages.predict import Evaluated
from icl.eval.stages.select import Picked


@dataclass(frozen=True)
class Failed:
    """The selection or cell with this `key` could not be finished. A later run tries it again."""

    key: str
    reason: str
    #: Whether every later step would fail too, as at the cost limit.
    is_final: bool = False


Outcome = Picked | Evaluated | Failed


def store(outcome: Outcome, plan: Plan, folder: RunFolder) -> None:
    match outcome:
        case Picked():
            _store_picks(outcome, plan, folder)
        case Evaluated():
            _store_cell(outcome, plan, folder)
        case Failed():
            step = plan.distinct_cells.get(outcome.key) or plan.selections[outcome.key]
            notify(f"Not finished: {step.title}. {outcome.reason}")


def store_external_scores(cell: Cell, plan: Plan, folder: RunFolder) -> None:
    """Scores a finished cell in users' metrics.

    They are stored so that a report never has to run their code.
    """
    for metric in plan.metrics.external:
        outputs = [row["output"] for row in folder.cell(cell.key)[1]]
        stored = folder.external_scores(cell.key, metric.identity)
        if (values := metric.score(plan.dataset.tests[cell.test_set], outputs, stored)) != stored:
            folder.save_external_scores(cell.key, metric.identity, values)


def _store_picks(picked: Picked, plan: Plan, folder: RunFolder) -> None:
    selection = plan.selections[picked.key]
    # The budget may have cut the last round short. Only a method with rounds of a fixed size can complete
    # that round when the budget is raised, so only for such a method is it kept to go on from.
    if not picked.finished or selection.selector.round_size(0):
        folder.save_rounds(selection, picked.rounds)
    if picked.finished:
        folder.save_picks(selection, plan.dataset.pools[selection.seed], picked.rounds)


def _store_cell(evaluated: Evaluated, plan: Plan, folder: RunFolder) -> None:
    cell = plan.distinct_cells[evaluated.key]
    rows, correct = plan.dataset.tests[cell.test_set].rows, None
    if verifier := plan.dataset.verifier:
        pairs = zip(evaluated.predictions, rows, strict=True)
        correct = [
            bool(prediction.output and verifier.agree(prediction.output, row.output))
            for prediction, row in pairs
        ]
    folder.save_cell(cell.key, evaluated.summary, rows, evaluated.predictions, correct)
    store_external_scores(cell, plan, folder)
    progress.log(f"Done: {cell.title}")
