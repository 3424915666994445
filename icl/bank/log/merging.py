"""Brings the labels, classes and rounds of another copy of a bank into this one."""

from collections import Counter

from icl.bank import migrations
from icl.bank.log.answers import Answers
from icl.bank.log.events import Answer, LogEntry, as_line
from icl.bank.log.state import LabelState
from icl.bank.store import BankStore
from icl.core.errors import NAMES_LISTED, IclError, notify


def merge_banks(store: BankStore, other: BankStore) -> dict[str, int]:
    """Returns how many `answers` and `rounds` were new. Merging again adds only what is missing still."""
    with store.locked():
        _require_copies(store, other)
        before = LabelState(store.manifest.task)
        before.apply_entries(ours := store.entries())
        before.holdout |= store.state.holdout
        have = {as_line(entry.event) for entry in ours}
        added = migrations.classes_outside_log(other.manifest, before.classes)
        new = [LogEntry(other.name, change) for change in added]
        new += {line: one for one in other.entries() if (line := as_line(one.event)) not in have}.values()
        # Tried first, so that a bank that could not be opened is never written.
        LabelState(store.manifest.task).apply_entries([*ours, *new])

        known = [record for _, record in store.round_records()]
        rounds = [record for _, record in other.round_records() if record not in known]
        # The rounds come first, since they say which examples are held out.
        store.add_rounds(rounds)
        store.append([entry.event for entry in new])
        _report_changes(before, store.state)
    if other.manifest.pool.digest != store.manifest.pool.digest:
        notify(f"{other.name} has another pool. This bank keeps its own, and has the other's labelled rows.")
    answers = {entry.event.event for entry in new if isinstance(entry.event, Answer)} - before.events
    return {"answers": len(answers), "rounds": len(rounds)}


def _report_changes(before: LabelState, after: LabelState) -> None:
    """Says what became of the classes and labels that the bank had before."""
    now = {name: after.classes.name_of(before.classes.id_of(name)) for name in before.task.classes}
    sources = Counter(now.values())
    changes = [
        f"{name!r} {'is merged into' if sources[new] > 1 else 'is now'} {new!r}"
        for name, new in now.items()
        if new != name
    ]
    changes += [
        f"{now[name]!r} is no longer described as {description!r:.80}"
        for name, description in before.task.descriptions.items()
        if after.task.descriptions.get(now[name]) != description
    ]
    if changes:
        notify(f"The copy changed classes: {'; '.join(changes)}.")
    if numbered := [name for name in after.task.classes if not after.classes.has_name(name)]:
        notify(
            f"The copies gave one name to different classes, which stay apart: "
            f"{', '.join(map(repr, numbered))}. Rename or merge them with `icl classes --rename`."
        )
    conflicts = [
        key
        for key, answers in after.answers.items()
        if answers.is_conflict and not before.answers.get(key, Answers()).is_conflict
    ]
    changed = [
        key
        for key, label in before.labels.items()
        if after.labels.get(key) != after.classes.label_in_names(before.classes.label_in_ids(label))
        and not after.answers[key].is_conflict
    ]
    for keys, what in (
        (conflicts, "are conflicts now"),
        ([key for key in changed if key in after.labels], "have another label now"),
        (
            [key for key in changed if key not in after.labels],
            "were reopened or skipped later in the copy, and lost their label",
        ),
        (
            [key for key in before.labels if key in after.holdout and key not in before.holdout],
            "are held out in the copy, and so no longer demonstrations",
        ),
    ):
        if keys:
            notify(
                f"{len(keys)} examples {what}: "
                f"{', '.join(after.by_text[key].id for key in keys[:NAMES_LISTED])}."
            )


def _require_copies(store: BankStore, other: BankStore) -> None:
    ours, theirs = ((task.inputs, type(task.output_type), task.schema) for task in (store.task, other.task))
    if ours != theirs:
        raise IclError(
            f"{other.name} has other inputs or another kind of output, so it is no copy of this bank."
        )
    first_classes = store.manifest.task.classes, other.manifest.task.classes
    if all(first_classes) and set(first_classes[0]).isdisjoint(first_classes[1]):
        raise IclError(f"{other.name} was made with other classes, so it is no copy of this bank.")
    for example in other.state.known():
        if store.state.by_id.get(example.id, example).key != example.key:
            raise IclError(
                f"The id {example.id!r} stands for another text in {other.name}, "
                "so it is no copy of this bank. "
                "Export its labels, and read them with `icl label --add-rows`."
            )
