"""Reads answers from whatever `Bank.label` is given: a mapping, a list, a table or a file."""

from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Number
from typing import Any

from icl.bank import label_studio
from icl.bank.formats import PoolRecord
from icl.bank.sheets import Submission, complete_inputs, read_sheet
from icl.core.errors import IclError, notify
from icl.core.files import user_path
from icl.core.records import Demonstration, Example
from icl.core.values import plain_numbers
from icl.data.objects import is_data_frame, is_instance
from icl.data.rows import cell_text, is_missing
from icl.data.tables import is_path, read_rows, source_name
from icl.tasks.task import Task


def read_submissions(
    source: Any, task: Task, pool: PoolRecord, pending: Sequence[Example]
) -> list[Submission]:
    if is_path(source):
        return _from_file(source, task)
    if is_data_frame(source):
        return _from_table(source, task, pool)
    if is_instance(source, "pandas", "Series"):
        return _from_series(source, task, pool)
    if isinstance(source, Mapping):
        return [by_id(key, label) for key, label in source.items()]
    if not isinstance(source, Iterable) or isinstance(source, Set | bytes):
        raise IclError(f"Pass labels as a file, a mapping from ids, a table or a list. Got {source!r:.60}.")
    items = list(source)
    if items and isinstance(items[0], Mapping | Demonstration):
        return _from_table(items, task, pool)
    return _in_pending_order(items, task, pending)


def by_id(example_id: object, label: object) -> Submission:
    """Makes the submission for an id and a label that were passed in a call."""
    return Submission(f"id {as_text(example_id)!r}", as_text(example_id), {}, as_text(label), exact=True)


def as_text(value: object) -> str:
    """Turns an id or a label into text: a number as a table would spell it, and a list or dict as JSON."""
    value = plain_numbers(value)
    if isinstance(value, str):
        return value
    if is_missing(value) or not isinstance(value, Number | list | dict):
        raise IclError(f"Ids and labels are text or numbers. Got {value!r:.40}.")
    return cell_text(value)


def _from_file(name: Any, task: Task) -> list[Submission]:
    path = user_path(name)
    read = label_studio.read_export if label_studio.is_export(path) else read_sheet
    submissions = list(read(path, task))
    if not submissions:
        notify(f"{path} has nothing under the name `label`. Was it filled in, and saved?")
    return submissions


def _from_series(series: Any, task: Task, pool: PoolRecord) -> list[Submission]:
    # An index of row numbers could be taken for ids, and would put each label on the wrong text.
    if series.index.name not in ("id", pool.id_column):
        raise IclError(
            "A Series does not say which example each label is for, unless its index is named `id`. "
            "Pass the whole DataFrame, with its ids or texts."
        )
    return _from_table(series.rename("label").to_frame(), task, pool)


def _from_table(table: Any, task: Task, pool: PoolRecord) -> list[Submission]:
    """Reads an answer from each row that has a label.

    A row is matched by its id, and its text is checked. A table without ids is matched by its texts.
    """
    id_columns = [name for name in (pool.id_column, "id") if name]
    label_columns = [name for name in ("label", pool.label_column, task.output) if name]
    submissions = []
    for _, place, cells in read_rows(table, [], [*id_columns, *label_columns, *task.inputs]):
        row_id = _first_present(cells, id_columns)
        label = _first_present(cells, label_columns)
        fields = complete_inputs(cells, task)
        if label is None or (row_id is None and not fields):
            raise IclError(
                f"The {source_name(table)} needs the column `label`, "
                f"and `id` or the inputs ({', '.join(task.inputs)})."
            )
        if label:
            fields = task.normalize_inputs(fields, place) if fields else {}
            skipped = task.output_type.is_skip(label)
            # With ids, the table may well be a sheet that pandas has read, and turned 007 into 7.
            submissions.append(Submission(place, row_id or "", fields, label, skipped, exact=row_id is None))
    if not submissions:
        notify(f"The {source_name(table)} has no label in any row.")
    return submissions


def _first_present(cells: Mapping[str, str], columns: Sequence[str]) -> str | None:
    return next((cells[name] for name in columns if name in cells), None)


def _in_pending_order(labels: Sequence[object], task: Task, pending: Sequence[Example]) -> list[Submission]:
    if len(labels) != len(pending):
        raise IclError(
            f"A list of labels needs one for each pending example, in order: {len(pending)}, and not "
            f"{len(labels)}. To label only some, pass a mapping from their ids, or None for the others."
        )
    submissions = [
        by_id(example.id, label)
        for example, label in zip(pending, labels, strict=True)
        if not is_missing(label)
    ]
    return [one._replace(skipped=task.output_type.is_skip(one.label)) for one in submissions]
