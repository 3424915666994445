"""Reads a user's table as a bank's pool: gives each row an id, and takes the labels that it has.

The pool is the texts that the bank picks from. `Example.key` is the same for copies of a text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from icl.bank.events import Label
from icl.bank.formats import PoolRecord
from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.records import Example
from icl.data.tables import Source, source_name
from icl.tasks.reading import ExampleRow, LabelReader, read_examples, require_separate_labels, without_empty
from icl.tasks.task import Task


@dataclass(frozen=True)
class ImportedPool:
    examples: list[Example]
    labels: list[Label]
    record: PoolRecord


def content_id(example: Example) -> str:
    """An id made from the text. It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"t{digest(example.key)[:12]}"


def import_pool(
    source: Source,
    task: Task,
    id_column: str | None,
    label_column: str | None,
    known: Sequence[Example] | None = None,
) -> ImportedPool:
    """Reads the table's examples, and any labels in it.

    A column given as None is looked for under its usual name, and one given as "" is not read.

    `known` is None for a new bank. For a replacement pool it holds the bank's examples, whose ids are taken.
    """
    is_new_bank = known is None
    ids_from = "id" if id_column is None else id_column
    labels_from = task.output if label_column is None else label_column
    require_separate_labels(labels_from, task.inputs)
    # A replacement pool need not have the columns that were named for the first.
    required = [name for name in (id_column, label_column) if name and is_new_bank]
    optional = [name for name in (ids_from, labels_from) if name]
    rows = list(without_empty(read_examples(source, task, required, optional), source, task))

    if ids_from not in rows[0].cells:
        ids_from = ""
    elif problem := _find_id_problem(rows, ids_from):
        if id_column and is_new_bank:
            raise IclError(f"{problem}. Mend the ids, or start a bank without --id.")
        notify(f"{problem}, so ids are made from the texts instead.")
        ids_from = ""
    rows = _with_ids(rows, ids_from, known or ())

    if label_column is None and all(row.cells.get(labels_from) for row in rows):
        notify(
            f"Every row has a label in the column {labels_from!r}, which would leave nothing to select, "
            f"so they are not read. To start a bank from them, use `icl init --label-column {labels_from}` "
            f"(in Python, label_column={labels_from!r})."
        )
        labels_from = ""
        if is_new_bank:
            # So that a replacement pool's labels are not read either.
            label_column = ""

    examples = [row.example for row in rows]
    name = source_name(source)
    record = PoolRecord(
        name=name if name.startswith("hf:") else Path(name).name,
        digest=digest([(example.id, example.fields) for example in examples])[:12],
        rows=len(examples),
        id_column=ids_from,
        label_column=label_column,
    )
    return ImportedPool(examples, _read_labels(rows, source, task, labels_from), record)


def _find_id_problem(rows: Sequence[ExampleRow], column: str) -> str | None:
    """Why the column cannot serve as ids, or None if it can."""
    text_by_id: dict[str, str] = {}
    for row in rows:
        if not (row_id := row.cells.get(column)):
            return f"{row.place}: the column {column!r} is empty"
        if text_by_id.setdefault(row_id, row.example.key) != row.example.key:
            return f"{row.place}: the id {row_id!r} already belongs to another text"
    return None


def _with_ids(rows: Sequence[ExampleRow], column: str, known: Sequence[Example]) -> list[ExampleRow]:
    """Gives each row an id, from the column or else from its text.

    An id that a `known` example has for another text gets a suffix.
    """
    text_by_id = {example.id: example.key for example in known}
    result = []
    suffixed = []
    for row in rows:
        row_id = row.cells[column] if column else content_id(row.example)
        if text_by_id.get(row_id, row.example.key) != row.example.key:
            row_id = f"{row_id}~{content_id(row.example)[:7]}"
            suffixed.append(row_id)
        result.append(row._replace(example=Example(row_id, row.example.fields)))
    if suffixed:
        notify(
            f"{len(suffixed)} ids already stand for other texts, so the new rows get ids like {suffixed[0]}."
        )
    return result


def _read_labels(rows: Sequence[ExampleRow], source: Source, task: Task, column: str) -> list[Label]:
    reader = LabelReader(source, task, column)
    first_by_text: dict[str, Label] = {}
    for row in rows:
        if cell := row.cells.get(column):
            try:
                first_by_text.setdefault(row.example.key, Label(row.example, reader.read(cell, row)))
            except IclError as error:
                raise IclError(
                    f"{error} Or add it to the classes, or read no label from the column {column!r}, "
                    'with `icl init --ignore-labels` (in Python, label_column="").'
                ) from None
    first_class = next(iter(task.labels), None)
    if reader.numbered_classes and first_class not in reader.numbered_classes:
        raise IclError(
            f"The column {column!r} has numbers and no 0, so they may count the classes from 0 or "
            f"from 1. Write the classes' names, such as {first_class!r}."
        )
    reader.report()
    return list(first_by_text.values())
