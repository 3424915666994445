"""Reads a user's table as a bank's pool: gives each row an id, and takes the labels that it has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from icl.bank.exchange.model_columns import confidence_columns, read_confidences, report_unread, undecorated
from icl.bank.exchange.sheets import ANNOTATOR, HOLDOUT, ICL_ID, answer_columns, extra_column
from icl.bank.formats import PoolRecord
from icl.bank.log.classes import addition, changed_task, unknown_classes
from icl.bank.log.events import Answer
from icl.core import limits
from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.records import Example, normalize_name
from icl.data.argilla import RESPONSES
from icl.data.numbers import parse_truth
from icl.data.rows import TICKED, are_predictions
from icl.data.tables import Source, source_name
from icl.tasks.reading import ExampleRow, LabelReader, read_examples, require_separate_labels, without_empty
from icl.tasks.task import Task


@dataclass(frozen=True)
class ImportedPool:
    examples: list[Example]
    labels: list[Answer]
    record: PoolRecord
    #: With open classes, the names that the labels brought in, each with its count.
    new_classes: Counter[str]
    #: Whether the labels are our own model's outputs, which no one may have looked at.
    are_predictions: bool = False


def content_id(example: Example) -> str:
    """An id made from the text. It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"t{digest(example.key)[:12]}"


def import_pool(
    source: Source,
    task: Task,
    id_column: str | None,
    label_column: str | None,
    keep: Sequence[str] = (),
    known: Sequence[Example] | None = None,
    *,
    by_model: bool = False,
    confidence_column: str | None = None,
) -> ImportedPool:
    """Reads the table's examples, and any labels in it.

    A column given as None is looked for under its usual name, and one given as "" is not read.

    `known` is None for a new bank. For a replacement pool it holds the bank's examples, whose ids are taken.
    """
    is_new_bank = known is None
    if is_new_bank:
        limits.check_classes(task.classes)
    ids_from = "id" if id_column is None else id_column
    labels_from = task.output if label_column is None else label_column
    require_separate_labels(labels_from, task.inputs)
    # A replacement pool need not have the columns that were named for the first.
    required = [name for name in (id_column, label_column, confidence_column, *keep) if name and is_new_bank]
    optional = [name for name in (ids_from, labels_from, *keep) if name]
    optional += [extra_column(HOLDOUT, task)] if labels_from else []
    sureness = [one for one in confidence_columns(labels_from, confidence_column) if one not in task.inputs]
    optional += sureness if by_model else []
    rows = list(
        without_empty(read_examples(source, task, required, optional, label_column=labels_from), source, task)
    )
    if absent := [name for name in keep if name not in rows[0].cells]:
        notify(f"{source_name(source)} has no column {absent[0]!r}, so it is empty for these rows.")

    if ids_from not in rows[0].cells:
        ids_from = ""
    elif problem := _find_id_problem(rows, ids_from):
        if id_column and is_new_bank:
            raise IclError(f"{problem}. Repair the ids, or start a bank without --id.")
        notify(f"{problem}, so ids are made from the texts instead.")
        ids_from = ""
    rows = _with_ids(rows, ids_from, keep, known or ())

    reader = LabelReader(source, task, labels_from)
    labelled = [
        row
        for row in rows
        if not (labels_from in row.cells and reader.is_unlabelled(row.cells[labels_from], row))
        and row.cells.get(labels_from)
    ]
    for row in labelled if by_model else ():
        row.cells[labels_from] = undecorated(row.cells[labels_from], task)
    if label_column is None and len(labelled) == len(rows):
        # The name that the file itself has for the column.
        name = next((one for one in (labels_from + RESPONSES, TICKED) if one in rows[0].cells), labels_from)
        notify(
            f"Every row has a label in the column {name!r}, which would leave nothing to select, "
            f"so they are not read. To start a bank from them, use `icl init --label-column {name}` "
            f"(in Python, label_column={name!r}). To add them to one, use `icl label --add-rows`."
        )
        labelled, reader = [], LabelReader(source, task, labels_from)
        if is_new_bank:
            # So that a replacement pool's labels are not read either.
            label_column = ""

    examples = [row.example for row in rows]
    name = source_name(source)
    record = PoolRecord(
        name=name if name.startswith("hf:") else Path(name).name,
        digest=pool_digest(examples),
        rows=len(examples),
        id_column=ids_from,
        label_column=label_column,
        confidence_column=confidence_column,
        keep=list(keep),
    )
    new_classes = unknown_classes(task, (reader.unguarded(row.cells[labels_from]) for row in labelled))
    reader.task = changed_task(task, *addition(task, list(new_classes)))
    is_own_output = are_predictions([row.cells for row in labelled], labels_from)
    if by_model or is_own_output:
        labels = _read_model_labels(labelled, reader, labels_from, sureness)
    else:
        labels = _read_labels(labelled, reader, labels_from)
    reader.require_counted_from_zero()
    reader.report()
    return ImportedPool(examples, labels, record, new_classes, is_own_output)


def pool_digest(examples: Sequence[Example]) -> str:
    rows = [(one.id, one.fields, one.kept) if one.kept else (one.id, one.fields) for one in examples]
    return digest(rows)[:12]


def checked_keep(keep: Iterable[str] | str | None, task: Task, others: Iterable[str | None]) -> list[str]:
    """The columns to keep. None may have a name that means something else in a sheet."""
    names = [keep] if isinstance(keep, str) else list(dict.fromkeys(map(str, () if keep is None else keep)))
    taken = ["id", ICL_ID, ANNOTATOR, HOLDOUT, task.output, *task.inputs, *answer_columns(task), *others]
    spellings = {normalize_name(name) for name in taken if name}
    for name in names:
        if normalize_name(name) in spellings:
            raise IclError(
                f"The column {name!r} cannot be kept, since sheets have one of that name. Leave it out, "
                "or rename it."
            )
        spellings.add(normalize_name(name))
    return names


def _find_id_problem(rows: Sequence[ExampleRow], column: str) -> str | None:
    """Why the column cannot serve as ids, or None if it can."""
    text_by_id: dict[str, str] = {}
    for row in rows:
        if not (row_id := row.cells.get(column)):
            return f"{row.place}: the column {column!r} is empty"
        if text_by_id.setdefault(row_id, row.example.key) != row.example.key:
            return f"{row.place}: the id {row_id!r} already belongs to another text"
    return None


def _with_ids(
    rows: Sequence[ExampleRow], column: str, keep: Sequence[str], known: Sequence[Example]
) -> list[ExampleRow]:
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
        kept = {name: row.cells.get(name, "") for name in keep}
        result.append(row._replace(example=Example(row_id, row.example.fields, kept=kept)))
    if suffixed:
        notify(
            f"{len(suffixed)} ids already stand for other texts, so the new rows get ids like {suffixed[0]}."
        )
    return result


def _read_labels(rows: Sequence[ExampleRow], reader: LabelReader, column: str) -> list[Answer]:
    holdout_column = extra_column(HOLDOUT, reader.task)
    held_out = {row.example.key for row in rows if parse_truth(row.cells.get(holdout_column, ""))}
    first_by_text: dict[str, Answer] = {}
    for row in rows:
        try:
            label = reader.read(row.cells[column], row)
        except IclError as error:
            raise IclError(
                f"{error} Or add it to the classes, or read no label from the column {column!r}, "
                'with `icl init --ignore-labels` (in Python, label_column="").'
            ) from None
        key = row.example.key
        first_by_text.setdefault(key, Answer.about(row.example, label, holdout=key in held_out))
    return list(first_by_text.values())


def _read_model_labels(
    rows: Sequence[ExampleRow], reader: LabelReader, column: str, sureness: Sequence[str]
) -> list[Answer]:
    is_number = [reader.task.output_type.is_class_position(row.cells[column]) for row in rows]
    # Among names, a number is a stray answer, and no class's position.
    are_names = 2 * sum(is_number) < len(rows)
    confidences = read_confidences([(row.place, row.cells) for row in rows], sureness)
    first_by_text: dict[str, Answer] = {}
    problems = []
    for row, has_number, confidence in zip(rows, is_number, confidences, strict=True):
        if has_number and are_names:
            problems.append(f"{row.place}: {row.cells[column]} is not a class.")
            continue
        try:
            label = reader.read(row.cells[column], row)
        except IclError as error:
            problems.append(str(error))
            continue
        first_by_text.setdefault(row.example.key, Answer.about(row.example, label, confidence=confidence))
    report_unread(problems, len(first_by_text))
    return list(first_by_text.values())
