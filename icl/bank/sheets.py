"""Label sheets, for a spreadsheet."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from icl.core.errors import notify
from icl.core.records import Example, normalize_name
from icl.data.spreadsheet import from_spreadsheet_text, write_csv
from icl.data.tables import read_rows
from icl.tasks.task import Task

SKIP = "[skip]"
#: Label Studio's flat exports put their own task numbers under `id`, so ours travel under this name too.
OWN_ID = "icl_id"


class Entry(NamedTuple):
    """One answer as it came back. `fields` is empty unless every input came with it.

    An `exact` id has not been through a spreadsheet.
    """

    place: str
    id: str
    fields: dict[str, str]
    label: str
    skipped: bool = False
    exact: bool = False


def write_sheet(path: Path, task: Task, examples: Sequence[Example]) -> None:
    rows = ({"id": example.id, **example.fields, "label": ""} for example in examples)
    write_csv(path, ["id", *task.inputs, "label"], rows, bom=True)


def read_sheet(path: Path, task: Task) -> list[Entry]:
    """The rows that are filled in."""
    entries = []
    for _, place, cells in read_rows(str(path), ["id", "label"], [OWN_ID, *task.inputs]):
        if label := cells["label"]:
            fields = {name: cells[name] for name in task.inputs} if cells.keys() >= set(task.inputs) else {}
            spellings = (SKIP, "skip") if task.labels else (SKIP,)
            skipped = normalize_name(label) in spellings and not task.find_label(label)
            label = label if task.find_label(label) else from_spreadsheet_text(label)
            entries.append(Entry(place, cells.get(OWN_ID, cells["id"]), fields, label, skipped))
    if entries and (absent := [name for name in task.inputs if name not in cells]):
        notify(f"{path} has no column {absent[0]!r}, so its ids cannot be checked against the texts.")
    return entries
