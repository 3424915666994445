"""Writes a round's sheet for a spreadsheet, and reads it back once its labels are filled in."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from icl.core.errors import notify
from icl.core.records import Example
from icl.data.spreadsheet import from_spreadsheet_text, write_csv
from icl.data.tables import read_rows
from icl.tasks.task import Task

#: Label Studio's flat exports put their own task numbers under `id`, so ours are exported under this name
#: too.
ICL_ID = "icl_id"


class Submission(NamedTuple):
    """One answer as it was handed in, before it is matched to an example or checked."""

    #: Where it came from, for messages, such as a file and line.
    place: str
    id: str
    #: The input texts by column name. Empty unless every input came with the answer.
    fields: dict[str, str]
    label: str
    skipped: bool = False
    #: Whether it comes straight from a call, so that no spreadsheet can have changed it.
    exact: bool = False


def write_sheet(path: Path, task: Task, examples: Sequence[Example]) -> None:
    rows = (example.as_row() | {"label": ""} for example in examples)
    write_csv(path, ["id", *task.inputs, "label"], rows, bom=True)


def read_sheet(path: Path, task: Task) -> list[Submission]:
    """Reads an answer from each row that has a label."""
    submissions = []
    for _, place, cells in read_rows(path, ["id", "label"], [ICL_ID, *task.inputs]):
        if label := cells["label"]:
            skipped = task.output_type.is_skip(label)
            if not task.output_type.find_class(label):
                label = from_spreadsheet_text(label)
            row_id = cells.get(ICL_ID, cells["id"])
            submissions.append(Submission(place, row_id, complete_inputs(cells, task), label, skipped))
    if not submissions:
        return []
    # The last row's columns stand for the whole sheet's.
    if absent := [name for name in task.inputs if name not in cells]:
        notify(f"{path} has no column {absent[0]!r}, so its ids cannot be checked against the texts.")
    return submissions


def complete_inputs(cells: dict[str, str], task: Task) -> dict[str, str]:
    """The task's inputs among the cells, or none if any is absent."""
    return {name: cells[name] for name in task.inputs} if cells.keys() >= set(task.inputs) else {}
