"""Imports labels from any source: reads them, matches them to examples, and records all of them or none."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from icl.bank.exchange.matching import ExampleMatcher, ReadOptions, Submission, as_text, by_id
from icl.bank.exchange.model_columns import report_unread, undecorated
from icl.bank.exchange.precedence import IN_MEMORY, describe_effects, protecting_labels
from icl.bank.exchange.readers import read_file
from icl.bank.exchange.tables import read_table
from icl.bank.log.answers import Answers
from icl.bank.log.classes import addition, changed_task, report_new_classes, unknown_classes
from icl.bank.log.events import Answer
from icl.bank.log.state import LabelState
from icl.bank.quality.annotators import checked_name
from icl.bank.records import Recorded
from icl.bank.store import BankStore
from icl.core import limits
from icl.core.errors import IclError, located, notify
from icl.core.files import user_path
from icl.core.hashing import digest
from icl.core.records import Demonstration, Example, Output, normalize_name, output_text
from icl.data.objects import is_data_frame, is_instance
from icl.data.rows import is_missing
from icl.data.tables import is_path
from icl.data.writers import FORMULA_ERROR
from icl.tasks.task import Task

PROBLEMS_SHOWN = 10
#: The model's name for a file of our own predictions.
PREDICTIONS = "predictions"
PREDICTIONS_NOTICE = (
    "These are a model's predictions, so they are kept apart from people's labels. If people have "
    "checked every row, read them with `icl label --checked` (in Python, checked=True)."
)
CONFIDENCE_NEEDS_MODEL = "A confidence is a model's. Name that with --by-model (in Python, by_model)."


class LabelOptions(NamedTuple):
    """The arguments of `Bank.label`."""

    new_classes: Sequence[str] = ()
    annotator: str | None = None
    by_model: str | None = None
    ruling: bool = False
    checked: bool = False
    add_rows: bool = False
    label_column: str | None = None
    confidence_column: str | None = None


def import_labels(store: BankStore, source: Any, options: LabelOptions) -> Recorded:
    """Does `Bank.label`."""
    if isinstance(options.new_classes, str):
        raise IclError("Pass the new classes as a list.")
    name, model = checked_name(options.annotator), checked_name(options.by_model)
    if model and (name or options.ruling or options.checked):
        raise IclError("A model's labels have no annotator, and are neither rulings nor checked.")
    new_classes = list(map(as_text, options.new_classes))
    task, pool = changed_task(store.task, *addition(store.task, new_classes)), store.manifest.pool
    if pool_model := store.manifest.pool_labels_by:
        # That column is a model's wherever it turns up, unless sheets have it too.
        column = normalize_name(options.label_column or "")
        if column == normalize_name(pool.label_column or "") != "label" and not (options.checked or name):
            model = model or pool_model
        pool = pool.model_copy(update={"label_column": None})
    if options.confidence_column and not model:
        raise IclError(CONFIDENCE_NEEDS_MODEL)
    read_options = ReadOptions(
        task, pool, options.label_column, options.add_rows, bool(model), options.confidence_column
    )
    submissions, table = _read(source, read_options, store.state, name)
    if not (model or options.checked) and any(one.is_prediction for one in submissions):
        model = PREDICTIONS
        notify(PREDICTIONS_NOTICE)
    if model:
        own = [one for one in submissions if not (one.skipped or one.is_repeated)]
        signed = [
            one._replace(label=undecorated(one.label, task), annotator=model, is_ruling=False) for one in own
        ]
    else:
        if name:
            _refuse_other_names(submissions, name, store.state)
        signed = [
            one._replace(annotator=name or one.annotator, is_ruling=options.ruling or one.is_ruling)
            for one in submissions
        ]
    usual_columns = {normalize_name(column or "") for column in ("", "label", pool.label_column, task.output)}
    is_other_column = normalize_name(options.label_column or "") not in usual_columns

    def review(answers: list[Answer]) -> tuple[list[Answer], list[str]]:
        if model:
            return as_model_labels(answers, model), []
        if options.checked:
            answers = [one.model_copy(update={"confirms": True}) for one in answers]
        if not table:
            return answers, []
        # A table in memory has no name, and is known by its texts.
        origin = f"{table}{digest(sorted(one.key for one in answers))[:12]}" if table == IN_MEMORY else table
        answers, notices = [one.model_copy(update={"table": origin}) for one in answers], list[str]()
        if not options.checked:
            answers, notices = protecting_labels(answers, store.state, is_other_column=is_other_column)
        return answers, [*notices, *describe_effects(answers, store.state)]

    return record(store, signed, new_classes, add_rows=options.add_rows, by_model=bool(model), review=review)


def as_model_labels(answers: Iterable[Answer], model: str) -> list[Answer]:
    return [
        one.model_copy(update={"source": "model", "annotator": model, "holdout": False}) for one in answers
    ]


def record(
    store: BankStore,
    submissions: Sequence[Submission],
    new_classes: Sequence[str] = (),
    *,
    add_rows: bool = False,
    by_model: bool = False,
    review: Callable[[list[Answer]], tuple[list[Answer], list[str]]] = lambda answers: (answers, []),
) -> Recorded:
    """Checks the answers and stores them. `review` returns those that count, and notices."""
    with store.locked():
        before = store.task
        labels = (one.label for one in submissions if one.label and not one.skipped)
        unknown = unknown_classes(changed_task(before, *addition(before, new_classes)), labels)
        changes = addition(before, [*new_classes, *unknown])
        given = _as_answers(
            store, submissions, changed_task(before, *changes), add_rows=add_rows, by_model=by_model
        )
        answers, notices = review(given)
        recorded = store.record(answers, changes)
    if changes:
        report_new_classes(before, store.task, unknown)
    for notice in notices:
        notify(notice)
    return replace(recorded, unchanged=recorded.unchanged + len(given) - len(answers))


def reopen(store: BankStore, example_id: str, annotator: str | None) -> Recorded:
    with store.locked():
        if (example := store.state.by_id.get(as_text(example_id))) is None:
            raise IclError(f"The bank has no answer for the id {example_id!r}.")
        return store.record([Answer.about(example, annotator=checked_name(annotator))])


def withdraw_ruling(store: BankStore, example: Example) -> Recorded:
    """Takes back the ruling that counts, so that what stood before it stands again."""
    with store.locked():
        deciding = store.state.answers.get(example.key, Answers()).deciding
        if not (deciding and deciding.ruling):
            return Recorded(unchanged=1)
        return store.record([Answer.about(example, ruling=True, replaces=(deciding.event,))])


def _read(
    source: Any, options: ReadOptions, state: LabelState, annotator: str | None
) -> tuple[list[Submission], str | None]:
    """Returns the answers, and for a table their `Answer.table`. The others are always deliberate."""
    if is_path(source):
        return read_file(source, options), digest(str(user_path(source).resolve()))[:12]
    if is_data_frame(source) or is_instance(source, "pandas", "Series"):
        return read_table(source, options), IN_MEMORY
    if isinstance(source, Mapping):
        return [by_id(key, label) for key, label in source.items()], None
    if not isinstance(source, Iterable) or isinstance(source, Set | bytes):
        raise IclError(f"Pass labels as a file, a mapping from ids, a table or a list. Got {source!r:.60}.")
    items = list(source)
    if items and _is_row(items[0], options):
        return read_table(items, options), IN_MEMORY
    pending = state.pending_for(annotator) if annotator else state.pending()
    return _in_pending_order(items, options.task, pending), None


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
    store: BankStore, submissions: Sequence[Submission], task: Task, *, add_rows: bool, by_model: bool
) -> list[Answer]:
    """One for each text and annotator, in the bank's order, so that sorting a sheet changes nothing."""
    matcher = ExampleMatcher(store, submissions, add_rows=add_rows)
    firsts: dict[tuple[str, str], tuple[Answer, str]] = {}
    held_out, problems = set(), list[str]()
    # What a model answers is often no label, which must not block its other answers.
    unread = [] if by_model else problems
    for one in submissions:
        texts = [*one.fields.values(), *one.form.values(), *one.kept.values()]
        limits.check_texts([one.id, one.label, *texts], one.place)
        with located(one.place):
            name = checked_name(one.annotator)
        try:
            example = matcher.match(one)
        except IclError as error:
            is_blank = one.fields and not any(one.fields.values())
            (unread if is_blank else problems).append(f"{one.place}: {error}")
            continue
        try:
            label = None if one.skipped else _read_label(one, task, example)
        except IclError as error:
            unread.append(f"{one.place}: {error}")
            continue
        if one.skipped:
            answer = Answer.about(example, annotator=name, skipped=True, keeps_labels=not one.withdraws)
        else:
            answer = Answer.about(
                example,
                label,
                annotator=name,
                ruling=one.is_ruling,
                suggestion=one.suggestion,
                confidence=one.confidence,
            )
        if one.holdout:
            held_out.add(example.key)
        key = example.key, "" if one.is_ruling else normalize_name(name or "")
        first, place = firsts.setdefault(key, (answer, one.place))
        if first.label != label:
            unread.append(f"{one.place}: the same text has the label {first.label!r:.80} at {place}.")
    if problems:
        more = [f"... and {len(problems) - PROBLEMS_SHOWN} more."] if len(problems) > PROBLEMS_SHOWN else []
        raise IclError("\n".join(["Nothing was recorded.", *problems[:PROBLEMS_SHOWN], *more]))
    report_unread(unread, len(firsts))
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
