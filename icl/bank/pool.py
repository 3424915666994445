"""Taking in a user's pool, and the bank's own copy of it."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from icl.bank.formats import Item, PoolRecord
from icl.bank.store import Answer, Store
from icl.core.errors import IclError, notify
from icl.core.files import lines_of, replacing
from icl.core.hashing import digest
from icl.core.records import Example, normalize_name
from icl.data.rows import Row, report_empty
from icl.data.spreadsheet import from_spreadsheet_text
from icl.data.tables import read_rows
from icl.tasks.task import Task


@dataclass(frozen=True)
class Intake:
    examples: list[Example]
    answers: list[Answer]
    record: PoolRecord


def content_id(example: Example) -> str:
    """The same in any later pool. It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"t{digest(example.key)[:12]}"


def read_pool(
    source: str,
    task: Task,
    id_column: str | None,
    label_column: str | None,
    known: Sequence[Example] | None = None,
) -> Intake:
    """A column of None is looked for under its usual name, and one of "" is not read.

    For a newer pool, `known` holds the bank's examples, which keep their ids to themselves.
    """
    is_first = known is None
    ids, labels = ("id" if id_column is None else id_column), label_column
    labels = task.output if labels is None else labels
    if normalize_name(labels) in map(normalize_name, task.inputs):
        raise IclError(f"The column {labels!r} cannot be both an input and the labels.")
    required = [*task.inputs, *filter(None, [id_column, label_column] if is_first else [])]
    rows = list(read_rows(source, required, list(filter(None, [ids, labels]))))
    empty = [row.place for row in rows if not any(row.cells[name] for name in task.inputs)]
    rows = [row for row in rows if any(row.cells[name] for name in task.inputs)]
    report_empty(source, task.inputs, len(rows), empty)
    texts = [Example("", task.normalize_inputs(row.cells, row.place)) for row in rows]
    if ids not in rows[0].cells:
        ids = ""
    elif problem := _id_problem(rows, texts, ids):
        if id_column and is_first:
            raise IclError(f"{problem}. Mend the ids, or start a bank without --id.")
        notify(f"{problem}, so ids are made from the texts instead.")
        ids = ""
    examples = _with_ids(rows, texts, ids, known or ())
    if label_column is None and all(row.cells.get(labels) for row in rows):
        notify(
            f"Every row has a label in the column {labels!r}, which would leave nothing to select, so they "
            f"are not read. To start a bank from them, use `icl init --label-column {labels}`."
        )
        labels = ""
        # A later pool is then read in the same way.
        label_column = "" if is_first else None
    record = PoolRecord(
        name=Path(source).name if not source.startswith("hf:") else source,
        digest=digest([(example.id, example.fields) for example in examples])[:12],
        rows=len(examples),
        id_column=ids,
        label_column=label_column,
    )
    return Intake(examples, _answers(rows, examples, task, labels), record)


def _id_problem(rows: Sequence[Row], texts: Sequence[Example], column: str) -> str | None:
    first: dict[str, str] = {}
    for row, text in zip(rows, texts, strict=True):
        if not (given := row.cells.get(column)):
            return f"{row.place}: the column {column!r} is empty"
        if first.setdefault(given, text.key) != text.key:
            return f"{row.place}: the id {given!r} already belongs to another text"
    return None


def _with_ids(
    rows: Sequence[Row], texts: Sequence[Example], column: str, known: Sequence[Example]
) -> list[Example]:
    taken = {example.id: example.key for example in known}
    examples, renamed = [], []
    for row, text in zip(rows, texts, strict=True):
        given = row.cells[column] if column else content_id(text)
        if taken.get(given, text.key) != text.key:
            renamed.append(given := f"{given}~{content_id(text)[:7]}")
        examples.append(Example(given, text.fields))
    if renamed:
        notify(
            f"{len(renamed)} ids already stand for other texts, so the new rows get ids like {renamed[0]}."
        )
    return examples


def _answers(rows: Sequence[Row], examples: Sequence[Example], task: Task, column: str) -> list[Answer]:
    answers: dict[str, Answer] = {}
    clashes, numbered = [], set()
    for row, example in zip(rows, examples, strict=True):
        if cell := from_spreadsheet_text(row.cells.get(column, "")):
            try:
                answer = Answer(example, task.read_output(cell, row.place, example))
            except IclError as error:
                raise IclError(
                    f"{error} Or add it to the classes, or read no label from the column {column!r}, "
                    "with `icl init --ignore-labels`."
                ) from None
            if task.is_position(cell):
                numbered.add(answer.label)
            if answers.setdefault(example.key, answer).label != answer.label:
                clashes.append(row.place)
    if numbered:
        if (first := next(iter(task.labels))) not in numbered:
            raise IclError(
                f"The column {column!r} has numbers and no 0, so they may count the classes from 0 or "
                f"from 1. Write the classes' names, such as {first!r}."
            )
        task.explain_positions(column)
    if clashes:
        notify(
            f"{len(clashes)} rows repeat a text with another label, such as {clashes[0]}. The first counts."
        )
    return list(answers.values())


def pool_file(folder: Path, record: PoolRecord) -> Path:
    return folder / f"pool-{record.digest}.jsonl.gz"


def save_pool(folder: Path, intake: Intake) -> None:
    with (
        replacing(pool_file(folder, intake.record)) as draft,
        gzip.open(draft, "wt", 3, encoding="utf-8") as file,
    ):
        for example in intake.examples:
            file.write(json.dumps({"id": example.id, "fields": example.fields}, ensure_ascii=False) + "\n")


def has_pool(store: Store) -> bool:
    return pool_file(store.path, store.manifest.pool).exists()


def load_pool(store: Store) -> list[Example]:
    if not has_pool(store):
        raise IclError(f"{store.path} has no copy of its pool. Give it one with `icl select --pool FILE`.")
    path = pool_file(store.path, store.manifest.pool)
    with lines_of(path) as file:
        try:
            items = list(map(Item.model_validate_json, file))
        except ValueError:
            raise IclError(f"{path} is damaged. Replace it with `icl select --pool FILE`.") from None
    return [item.example(store.task, path) for item in items]
