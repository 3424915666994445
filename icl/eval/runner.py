"""Running a study: what the folder lacks, model by model."""

from collections.abc import Callable, Sequence
from pathlib import Path

from icl.core import progress as display
from icl.core.names import importable
from icl.eval.folder import RunFolder
from icl.eval.plan import Cell, Plan, Selection
from icl.eval.report import Results, write_report
from icl.eval.study import read_study
from icl.eval.worker import Worker


def run(study: str | Path, out: str | Path | None = None, *, progress: bool = True) -> Results:
    """Run a study file, going on from whatever `out` (by default runs/NAME) already holds."""
    path = Path(study).expanduser()
    folder = RunFolder(Path("runs", path.stem) if out is None else Path(out).expanduser())
    with importable(path.parent.absolute(), Path.cwd()), display.shown(progress):
        plan = Plan(read_study(path), path.parent)
        with folder.started(plan):
            # At once, so that even a killed run leaves no report of an earlier study behind.
            write_report(folder, quiet=True)
            try:
                _Runner(plan, folder).run()
            finally:
                results = write_report(folder)
    return results


class _Runner:
    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan = plan
        self._folder = folder
        self._worker = Worker(plan)

    def run(self) -> None:
        pending = self._pending()
        if done := len(self._plan.cells) - len(pending):
            display.log(f"{done} of {len(self._plan.cells)} cells are already in {self._folder.path}.")
        with display.bar("Cells", len(pending)) as advance:
            while pending:
                weights = self._next_weights(pending)
                try:
                    self._run_loaded(weights, pending, advance)
                finally:
                    for model in self._plan.models.values():
                        if model.weights == weights:
                            model.learner.close()
                pending = self._pending()

    def _pending(self) -> list[Cell]:
        return [cell for cell in self._plan.cells if not self._folder.has_cell(cell.key)]

    def _awaited(self, cell: Cell) -> str | None:
        """The weights that have yet to select for this cell."""
        if cell.selection and cell.judge and self._folder.picks(cell.selection) is None:
            return cell.judge.weights
        return None

    def _next_weights(self, pending: Sequence[Cell]) -> str:
        """A model that waits for no other. Only two that select for each other make one load twice."""
        awaited = [(cell.model.weights, self._awaited(cell)) for cell in pending]
        blocked = {own for own, other in awaited if other not in (None, own)}
        candidates = [*(other for _, other in awaited if other), *(own for own, _ in awaited)]
        return next((weights for weights in candidates if weights not in blocked), candidates[0])

    def _run_loaded(self, weights: str, pending: Sequence[Cell], advance: Callable[[int], None]) -> None:
        for cell in pending:
            if cell.selection and self._awaited(cell) == weights:
                self._picks(cell.selection)
        for cell in pending:
            if cell.model.weights != weights or self._awaited(cell):
                continue
            if not self._folder.has_cell(cell.key):
                picks = self._picks(cell.selection) if cell.selection else []
                facts, predictions = self._worker.evaluate(cell, picks)
                self._folder.save_cell(cell, facts, self._plan.dataset.tests[cell.test_set], predictions)
                display.log(f"Done: {cell.title}")
            advance(1)

    def _picks(self, selection: Selection) -> list[int]:
        picks = self._folder.picks(selection)
        if picks is None:
            if selection.judge:
                display.log(
                    f"Selecting: {selection.method} with {selection.judge.label}, seed {selection.seed}"
                )
            picks, revealed = self._worker.select(selection)
            self._folder.save_picks(selection, self._plan.dataset.pools[selection.seed], picks, revealed)
        return picks
