"""The columns of a sheet to label in, and writing one."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from icl.bank.records import Conflict
from icl.core.records import Example, normalize_name
from icl.data.tables import read_rows
from icl.data.writers import write_csv
from icl.tasks.task import Task

#: Label Studio's flat exports put their own task numbers under `id`, so ours also go under this name.
ICL_ID = "icl_id"
#: The columns that say who gave a row's label, and that the row belongs to the hold-out.
ANNOTATOR, HOLDOUT = "annotator", "holdout"


def form_columns(task: Task) -> dict[str, str]:
    """The column of each field that is filled in on its own. Its name may be taken by another column."""
    names = [
        normalize_name(name)
        for name in ("id", ICL_ID, "label", task.output, *task.inputs, *task.output_type.form_fields)
    ]
    return {
        field: field if names.count(normalize_name(field)) == 1 else f"label.{field}"
        for field in task.output_type.form_fields
    }


def answer_columns(task: Task) -> list[str]:
    return [*form_columns(task).values(), "label"]


def extra_column(name: str, task: Task, keep: Sequence[str] = ()) -> str:
    """A column such as `ANNOTATOR`, under another name if the task has taken that one."""
    taken = map(normalize_name, (task.output, *task.inputs, *keep, *task.output_type.form_fields))
    return f"icl_{name}" if name in taken else name


def write_sheet(
    path: Path, task: Task, keep: Sequence[str], examples: Iterable[Example], annotator: str | None = None
) -> None:
    signature = {extra_column(ANNOTATOR, task): annotator} if annotator else {}
    blank = dict.fromkeys(["id", *task.inputs, *keep, *answer_columns(task)], "") | signature
    write_csv(path, list(blank), (blank | example.as_row() for example in examples), bom=True)


def write_conflict_sheet(path: Path, task: Task, keep: Sequence[str], conflicts: Iterable[Conflict]) -> None:
    """People's answers are shown as one more kept column."""
    column = extra_column("answers", task, keep)
    examples = (replace(one.example, kept={**one.example.kept, column: one.summary}) for one in conflicts)
    write_sheet(path, task, [*keep, column], examples)


def has_answers(sheet: Path, task: Task) -> bool:
    return any(any(row.cells.values()) for row in read_rows(sheet, [], answer_columns(task)))


def annotator_sheets(sheet: Path, assigned: Mapping[str, object]) -> dict[str, Path]:
    """Each annotator's own sheet, such as 001-ann.csv beside the round's 001.csv."""
    stems: dict[str, str] = {}
    for number, name in enumerate(assigned, 1):
        stem = re.sub(r"\W+", "_", normalize_name(name))[:40]
        stems[name] = f"{stem}-{number}" if stem in stems.values() else stem
    return {name: sheet.with_stem(f"{sheet.stem}-{stem}") for name, stem in stems.items()}
