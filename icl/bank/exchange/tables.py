"""Reads answers from a table: our sheet, a DataFrame, or the flat export of an annotation tool."""

import re
from collections.abc import Sequence
from typing import Any

from icl.bank.exchange.matching import ReadOptions, Submission
from icl.bank.exchange.sheets import ANNOTATOR, HOLDOUT, ICL_ID, extra_column, form_columns
from icl.core.errors import IclError, notify
from icl.core.records import normalize_name
from icl.data.numbers import parse_fraction, parse_truth, without_decimals
from icl.data.objects import is_data_frame, is_instance
from icl.data.rows import (
    OWN_ID_MARKERS,
    PREDICTION_COLUMNS,
    TICKED,
    VERDICT,
    Row,
    are_predictions,
    is_from_predict,
    is_rejected,
)
from icl.data.tables import Source, is_path, is_spreadsheet, read_rows, source_name
from icl.data.writers import from_spreadsheet_text
from icl.tasks.task import Task

#: Where Prodigy names the annotator.
_PRODIGY_ANNOTATOR = "_annotator_id"


def read_table(source: Source, options: ReadOptions) -> list[Submission]:
    """Reads an answer from each row that has a label."""
    task, pool, label_column, add_rows = options
    if is_instance(source, "pandas", "Series"):
        source = _series_as_frame(source, pool.id_column)
    elif is_instance(source, "pandas", "DataFrame"):
        _require_texts_kept(source, task)
    name = source_name(source) if is_path(source) else f"The {source_name(source)}"
    id_columns = [ICL_ID, *(["id", pool.id_column] if is_path(source) else [pool.id_column, "id"])]
    label_columns = [label_column] if label_column else ["label", pool.label_column, task.output, TICKED]
    wanted = [
        *id_columns,
        *label_columns,
        *task.inputs,
        *form_columns(task).values(),
        *pool.keep,
        *(extra_column(column, task) for column in (ANNOTATOR, HOLDOUT)),
        *(_PRODIGY_ANNOTATOR, VERDICT, *OWN_ID_MARKERS, *PREDICTION_COLUMNS, "confidence"),
    ]
    rows = list(read_rows(source, [], list(dict.fromkeys(filter(None, wanted))), with_others=True))
    # git repeats the header when it merges two sheets.
    rows = [row for row in rows if not _is_header(row)]
    present = list(dict.fromkeys(column for row in rows for column in row.cells))
    id_column = next((column for column in id_columns if column in present), None)
    labels_from = _label_column(rows, [column for column in label_columns if column and column in present])
    table = [row.cells for row in rows]
    by_model = are_predictions(table, labels_from or "output")
    if labels_from is None and not label_column:
        by_model = "output" in present and (by_model or add_rows)
        labels_from = "output" if by_model else _other_label_column(rows, present, task, name)
    has_form = not set(form_columns(task).values()).isdisjoint(present)
    has_inputs = set(task.inputs) <= set(present)
    if rows and not ((labels_from or has_form) and (id_column or has_inputs)):
        raise IclError(
            f"{name} needs the column `{label_column or 'label'}`, "
            f"and `id` or the inputs ({', '.join(task.inputs)}). "
            f"Its columns are: {', '.join(f'{column!r:.40}' for column in present[:20])}. "
            "--label-column names another column of labels."
        )

    submissions = _read_answers(rows, source, options, id_column or "", labels_from or "", by_model=by_model)
    if by_model or is_from_predict(table):
        submissions = _from_predictions(submissions, rows, name, by_model=by_model)
    _refuse_unclear_numbers(submissions, task)
    if not submissions:
        advice = f" It has nothing under the name `{labels_from or 'label'}`. Was it filled in, and saved?"
        notify(f"{name} has no label in any row.{advice if is_path(source) else ''}")
    elif is_path(source) and not has_inputs:
        absent = next(column for column in task.inputs if column not in present)
        notify(f"{name} has no column {absent!r}, so its ids cannot be checked against the texts.")
    # A column that was renamed would lose its field from every label. A dict need not have all keys.
    if any(submission.form for submission in submissions) and (is_path(source) or is_data_frame(source)):
        for column in form_columns(task).values():
            if column not in present:
                raise IclError(f"{name} has no column {column!r}. Each field needs one, even if it is empty.")
    return submissions


def _read_answers(
    rows: Sequence[Row],
    source: Source,
    options: ReadOptions,
    id_column: str,
    label_column: str,
    *,
    by_model: bool,
) -> list[Submission]:
    task, keep, columns = options.task, options.pool.keep, form_columns(options.task)
    annotator_column, holdout_column = extra_column(ANNOTATOR, task), extra_column(HOLDOUT, task)
    is_file, has_guards = is_path(source), is_spreadsheet(source)
    text = from_spreadsheet_text if has_guards else str
    sureness = [
        name
        for name in ["probability"] * by_model + ["confidence"]
        if name not in (*task.inputs, *columns.values())
    ]
    submissions, rejected = [], 0
    for _, place, cells, _ in rows:
        cell = cells.get(label_column, "")
        form = {field: text(cells[column]) for field, column in columns.items() if cells.get(column)}
        if not (cell or form) or task.output_type.is_unlabelled(cell):
            continue
        if VERDICT not in (*task.inputs, *columns.values()) and is_rejected(cells, label_column):
            rejected += 1
            continue
        fields = {name: cells[name] for name in task.inputs} if cells.keys() >= set(task.inputs) else {}
        # doccano writes a class as a list.
        is_listed = task.output_type.has_classes and cell.startswith('["')
        is_export = is_listed or any(name in cells and name not in keep for name in OWN_ID_MARKERS)
        annotator = text(cells.get(annotator_column) or cells.get(_PRODIGY_ANNOTATOR, ""))
        submissions.append(
            Submission(
                place,
                cells.get(id_column, ""),
                task.normalize_inputs(fields, place) if fields and not has_guards else fields,
                cell if task.output_type.find_class(cell) else text(cell),
                skipped=task.output_type.is_skip(cell),
                # With ids, a DataFrame may well be a sheet that pandas has read, and turned 007 into 7.
                exact=not (is_file or id_column),
                form=form,
                goes_by_text=is_file and (not id_column or (is_export and id_column != ICL_ID)),
                # pandas writes a column of numbers with decimals if it has empty cells.
                annotator=without_decimals(annotator) or None,
                holdout=bool(parse_truth(cells.get(holdout_column, ""))),
                is_prediction=by_model,
                confidence=parse_fraction(next((cells[name] for name in sureness if cells.get(name)), "")),
                kept={name: text(cells[name]) for name in keep if name in cells},
            )
        )
    if rejected:
        notify(f"{rejected} rows have reject or ignore in the column {VERDICT!r}, and so no label.")
    return submissions


def _series_as_frame(labels: Any, id_column: str | None) -> Any:
    # An index of row numbers could be taken for ids, and would put each label on the wrong text.
    if labels.index.name not in ("id", id_column):
        raise IclError(
            "A Series does not say which example each label is for, unless its index is named `id`. "
            "Pass the whole DataFrame, with its ids or texts."
        )
    return labels.rename("label").to_frame()


def _require_texts_kept(frame: Any, task: Task) -> None:
    """pandas reads 01234 as 1234.0, which would be stored as the text of a field."""
    for field, column in form_columns(task).items():
        if column in frame and frame[column].dtype.kind in "iuf" and frame[column].notna().any():
            is_text = task.output_type.read_form({field: "0.5"})[field] == "0.5"
            if is_text and not task.output_type.form_fields[field]:
                raise IclError(
                    f"The column {column!r} holds numbers, and its field is text. Read it with dtype=str."
                )


def _is_header(row: Row) -> bool:
    return len(row.cells) > 1 and all(
        normalize_name(cell.lstrip("\ufeff")) == normalize_name(column) for column, cell in row.cells.items()
    )


def _from_predictions(
    submissions: Sequence[Submission], rows: Sequence[Row], name: str, *, by_model: bool
) -> list[Submission]:
    if not by_model:
        notify(
            f"{name} has labels of its own, so changes to `output` are not read. "
            "--label-column output reads those."
        )
    # `icl predict` numbers rows that have no id. Another file's rows have the same numbers.
    is_numbered = all(row.cells.get("id") == str(row.number) for row in rows)
    return [
        one._replace(goes_by_text=one.goes_by_text or (is_numbered and bool(one.fields)))
        for one in submissions
    ]


def _refuse_unclear_numbers(submissions: Sequence[Submission], task: Task) -> None:
    """Beside 12,50, the cell 1.200 is more than a thousand."""
    numbers = [
        (one.place, cell)
        for one in submissions
        for field, cell in one.form.items()
        if isinstance(task.output_type.read_form({field: cell})[field], int | float)
    ]
    if any(re.search(r",\d\d?$", cell) for _, cell in numbers):
        for place, cell in numbers:
            if re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell):
                raise IclError(
                    f"{place}: {cell} is unclear, since other numbers have a decimal comma. "
                    "Leave the point out."
                )


def _label_column(rows: Sequence[Row], candidates: Sequence[str]) -> str | None:
    """The first that is filled in anywhere, or else the first."""
    filled = (column for column in candidates if any(row.cells.get(column) for row in rows))
    return next(filled, candidates[0] if candidates else None)


def _other_label_column(rows: Sequence[Row], present: Sequence[str], task: Task, name: str) -> str | None:
    """Where another program's export has its labels."""
    found = []
    if not set(OWN_ID_MARKERS).isdisjoint(present) and task.output_type.has_labels:
        found = [
            column
            for column in present
            if column not in ("id", ANNOTATOR, *OWN_ID_MARKERS, *task.inputs)
            and any(_names_class(row.cells.get(column, ""), task) for row in rows)
        ]
    if len(found) != 1:
        return None
    notify(f"{name} has no column `label`, so the labels are read from {found[0]!r}.")
    return found[0]


def _names_class(cell: str, task: Task) -> bool:
    try:
        return bool(cell and task.output_type.read_annotation(cell, task.placeholder))
    except IclError:
        return False
