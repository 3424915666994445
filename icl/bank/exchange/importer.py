"""Imports labels from any source: reads them, matches them to examples, and records all of them or none."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from icl.bank.exchange.matching import ExampleMatcher, ReadOptions, Submission, as_text, by_id
from icl.bank.exchange.readers import read_file
from icl.bank.exchange.tables import read_table
from icl.bank.log.classes import addition, changed_task, report_new_classes, unknown_classes
from icl.bank.log.events import Answer
from icl.bank.log.state import LabelState
from icl.bank.quality.annotators import checked_name
from icl.bank.records import Recorded
from icl.bank.store import BankStore
from icl.core import limits
from icl.core.errors import IclError, located, notify
from icl.core.records import Demonstration, Example, Output, normalize_name, output_text
from icl.data.objects import is_data_frame, is_instance
from icl.data.rows import is_missing
from icl.data.tables import is_path
from icl.data.writers import FORMULA_ERROR
from icl.tasks.task import Task

PROBLEMS_SHOWN = 10


def import_labels(
    store: BankStore,
    source: Any,
    new_classes: Sequence[str],
    annotator: str | None,
    label_column: str | None,
    *,
    ruling: bool,
    add_rows: bool,
) -> Recorded:
    """Does `Bank.label`."""
    if isinstance(new_classes, str):
        raise IclError("Pass the new classes as a list.")
    name, new_classes = checked_name(annotator), list(map(as_text, new_classes))
    task = changed_task(store.task, *addition(store.task, new_classes))
    submissions = _read(
        source, ReadOptions(task, store.manifest.pool, label_column, add_rows), store.state, name
    )
    if name:
        _refuse_other_names(submissions, name, store.state)
    signed = [
        one._replace(annotator=name or one.annotator, is_ruling=ruling or one.is_ruling)
        for one in submissions
    ]
    # A mapping is a deliberate correction, but an old table may undo later ones by accident.
    return record(store, signed, new_classes, add_rows=add_rows, report=not isinstance(source, Mapping))


def record(
    store: BankStore,
    submissions: Sequence[Submission],
    new_classes: Sequence[str] = (),
    *,
    add_rows: bool = False,
    report: bool = False,
) -> Recorded:
    """Checks the answers and stores them. With `report`, notices say what they do to earlier answers."""
    with store.locked():
        before = store.task
        labels = (one.label for one in submissions if one.label and not one.skipped)
        unknown = unknown_classes(changed_task(before, *addition(before, new_classes)), labels)
        changes = addition(before, [*new_classes, *unknown])
        answers = _as_answers(store, submissions, changed_task(before, *changes), add_rows=add_rows)
        if any(one.is_prediction for one in submissions):
            answers = _only_unlabelled(answers, store.state)
        notices = _effects_on_earlier(answers, store.state) if report else []
        recorded = store.record(answers, changes)
    if changes:
        report_new_classes(before, store.task, unknown)
    for notice in notices:
        notify(notice)
    return recorded


def reopen(store: BankStore, example_id: str, annotator: str | None) -> Recorded:
    with store.locked():
        if (example := store.state.by_id.get(as_text(example_id))) is None:
            raise IclError(f"The bank has no answer for the id {example_id!r}.")
        return store.record([Answer.about(example, annotator=checked_name(annotator))])


def _read(source: Any, options: ReadOptions, state: LabelState, annotator: str | None) -> list[Submission]:
    if is_path(source):
        return read_file(source, options)
    if is_data_frame(source) or is_instance(source, "pandas", "Series"):
        return read_table(source, options)
    if isinstance(source, Mapping):
        return [by_id(key, label) for key, label in source.items()]
    if not isinstance(source, Iterable) or isinstance(source, Set | bytes):
        raise IclError(f"Pass labels as a file, a mapping from ids, a table or a list. Got {source!r:.60}.")
    items = list(source)
    if items and _is_row(items[0], options):
        return read_table(items, options)
    return _in_pending_order(
        items, options.task, state.pending_for(annotator) if annotator else state.pending()
    )


def _is_row(item: object, options: ReadOptions) -> bool:
    """Whether an item of a list is a row of a table. A dict may also be a label that follows the schema."""
    task = options.task
    if isinstance(item, Mapping) and task.schema:
        others: set[object] = item.keys() - task.schema.get("properties", {}).keys()
        return not others.isdisjoint(["id", options.pool.id_column, "label", task.output, *task.inputs])
    return isinstance(item, Mapping | Demonstration)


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


def _refuse_other_names(submissions: Sequence[Submission], annotator: str, state: LabelState) -> None:
    """One person's sheet must not be recorded under another's name. Another program's user may be."""
    known = set(map(normalize_name, state.annotators)) - {normalize_name(annotator)}
    for one in submissions:
        if normalize_name(one.annotator or "") in known:
            raise IclError(
                f"{one.place} has the annotator {one.annotator}, not {annotator}. Leave the annotator out."
            )
    names = sorted({normalize_name(one.annotator) for one in submissions if one.annotator})
    if len(names) > 1:
        raise IclError(
            f"The labels name their own annotators ({', '.join(names):.80}), so leave the annotator out."
        )


def _as_answers(
    store: BankStore, submissions: Sequence[Submission], task: Task, *, add_rows: bool
) -> list[Answer]:
    """One for each text and annotator, in the bank's order, so that sorting a sheet changes nothing."""
    matcher = ExampleMatcher(store, submissions, add_rows=add_rows)
    firsts: dict[tuple[str, str], tuple[Answer, str]] = {}
    held_out, problems = set(), []
    for one in submissions:
        texts = [*one.fields.values(), *one.form.values(), *one.kept.values()]
        limits.check_texts([one.id, one.label, *texts], one.place)
        with located(one.place):
            name = checked_name(one.annotator)
        try:
            example = matcher.match(one)
            label = None if one.skipped else _read_label(one, task, example)
        except IclError as error:
            problems.append(f"{one.place}: {error}")
            continue
        if one.skipped:
            # One that has nothing to withdraw here must not withdraw a label that a merge brings in.
            withdraws = one.withdraws and example.key in store.state.labels
            answer = Answer.about(example, annotator=name, skipped=True, keeps_labels=not withdraws)
        else:
            answer = Answer.about(
                example, label, annotator=name, ruling=one.is_ruling, suggestion=one.suggestion
            )
        if one.holdout:
            held_out.add(example.key)
        key = example.key, "" if one.is_ruling else normalize_name(name or "")
        first, place = firsts.setdefault(key, (answer, one.place))
        if first.label != label:
            problems.append(f"{one.place}: the same text has the label {first.label!r:.80} at {place}.")
    if problems:
        more = [f"... and {len(problems) - PROBLEMS_SHOWN} more."] if len(problems) > PROBLEMS_SHOWN else []
        raise IclError("\n".join(["Nothing was recorded.", *problems[:PROBLEMS_SHOWN], *more]))
    matcher.report_repairs()
    order = {text: position for position, text in enumerate(matcher.by_text)}
    keys = sorted(firsts, key=lambda key: (order.get(key[0], len(order)), key))
    return [firsts[key][0].model_copy(update={"holdout": key[0] in held_out}) for key in keys]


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


def _only_unlabelled(answers: list[Answer], state: LabelState) -> list[Answer]:
    """A model's outputs replace no person's label, and in the hold-out they would only flatter it."""
    taken = state.holdout | state.labels.keys()
    left_out = [one for one in answers if one.key in taken]
    if any(one.label not in (None, state.labels.get(one.key)) for one in left_out):
        notify(
            f"{len(left_out)} predictions are left out, since their texts are labelled or in the hold-out. "
            "To change those, use a column `label`."
        )
    return [one for one in answers if one.key not in taken]


def _effects_on_earlier(answers: Sequence[Answer], state: LabelState) -> list[str]:
    """The notices that show when an old sheet was read again."""
    replaced, restored, overruled, notices = [], [], [], []
    for one in answers:
        key = one.key
        if one.skipped:
            if key in state.labels:
                overruled.append(one.id)
        elif state.is_open(key) and state.reopened.get(key) == one.label:
            restored.append(one.id)
        elif (earlier := state.answers.get(key)) and not one.ruling:
            old = earlier.label
            if one.annotator and (earlier.votes or earlier.ruling is not None):
                old = earlier.votes.get(state.spelling(one.annotator))
            if old not in (None, one.label):
                replaced.append(f"{one.id} from {old!r:.40} to {one.label!r:.40}")
    if replaced:
        notices.append(
            f"{len(replaced)} earlier labels were replaced: {'; '.join(replaced[:PROBLEMS_SHOWN])}."
        )
    if restored:
        notices.append(
            f"{len(restored)} examples that were reopened got the same label again, such as {restored[0]}. "
            "If this was an old sheet, reopen their class once more."
        )
    if overruled:
        listed = ", ".join(overruled[:PROBLEMS_SHOWN])
        notices.append(f"{len(overruled)} skipped examples have a label, which stays: {listed}.")
    return notices
