"""Reads answers from whatever `Bank.label` is given: a mapping, a list, a table or a file."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from icl.bank.exchange.label_studio_exports import read_export
from icl.bank.exchange.label_tables import read_label_table
from icl.bank.exchange.sheets import form_columns
from icl.bank.exchange.submission import Submission
from icl.bank.formats import PoolRecord
from icl.core.errors import IclError
from icl.core.files import user_path
from icl.core.records import Demonstration, Example
from icl.core.values import plain_numbers
from icl.data.objects import is_data_frame, is_instance
from icl.data.rows import cell_text, is_missing
from icl.data.tables import is_path
from icl.tasks.task import Task


def read_submissions(
    source: Any,
    task: Task,
    pool: PoolRecord,
    pending: Callable[[], Sequence[Example]],
    label_column: str | None = None,
    *,
    add_rows: bool = False,
) -> list[Submission]:
    from_table = partial(read_label_table, task=task, pool=pool, label_column=label_column, add_rows=add_rows)
    if is_path(source):
        if user_path(source).is_dir():
            raise IclError(f"{source} is not a file. Name a sheet.")
        exported = read_export(source, task, label_column)
        return from_table(source) if exported is None else exported
    if is_data_frame(source):
        _require_texts_kept(source, task)
        return from_table(source)
    if is_instance(source, "pandas", "Series"):
        # An index of row numbers could be taken for ids, and would put each label on the wrong text.
        if source.index.name not in ("id", pool.id_column):
            raise IclError(
                "A Series does not say which example each label is for, unless its index is named `id`. "
                "Pass the whole DataFrame, with its ids or texts."
            )
        return from_table(source.rename("label").to_frame())
    if isinstance(source, Mapping):
        return [by_id(key, label) for key, label in source.items()]
    if not isinstance(source, Iterable) or isinstance(source, Set | bytes):
        raise IclError(f"Pass labels as a file, a mapping from ids, a table or a list. Got {source!r:.60}.")
    items = list(source)
    if items and isinstance(items[0], Mapping | Demonstration) and not _is_output(items[0], task, pool):
        return from_table(items)
    return _in_pending_order(items, task, pending())


def _require_texts_kept(frame: Any, task: Task) -> None:
    """pandas reads 01234 as 1234.0, which would be stored as the text of a field."""
    for field, column in form_columns(task).items():
        if (
            is_instance(frame, "pandas", "DataFrame")
            and column in frame
            and frame[column].dtype.kind in "iuf"
        ):
            is_text = task.output_type.read_form({field: "0.5"})[field] == "0.5"
            if is_text and not task.output_type.form_fields[field] and frame[column].notna().any():
                raise IclError(
                    f"The column {column!r} holds numbers, and its field is text. Read it with dtype=str."
                )


def _is_output(item: object, task: Task, pool: PoolRecord) -> bool:
    """Whether a dict in a list is a label that follows the task's schema, and not a row of a table."""
    if not (isinstance(item, Mapping) and task.schema):
        return False
    others: set[object] = item.keys() - task.schema.get("properties", {}).keys()
    return others.isdisjoint(["id", pool.id_column, "label", task.output, *task.inputs])


def by_id(example_id: object, label: object) -> Submission:
    """Makes the submission for an id and a label that were passed in a call."""
    return Submission(f"id {as_text(example_id)!r}", as_text(example_id), {}, as_text(label), exact=True)


def as_text(value: object) -> str:
    """Turns an id or a label into text: a number as a table would spell it, and a list or dict as JSON."""
    value = plain_numbers(value)
    if isinstance(value, str):
        return value
    if isinstance(value, Set):
        value = sorted(value, key=str)
    if is_missing(value) or not isinstance(value, Number | list | tuple | dict | np.ndarray):
        raise IclError(
            f"Ids and labels are text or numbers. Got {value!r:.40}. Tags are a list, and JSON a dict."
        )
    try:
        return cell_text(value)
    except (RecursionError, TypeError, ValueError):
        raise IclError("A label is nested too deeply, or has a key that is not text.") from None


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
