"""Records answers in a bank, and changes to its classes. Each call takes the bank's lock."""

from collections.abc import Sequence
from functools import reduce

from icl.bank.exchange.label_import import PROBLEMS_SHOWN, import_labels
from icl.bank.exchange.label_sources import as_text, by_id
from icl.bank.exchange.submission import Submission
from icl.bank.log.classes import (
    addition,
    changed_task,
    renaming,
    report_new_classes,
    require_class,
    unknown_classes,
)
from icl.bank.log.events import ClassChange, DescribeClass, Label, Reopen, Skip
from icl.bank.log.state import LabelState
from icl.bank.pool_files import PoolFiles
from icl.bank.quality.annotators import checked_name
from icl.bank.records import Recorded
from icl.bank.store import BankStore
from icl.core import limits
from icl.core.errors import IclError, located, notify
from icl.core.records import normalize_name, normalize_text
from icl.tasks.task import Task


def class_additions(task: Task, names: Sequence[str]) -> list[ClassChange]:
    if isinstance(names, str):
        raise IclError("Pass the new classes as a list.")
    return addition(task, list(map(as_text, names)))


def task_with_classes(task: Task, names: Sequence[str]) -> Task:
    return reduce(changed_task, class_additions(task, names), task)


def refuse_other_name(submissions: Sequence[Submission], annotator: str | None, state: LabelState) -> None:
    """One person's sheet must not be recorded under another's name. Another program's user may be."""
    known = set(map(normalize_name, state.annotators)) - {normalize_name(annotator or "")}
    for one in submissions if annotator else ():
        if normalize_name(one.annotator or "") in known:
            raise IclError(
                f"{one.place} has the annotator {one.annotator}, not {annotator}. Leave the annotator out."
            )


def signed(
    submissions: Sequence[Submission], annotator: str | None, *, ruling: bool = False
) -> list[Submission]:
    """The answers with this name on them, or else with their own."""
    name = checked_name(annotator)
    others = sorted({normalize_name(one.annotator) for one in submissions if one.annotator})
    if name and len(others) > 1:
        raise IclError(
            f"The labels name their own annotators ({', '.join(others):.80}), so leave the annotator out."
        )
    result = []
    for one in submissions:
        with located(one.place):
            result.append(
                one._replace(annotator=name or checked_name(one.annotator), is_ruling=ruling or one.is_ruling)
            )
    return result


def record_submissions(
    store: BankStore,
    submissions: Sequence[Submission],
    new_classes: Sequence[str] = (),
    *,
    add_rows: bool = False,
    report_replaced: bool = False,
) -> Recorded:
    """Checks the answers and stores them, all or none.

    With `report_replaced`, a notice lists the earlier labels that these answers replace.
    """
    with store.locked():
        before, state = store.task, store.state
        labels = (one.label for one in submissions if one.label and not one.skipped)
        unknown = unknown_classes(task_with_classes(before, new_classes), labels)
        changes = class_additions(before, [*new_classes, *unknown])
        task = reduce(changed_task, changes, before)
        pool = PoolFiles(store.path, store.manifest.pool)
        answers, held_out = import_labels(submissions, task, state, pool, add_rows=add_rows)
        if any(one.is_prediction for one in submissions):
            answers = _only_unlabelled(answers, state)
        restored = [
            one.example.id
            for one in answers
            if isinstance(one, Label)
            and state.is_open(one.example)
            and state.reopened.get(one.example.key) == one.label
        ]
        replaced = _describe_replaced(answers, state)
        overruled = [
            one.example.id for one in answers if isinstance(one, Skip) and one.example.key in state.labels
        ]
        recorded = store.record(answers, changes, held_out)
    if changes:
        report_new_classes(before, task, unknown)
    if replaced and report_replaced:
        notify(f"{len(replaced)} earlier labels were replaced: {'; '.join(replaced[:PROBLEMS_SHOWN])}.")
    if restored and report_replaced:
        notify(
            f"{len(restored)} examples that were reopened got the same label again, such as {restored[0]}. "
            "If this was an old sheet, reopen their class once more."
        )
    if overruled and report_replaced:
        notify(
            f"{len(overruled)} skipped examples have a label, which stays: "
            f"{', '.join(overruled[:PROBLEMS_SHOWN])}."
        )
    return recorded


def skip_example(store: BankStore, example_id: str, annotator: str | None) -> Recorded:
    submissions = signed([by_id(example_id, "")._replace(skipped=True)], annotator)
    with store.locked():
        pool = PoolFiles(store.path, store.manifest.pool)
        (skip,), _ = import_labels(submissions, store.task, store.state, pool, add_rows=False)
        # One that has nothing to withdraw here must not withdraw a label that a merge brings in.
        withdraws = skip.example.key in store.state.labels
        return store.record([Skip(skip.example, skip.annotator, withdraws)])


def reopen_example(store: BankStore, example_id: str, annotator: str | None) -> Recorded:
    with store.locked():
        if (example := store.state.by_id.get(as_text(example_id))) is None:
            raise IclError(f"The bank has no answer for the id {example_id!r}.")
        return store.record([Reopen(example, checked_name(annotator))])


def reopen_class(store: BankStore, name: str) -> Recorded:
    with store.locked():
        label, state = require_class(store.task, as_text(name)), store.state
        labelled = [*state.labelled(), *state.labelled(holdout=True)]
        return store.record(
            [
                Reopen(demo.example)
                for demo in labelled
                if label in store.task.output_type.labels_in(demo.output)
            ]
        )


def rename_class(store: BankStore, name: str, new_name: str) -> None:
    with store.locked():
        store.record([], renaming(store.task, as_text(name), as_text(new_name)))


def describe_class(store: BankStore, name: str, description: str) -> None:
    if not isinstance(description, str):
        raise IclError(f"A description is a text. Got {description!r:.60}.")
    limits.check_texts([description], "The description")
    with store.locked():
        change = DescribeClass(require_class(store.task, as_text(name)), normalize_text(description))
        if store.task.descriptions.get(change.name, "") != change.description:
            store.record([], [change])


def _only_unlabelled(answers: list[Label | Skip], state: LabelState) -> list[Label | Skip]:
    """A model's outputs replace no person's label, and in the hold-out they would only flatter it."""
    taken = state.holdout | state.labels.keys()
    kept = [one for one in answers if one.example.key not in taken]
    if any(
        isinstance(one, Label) and state.labels.get(one.example.key) != one.label
        for one in answers
        if one.example.key in taken
    ):
        notify(
            f"{len(answers) - len(kept)} predictions are left out, "
            "since their texts are labelled or in the hold-out. To change those, use a column `label`."
        )
    return kept


def _describe_replaced(answers: Sequence[Label | Skip], state: LabelState) -> list[str]:
    descriptions = []
    for answer in answers:
        earlier = state.answers.get(answer.example.key)
        if earlier and isinstance(answer, Label) and not answer.is_ruling:
            old = earlier.label
            if answer.annotator and (earlier.votes or earlier.ruling is not None):
                old = earlier.votes.get(state.spelling(answer.annotator))
            if old is not None and old != answer.label:
                descriptions.append(f"{answer.example.id} from {old!r:.40} to {answer.label!r:.40}")
    return descriptions
