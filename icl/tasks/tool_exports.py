"""Turns the rows that Argilla, doccano, Label Studio and Prodigy export into plain rows with a label.

Sheets, pools and a study's data all pass through here. A row without a submitted answer keeps its text, and
gets `NoClass` as its label. The rows of any other table stay as they are.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import Any

from icl.core.errors import IclError, located, notify
from icl.core.records import Example, normalize_name, output_text
from icl.data.argilla import MIN_SUBMITTED, RESPONSES, STATUSES, USERS
from icl.data.numbers import parse_number
from icl.data.rows import TICKED, TOOL_ANNOTATOR, VERDICT, NoClass, Row, cell_text
from icl.tasks.outputs.json_text import as_list, parse_json, parse_literal
from icl.tasks.task import Task

#: A class in a taxonomy: the names from the top down to it.
Branch = tuple[str, ...]
#: How a class's name may spell a whole branch. The first is used for a new class.
_BRANCH_SEPARATORS = ("/", " / ", " > ", ">")
#: Without named sessions, Prodigy calls each sitting by the time at which it began.
_SITTING = re.compile(r".*\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")


def tool_columns(label_column: str) -> list[str]:
    """The columns, beside the labels' own, that this module looks at."""
    question = label_column.removesuffix(RESPONSES)
    argilla = ["_server_id", "status", *(question + ending for ending in (RESPONSES, USERS, STATUSES))]
    prodigy = ["_task_hash", "_session_id", TOOL_ANNOTATOR, VERDICT, TICKED, "options"]
    return [*argilla, *prodigy, "annotation_id", "Comments", "text"]


def has_own_ids(cells: Mapping[str, str]) -> bool:
    """Whether it is a row of Label Studio's or doccano's, which number their rows themselves."""
    return "annotation_id" in cells or _is_doccano(cells)


def is_export(cells: Mapping[str, str]) -> bool:
    """Whether it is surely a tool's row. A person's sheet may have the columns of doccano's."""
    return not cells.keys().isdisjoint(["annotation_id", "_task_hash", "_server_id"])


def _is_doccano(cells: Mapping[str, str]) -> bool:
    return "Comments" in cells and "text" in cells


def submitted_labels(rows: Iterable[Row], task: Task, column: str, inputs: Sequence[str]) -> Iterator[Row]:
    """One row for each of the table's, as a pool or a study needs. People who differ give no label."""
    plain = plain_labels(by_respondent(rows, task), task, column, inputs)
    for _, group in groupby(plain, lambda row: row.number):
        first, *others = group
        if any(row.cells.get(column) != first.cells.get(column) for row in others):
            first.cells[column] = NoClass()
        yield first


def by_respondent(rows: Iterable[Row], task: Task) -> Iterator[Row]:
    """Argilla lists all answers to a record in one row. This gives a row for each person who submitted."""
    left_out = []
    fields = {normalize_name(field): field for field in task.output_type.form_fields}
    for row in rows:
        questions = [name.removesuffix(RESPONSES) for name in row.cells if name.endswith(RESPONSES)]
        if not questions or not ("_server_id" in row.cells or questions[0] + USERS in row.cells):
            yield row
            continue
        with located(row.place):
            forms, is_whole = _submitted_forms(row.cells, questions, task)
        if not is_whole:
            left_out.append(row.place)
        for person, form in (forms or {"": {}}).items():
            answers = {
                name: form.get(question, NoClass())
                for question in questions
                for name in (fields.get(question, question), question + RESPONSES)
            }
            yield row._replace(cells=row.cells | answers | {TOOL_ANNOTATOR: person})
    if left_out:
        notify(
            f"{len(left_out)} records have answers that are left out, such as {left_out[0]}: drafts, "
            "discarded ones, or ones of unknown status. Only Argilla's flat export has each one's status."
        )


def _submitted_forms(
    cells: Mapping[str, str], questions: Sequence[str], task: Task
) -> tuple[dict[str, dict[str, str]], bool]:
    """Each person's submitted answers by question, and whether those are all of the record's answers."""
    responses = {question: _responses(cells, question) for question in questions}
    people = {person for given in responses.values() for _, person, _ in given}
    # Where answers have no status, a completed record vouches only for as many as it took to complete it.
    are_needed = len(people) <= (parse_number(cells.get(MIN_SUBMITTED, "")) or 1)
    forms: dict[str, dict[str, str]] = {}
    partial = set()
    for question, given in responses.items():
        all_agree = len(given) == len(people) and len({value for value, _, _ in given}) == 1
        is_vouched_for = cells.get("status", "").casefold() == "completed" and (are_needed or all_agree)
        for value, person, status in given:
            if str(status).casefold() == "submitted" or (status is None and is_vouched_for):
                forms.setdefault(person, {})[question] = value
            else:
                partial.add(person)
    # An object that lacks a field would be another label.
    dropped = partial if task.output_type.form_fields else ()
    return {person: form for person, form in forms.items() if person not in dropped}, not partial


def _responses(cells: Mapping[str, str], question: str) -> list[tuple[str, str, Any]]:
    """Each answer to the question, with who gave it, and its status if the table has one."""
    values, people, statuses = (
        parse_literal(cells.get(question + ending) or "[]") for ending in (RESPONSES, USERS, STATUSES)
    )
    if not (isinstance(values, list) and isinstance(people, list) and isinstance(statuses, list)):
        raise IclError(f"{question + RESPONSES!r} cannot be read. Save Argilla's export as JSON or Parquet.")
    return [
        (cell_text(sorted(value, key=str) if isinstance(value, list) else value), _person(person), status)
        for value, person, status in zip_longest(values, people, statuses)
        if value is not None
    ]


def _person(user: object) -> str:
    return "" if user == "None" else cell_text(user)


def plain_labels(rows: Iterable[Row], task: Task, column: str, inputs: Sequence[str]) -> Iterator[Row]:
    """Puts into the column what each row's annotator submitted. `inputs` are the columns of the texts."""
    taxonomy = Taxonomy(task)
    has_verdicts = VERDICT not in map(normalize_name, (column, *inputs, *task.output_type.form_fields))
    tag_questions, rejected = [], []
    for row in rows:
        cells = row.cells
        verdict = cells.get(VERDICT, "").casefold() if has_verdicts else ""
        is_prodigy = "_task_hash" in cells or verdict in ("accept", "reject", "ignore")
        has_options = is_prodigy and cells.get(TICKED) and column in (TICKED, "label", task.output)
        if (
            is_prodigy
            and task.output_type.has_tags
            and not has_options
            and _asks_about_tag(cells, task, column)
        ):
            tag_questions.append(row)
            continue
        is_rejected = verdict in ("reject", "ignore") or (
            "_task_hash" in cells and has_verdicts and not verdict
        )
        if is_rejected:
            rejected.append(row.place)
        if is_rejected or cells.get("annotation_id") == "":
            cells |= dict.fromkeys([column, *cells.keys() & task.output_type.form_fields.keys()], NoClass())
        elif has_options:
            cells[column] = _listed_answer(_ticked_options(cells, task), task, row.place)
        elif column in cells:
            cells[column] = _submitted_cell(row, column, task, taxonomy)
        yield row
    yield from _gathered_tags(tag_questions, task, column, inputs)
    if rejected:
        notify(
            f"{len(rejected)} rows have reject or ignore, or nothing, in the column {VERDICT!r}, "
            f"and so no label, such as {rejected[0]}."
        )


def _submitted_cell(row: Row, column: str, task: Task, taxonomy: "Taxonomy") -> str:
    cells, cell = row.cells, row.cells[column]
    if "annotation_id" in cells and not cell and task.output_type.has_tags:
        return "[]"
    if _is_doccano(cells) and cells["Comments"].startswith("[") and (names := as_list(cell)) is not None:
        # doccano writes a text that no one has opened just as one that has no tag.
        return _listed_answer(names, task, row.place) if names else NoClass()
    if task.output_type.has_labels and cell.startswith(("[{", "{")):
        with located(row.place):
            names = list(map(taxonomy.class_name, branches_in(parse_json(cell))))
        return output_text(names) if names else cell
    return cell


def _listed_answer(names: Sequence[str], task: Task, place: str) -> str:
    if task.output_type.has_tags or (names and task.output_type.has_classes):
        return output_text(names)
    if len(set(names)) > 1:
        raise IclError(f"{place}: it has several labels ({', '.join(names):.80}). Delete all but one.")
    return names[0] if names else NoClass()


def _ticked_options(cells: Mapping[str, str], task: Task) -> list[str]:
    """Prodigy lists the ids of the ticked options, which may be numbers of its own for their texts."""
    options, find_class = parse_literal(cells.get("options", "")), task.output_type.find_class
    texts = {
        cell_text(option.get("id")): cell_text(option.get("text"))
        for option in (options if isinstance(options, list) else ())
        if isinstance(option, dict)
    }

    def name(option: str) -> str:
        text = texts.get(option) or option
        is_code = parse_number(option) is not None and not find_class(option)
        return text if is_code or find_class(text) else option

    ticked = parse_literal(cells[TICKED])
    return [name(cell_text(option)) for option in (ticked if isinstance(ticked, list) else [cells[TICKED]])]


def _asks_about_tag(cells: Mapping[str, str], task: Task, column: str) -> bool:
    cell = cells.get(column, "")
    return bool(task.output_type.find_class(cell) or (cell and is_export(cells) and as_list(cell) is None))


def _gathered_tags(questions: Sequence[Row], task: Task, column: str, inputs: Sequence[str]) -> Iterator[Row]:
    """Prodigy may ask about one tag in each row. A text has a label once it has an answer for every tag."""
    first_rows: dict[tuple[str, str], Row] = {}
    verdicts: dict[tuple[str, str], dict[str, str]] = {}
    for row in questions:
        cells, person = row.cells, row.cells.get(TOOL_ANNOTATOR) or row.cells.get("_session_id", "")
        text = Example("", {name: cells.get(name, "") for name in inputs}).key
        key = text.strip() or cells.get("id", ""), "" if _SITTING.fullmatch(person) else person
        first_rows.setdefault(key, row)
        tag = task.output_type.find_class(cells[column]) or cells[column]
        verdicts.setdefault(key, {})[tag] = cells.get(VERDICT, "").casefold()
    asked = {tag for by_tag in verdicts.values() for tag in by_tag}
    if len(asked) == 1:
        # It is one of several passes over the texts.
        asked |= task.classes.keys()
    elif all(verdict == "accept" for by_tag in verdicts.values() for verdict in by_tag.values()):
        # The rejected rows were filtered out.
        asked = set()
    unfinished = []
    for key, row in first_rows.items():
        by_tag = verdicts[key]
        if missing := [tag for tag in asked if by_tag.get(tag) not in ("accept", "reject")]:
            unfinished.append(f"{row.place} has none for {min(missing)!r}")
        accepted = sorted(tag for tag, verdict in by_tag.items() if verdict == "accept")
        yield row._replace(cells=row.cells | {column: NoClass() if missing else output_text(accepted)})
    if unfinished:
        notify(
            f"{len(unfinished)} texts lack an answer for some tag, and so get no label: the text of "
            f"{unfinished[0]}. Put the answers for all tags into one file."
        )


def branches_in(value: Any) -> list[Branch]:
    """What one of Label Studio's controls holds. A plain choice or a text is a branch with one name."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict):
        value = value.get("taxonomy", value.get("choices", value.get("text")))
    items = value if isinstance(value, list) else [value]
    branches = (tuple(map(cell_text, item if isinstance(item, list) else [item])) for item in items)
    return [branch for branch in branches if any(branch)]


class Taxonomy:
    """Finds the class for each branch of one file, so that two branches never become one class unasked."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._branch_by_leaf: dict[str, Branch] = {}

    def class_name(self, branch: Branch) -> str:
        """The class that spells the whole branch, or else its last name, or else a new one for all of it."""
        find_class = self._task.output_type.find_class
        spellings = [separator.join(branch) for separator in _BRANCH_SEPARATORS]
        if len(branch) > 1 and (whole := next(filter(find_class, spellings), None)):
            return whole
        if (leaf := find_class(branch[-1])) is None:
            return spellings[0]
        first = self._branch_by_leaf.setdefault(leaf, branch)
        if first[:-1] != branch[:-1]:
            raise IclError(
                f"the branches {'/'.join(first)!r} and {spellings[0]!r} would both be the class {leaf!r}. "
                "Add a class for each under that name, with --new-class. Nothing was recorded."
            )
        return branch[-1]
