"""Turns the answers that were handed in into label events: all of them, or none."""

from collections.abc import Sequence

from icl.bank.exchange.example_matching import ExampleMatcher
from icl.bank.exchange.submission import Submission
from icl.bank.log.events import Label, Skip
from icl.bank.log.state import LabelState
from icl.bank.pool_files import PoolFiles
from icl.core import limits
from icl.core.errors import IclError
from icl.core.records import Example, Output, normalize_name, output_text
from icl.data.spreadsheet import FORMULA_ERROR, from_spreadsheet_text
from icl.tasks.task import Task

PROBLEMS_SHOWN = 10


def import_labels(
    submissions: Sequence[Submission], task: Task, state: LabelState, pool: PoolFiles, *, add_rows: bool
) -> tuple[list[Label | Skip], set[str]]:
    """Returns an event for each text and annotator, and the texts that are marked as held out.

    Or it raises an error that lists what is wrong. The events are in the bank's order, so sorting a sheet
    changes nothing.
    """
    ids = {spelling for one in submissions for spelling in (one.id, from_spreadsheet_text(one.id))}
    matcher = ExampleMatcher(*_candidates(submissions, ids, task, state, pool), ids, add_rows=add_rows)
    events: dict[tuple[str, str], Label | Skip] = {}
    first_submissions: dict[tuple[str, str], Submission] = {}
    held_out, problems = set(), []
    for submission in submissions:
        texts = [*submission.fields.values(), *submission.form.values(), *submission.kept.values()]
        limits.check_texts([submission.id, submission.label, *texts], submission.place)
        try:
            example = matcher.match(submission)
            event: Label | Skip = Skip(example, submission.annotator, withdraws=False)
            if not submission.skipped:
                label = _read_label(submission, task, example)
                event = Label(
                    example, label, submission.annotator, submission.is_ruling, submission.suggestion
                )
        except IclError as error:
            problems.append(f"{submission.place}: {error}")
            continue
        if submission.holdout:
            held_out.add(example.key)
        key = example.key, "" if submission.is_ruling else normalize_name(submission.annotator or "")
        first = first_submissions.setdefault(key, submission)
        if _label_of(events.setdefault(key, event)) != _label_of(event):
            problems.append(
                f"{submission.place}: "
                f"the same text has the label {_label_of(events[key])!r:.80} at {first.place}."
            )
    if problems:
        lines = ["Nothing was recorded.", *problems[:PROBLEMS_SHOWN]]
        if len(problems) > PROBLEMS_SHOWN:
            lines.append(f"... and {len(problems) - PROBLEMS_SHOWN} more.")
        raise IclError("\n".join(lines))
    matcher.report_repairs()
    order = {text: position for position, text in enumerate(matcher.by_text)}
    return [
        events[key] for key in sorted(events, key=lambda key: (order.get(key[0], len(order)), key))
    ], held_out


def _candidates(
    submissions: Sequence[Submission], ids: set[str], task: Task, state: LabelState, pool: PoolFiles
) -> tuple[list[Example], list[Example]]:
    """The bank's examples, and those of the pool, that the answers could be for."""
    texts = {
        Example("", fields).key
        for one in submissions
        for fields in (one.fields, {name: from_spreadsheet_text(text) for name, text in one.fields.items()})
    }
    # A single answer from a call takes no longer in a large bank.
    if len(submissions) <= 1 and all(one.exact for one in submissions):
        found = (*map(state.by_id.get, ids), *map(state.by_text.get, texts))
        known = [example for example in found if example]
    else:
        known = state.known()
    if at_hand := [one.example for one in submissions if one.example]:
        return known, at_hand
    all_are_known = all(
        one.id in state.by_id
        and not one.goes_by_text
        and (one.exact or state.by_id[one.id].key == Example("", one.fields).key or not one.fields)
        for one in submissions
    )
    return known, [] if all_are_known else pool.find_examples(task, ids, texts)


def _read_label(submission: Submission, task: Task, example: Example) -> Output:
    answer = submission.label
    if submission.form:
        return _read_form(submission, task, example)
    if not answer.strip():
        raise IclError("the label is empty.")
    if not submission.exact and FORMULA_ERROR.fullmatch(answer) and not task.output_type.find_class(answer):
        raise IclError(f"the label is a formula's error, {answer}.")
    return task.output_type.read_annotation(answer, example)


def _read_form(submission: Submission, task: Task, example: Example) -> Output:
    output_type = task.output_type
    for name, cell in submission.form.items():
        if FORMULA_ERROR.fullmatch(cell):
            raise IclError(f"the field {name!r} is a formula's error, {cell}.")
    label = output_type.read_annotation(output_text(output_type.read_form(submission.form)), example)
    if submission.label and output_type.read_annotation(submission.label, example) != label:
        raise IclError("the column `label` and the fields' own columns differ. Empty one or the other.")
    return label


def _label_of(event: Label | Skip) -> Output | None:
    return event.label if isinstance(event, Label) else None
