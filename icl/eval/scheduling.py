"""Groups what a run folder still lacks into jobs, so that each model's weights are loaded once."""

from collections.abc import Iterator, Sequence

from icl.eval.folder import RunFolder
from icl.eval.plan import Cell, Plan
from icl.eval.worker import Job


class Scheduler:
    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder = plan, folder
        # The keys of the selections and cells that were handed out. One that failed is left for a later run.
        self._handed_out: set[str] = set()

    def pending_cells(self) -> list[Cell]:
        return [cell for cell in self._plan.distinct_cells.values() if self._is_pending(cell)]

    def model_free_selections(self) -> Job:
        """The missing selections of the methods that ask no model. They come before any batch."""
        needed = {cell.selection.key: cell.selection for cell in self.pending_cells() if cell.selection}
        missing = [one for one in needed.values() if not (one.model or self._folder.has_picks(one))]
        self._handed_out.update(selection.key for selection in missing)
        return Job(missing, [], {})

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
        return Job(list(to_select.values()), cells, stored)
