"""Brings the labels, classes and rounds of another copy of a bank into this one."""

from collections import Counter
from collections.abc import Mapping, Set

from icl.bank import migrations
from icl.bank.log.classes import addition
from icl.bank.log.events import Answer, LogEntry, as_json, timed
from icl.bank.log.state import LabelState
from icl.bank.store import BankStore
from icl.core.errors import NAMES_LISTED, IclError, notify
from icl.core.records import Output
from icl.tasks.task import Task


def merge_banks(store: BankStore, other: BankStore) -> dict[str, int]:
    """Returns how many `answers` and `rounds` were new. Merging again adds only what is missing still."""
    with store.locked():
        _require_copies(store, other)
        ours = store.entries()
        task, labels, holdout = store.task, store.state.labels.copy(), store.state.holdout.copy()
        # Counted, since a log can have the same line twice.
        have = Counter(as_json(entry.event) for entry in ours)
        new = []
        for entry in other.entries():
            have[text := as_json(entry.event)] -= 1
            if have[text] < 0:
                new.append(entry)
        changes = timed(addition(task, migrations.classes_outside_log(other.manifest, task)))
        # Tried first, so that a bank that could not be opened is never written.
        added = [LogEntry("", other.name, change) for change in changes]
        together = sorted([*added, *ours, *new], key=lambda entry: entry.time)
        LabelState(store.manifest.task).apply_entries(together)

        known = [record for _, record in store.round_records()]
        rounds = [record for _, record in other.round_records() if record not in known]
        # The rounds come first, since they say which examples are held out.
        store.add_rounds(rounds)
        store.append([entry.event for entry in (*added, *new)])
        _report_changes(task, labels, holdout, store.state)
    if other.manifest.pool.digest != store.manifest.pool.digest:
        notify(f"{other.name} has another pool. This bank keeps its own, and has the other's labelled rows.")
    return {"answers": sum(isinstance(entry.event, Answer) for entry in new), "rounds": len(rounds)}


def _report_changes(task: Task, labels: Mapping[str, Output], holdout: Set[str], after: LabelState) -> None:
    """Says what became of the classes and labels that the bank had before."""
    now = {name: after.task.output_type.find_class(name) for name in task.classes}
    sources = Counter(now.values())
    if changes := [
        f"{name!r} {'is merged into' if sources[new] > 1 else 'is now'} {new!r}"
        for name, new in now.items()
        if new != name
    ]:
        notify(f"The copy changed classes: {'; '.join(changes)}.")
    current = after.task.output_type.in_current_names
    changed = [key for key, label in labels.items() if after.labels.get(key) != current(label)]
    for keys, what in (
        ([key for key in changed if key in after.labels], "have another label now"),
        (
            [key for key in changed if key not in after.labels],
            "were reopened or skipped later in the copy, and lost their label",
        ),
        (
            [key for key in labels if key in after.holdout and key not in holdout],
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
