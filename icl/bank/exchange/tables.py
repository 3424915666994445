"""Reads answers from a table: our sheet, a DataFrame, or the flat export of an annotation tool."""

import re
from collections.abc import Sequence
from typing import Any

from icl.bank.exchange.matching import ReadOptions, Submission
from icl.bank.exchange.model_columns import confidence_columns, read_confidences
from icl.bank.exchange.sheets import ANNOTATOR, HOLDOUT, ICL_ID, extra_column, form_columns
from icl.core.errors import IclError, notify
from icl.data.argilla import RESPONSES
from icl.data.numbers import parse_truth, without_decimals
from icl.data.objects import is_data_frame, is_instance
from icl.data.rows import (
    PREDICTION_COLUMNS,
    TICKED,
    TOOL_ANNOTATOR,
    Row,
    are_predictions,
    column_key,
    is_from_predict,
)
from icl.data.tables import Source, is_path, is_spreadsheet, read_rows, source_name
from icl.data.writers import from_spreadsheet_text
from icl.tasks.outputs.json_text import parse_json
from icl.tasks.reading import NumberCheck
from icl.tasks.task import Task
from icl.tasks.tool_exports import (
    branches_in,
    by_respondent,
    has_own_ids,
    is_export,
    plain_labels,
    tool_columns,
)

#: What Label Studio's flat exports have beside a task's data and its answers.
BOOKKEEPING = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}


def read_table(source: Source, options: ReadOptions) -> list[Submission]:
    """Reads an answer from each row that has a label."""
    task, pool, label_column, *_ = options
    if is_instance(source, "pandas", "Series"):
        source = _series_as_frame(source, pool.id_column)
    elif is_instance(source, "pandas", "DataFrame"):
        _require_texts_kept(source, task)
    name = source_name(source) if is_path(source) else f"The {source_name(source)}"
    id_columns = [ICL_ID, *(["id", pool.id_column] if is_path(source) else [pool.id_column, "id"])]
    label_columns = [label_column] if label_column else ["label", pool.label_column, task.output, TICKED]
    rows = _read_rows(source, options, [*id_columns, *label_columns])
    present = list(dict.fromkeys(column for row in rows for column in row.cells))
    id_column = next((column for column in id_columns if column in present), None)
    labels_from, by_model = _find_labels(rows, present, label_columns, options, name)
    has_form = not set(form_columns(task).values()).isdisjoint(present)
    has_inputs = set(task.inputs) <= set(present)
    if rows and not ((labels_from or has_form) and (id_column or has_inputs)):
        raise IclError(
            f"{name} needs the column `{label_column or 'label'}`, "
            f"and `id` or the inputs ({', '.join(task.inputs)}). "
            f"Its columns are: {', '.join(f'{column!r:.40}' for column in present[:20])}. "
            "--label-column names another column of labels."
        )
    if rows and options.confidence_column and options.confidence_column not in present:
        raise IclError(f"{name} has no column {options.confidence_column!r}.")
    if rows and has_own_ids(rows[0].cells) and not (has_inputs or id_column == ICL_ID):
        raise own_ids_error(name, task)

    rows = list(plain_labels(rows, task, labels_from, task.inputs))
    submissions = _read_answers(rows, source, options, id_column or "", labels_from, by_model=by_model)
    if is_from_predict([row.cells for row in rows]) or (by_model and labels_from == "output"):
        submissions = _from_predictions(submissions, rows, name, options, by_model=by_model)
    _refuse_unclear_numbers(submissions, task)
    if not submissions:
        advice = f" It has nothing under the name `{labels_from or 'label'}`. Was it filled in, and saved?"
        notify(f"{name} has no label in any row.{advice if is_path(source) else ''}")
    elif is_path(source) and not has_inputs:
        absent = next(column for column in task.inputs if column not in present)
        notify(f"{name} has no column {absent!r}, so its ids cannot be checked against the texts.")
    # A column that was renamed would lose its field from every label. A dict need not have all keys.
    if any(submission.form for submission in submissions) and (is_path(source) or is_data_frame(source)):
        # An annotation tool leaves out a field that no one has filled in.
        for column in () if is_export(rows[0].cells) else form_columns(task).values():
            if column not in present:
                raise IclError(f"{name} has no column {column!r}. Each field needs one, even if it is empty.")
    return submissions


def own_ids_error(name: object, task: Task) -> IclError:
    return IclError(
        f"{name} has the annotation tool's own ids, so it needs the inputs ({', '.join(task.inputs)}), or "
        f"the bank's ids under `{ICL_ID}`."
    )


def _read_rows(source: Source, options: ReadOptions, columns: Sequence[str | None]) -> list[Row]:
    """All columns are read. Those that mean something get our spelling of their names."""
    task = options.task
    wanted = [
        *columns,
        *task.inputs,
        *form_columns(task).values(),
        *options.pool.keep,
        *(extra_column(column, task) for column in (ANNOTATOR, HOLDOUT)),
    ]
    marks = [*tool_columns(options.label_column or "label"), *PREDICTION_COLUMNS]
    marks += confidence_columns(options.label_column or "label", options.confidence_column)
    table = read_rows(source, [], list(dict.fromkeys(filter(None, wanted))), with_others=True, marks=marks)
    # git repeats the header when it merges two sheets.
    rows = list(by_respondent((row for row in table if not _is_header(row)), task))
    for row in rows:
        # Annotation tools have one name for the text.
        if len(task.inputs) == 1 and "text" in row.cells and (is_export(row.cells) or has_own_ids(row.cells)):
            row.cells.setdefault(task.inputs[0], row.cells["text"])
    return rows


def _find_labels(
    rows: Sequence[Row], present: Sequence[str], usual: Sequence[str | None], options: ReadOptions, name: str
) -> tuple[str, bool]:
    """The column of labels, or "" if there is none, and whether a model filled it in."""
    task, table = options.task, [row.cells for row in rows]
    # Of Argilla's columns, only its questions have people's answers.
    questions = [column.removesuffix(RESPONSES) for column in present if column.endswith(RESPONSES)]
    is_argilla = bool(rows) and (bool(questions) or "_server_id" in rows[0].cells)
    possible = questions if is_argilla and not options.label_column else present
    if candidates := [column for column in usual if column and column in possible]:
        column = next((one for one in candidates if any(cells.get(one) for cells in table)), candidates[0])
        return column, are_predictions(table, column)
    if options.label_column or not rows:
        return "", False
    if is_argilla and not questions:
        return f"label{RESPONSES}", False
    if "output" in possible and not is_argilla and (options.add_rows or is_from_predict(table)):
        return "output", True
    found = []
    if len(questions) == 1 and not task.output_type.form_fields:
        found = questions
    elif (is_argilla or is_export(table[0]) or has_own_ids(table[0])) and task.output_type.has_labels:
        others = [column for column in possible if column not in (*BOOKKEEPING, "Comments", *task.inputs)]
        found = [one for one in others if any(_names_class(cells.get(one, ""), task) for cells in table)]
    if len(found) != 1:
        return "", False
    notify(f"{name} has no column `label`, so the labels are read from {found[0]!r}.")
    return found[0], False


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
    sureness = confidence_columns(label_column, options.confidence_column)
    sureness = [one for one in sureness if one not in (*task.inputs, *columns.values())]
    confidences = read_confidences(
        [(row.place, row.cells) for row in rows], sureness if by_model or options.by_model else []
    )
    numbers, submissions = NumberCheck(source, task, label_column), []
    for (_, place, cells, _), confidence in zip(rows, confidences, strict=True):
        cell = cells.get(label_column, "")
        if has_guards and not task.output_type.find_class(cell):
            cell = from_spreadsheet_text(cell)
        numbers.add(cell, place, cells)
        form = {field: text(cells[column]) for field, column in columns.items() if cells.get(column)}
        if not (cell or form) or task.output_type.is_unlabelled(cell):
            continue
        fields = {name: cells[name] for name in task.inputs} if cells.keys() >= set(task.inputs) else {}
        # Older versions of doccano leave no other mark than a class that is a list.
        is_listed = is_file and task.output_type.has_classes and cell.startswith('["')
        is_tools = is_export(cells) or (has_own_ids(cells) and "Comments" not in keep)
        is_foreign = (is_listed or is_tools) and id_column != ICL_ID and bool(fields)
        # Without its text, a tool's own id could only put the label on another example.
        is_nameless = is_foreign and has_own_ids(cells) and not any(fields.values())
        annotator = text(cells.get(annotator_column) or ("" if by_model else cells.get(TOOL_ANNOTATOR, "")))
        submissions.append(
            Submission(
                place,
                "" if is_nameless else cells.get(id_column, ""),
                task.normalize_inputs(fields, place) if fields and not has_guards else fields,
                str(cell),
                skipped=task.output_type.is_skip(cell),
                # With ids, a DataFrame may well be a sheet that pandas has read, and turned 007 into 7.
                exact=not (is_file or id_column),
                may_have_guards=has_guards or not is_file,
                form=form,
                goes_by_text=is_foreign or (is_file and not id_column),
                # pandas writes a column of numbers with decimals if it has empty cells.
                annotator=without_decimals(annotator) or None,
                holdout=bool(parse_truth(cells.get(holdout_column, ""))),
                kept={name: text(cells[name]) for name in keep if name in cells},
                is_prediction=by_model,
                is_repeated=by_model and bool(parse_truth(cells.get("labelled", ""))),
                confidence=confidence,
            )
        )
    numbers.finish()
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
        column_key(cell.lstrip("\ufeff")) == column_key(column) for column, cell in row.cells.items()
    )


def _from_predictions(
    submissions: Sequence[Submission], rows: Sequence[Row], name: str, options: ReadOptions, *, by_model: bool
) -> list[Submission]:
    if not by_model:
        notify(
            f"{name} has labels of its own, so changes to `output` are not read. "
            "--label-column output reads those."
        )
    # `icl predict` numbers rows that have no id. Another file's rows have the same numbers.
    is_numbered = all(row.cells.get("id") == str(row.number) for row in rows) or (
        not options.pool.id_column and all(row.cells.get("id", "").isdecimal() for row in rows)
    )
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


def _names_class(cell: str, task: Task) -> bool:
    if cell.startswith(("[{", "{")):
        return any(task.output_type.find_class(branch[-1]) for branch in branches_in(parse_json(cell)))
    try:
        return bool(cell and task.output_type.read_annotation(cell, task.placeholder))
    except IclError:
        return False
