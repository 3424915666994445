"""Brings the labels, classes and rounds of another copy of a bank into this one."""

from collections import Counter
from collections.abc import Mapping, Set

from icl.bank.exchange.label_import import PROBLEMS_SHOWN
from icl.bank.formats import ClassLine, LogLine, RoundRecord
from icl.bank.log.classes import addition, current_label
from icl.bank.log.file import LogEntry, as_json, timed
from icl.bank.log.state import LabelState
from icl.bank.rounds import save_round
from icl.bank.store import BankStore, apply_entries
from icl.core.errors import IclError, notify
from icl.core.records import Output
from icl.tasks.task import Task


def merge_banks(store: BankStore, other: BankStore) -> dict[str, int]:
    """Returns how many `answers` and `rounds` were new. Merging again adds only what is missing still."""
    with store.locked():
        _require_copies(store, other)
        ours = store.entries()
        task, labels, holdout = store.task, store.state.labels.copy(), store.state.holdout.copy()
        # Counted, since an older format can have the same line twice.
        have = Counter(as_json(entry.line) for entry in ours)
        new = []
        for entry in other.entries():
            have[text := as_json(entry.line)] -= 1
            if have[text] < 0:
                new.append(entry)
        lines: list[LogLine] = [*_classes_in_manifest(store, other), *(entry.line for entry in new)]
        # Tried first, so that a bank that could not be opened is never written.
        added = [LogEntry("", str(other.path), line) for line in lines[: len(lines) - len(new)]]
        apply_entries(
            LabelState(store.manifest.task), sorted([*added, *ours, *new], key=lambda entry: entry.time)
        )

        known = [record for _, record in store.round_records()]
        rounds: list[RoundRecord] = [record for _, record in other.round_records() if record not in known]
        if any(record.time for record in rounds):
            store.require_newest_format()
        # The rounds come first, since they say which examples are held out.
        for record in rounds:
            save_round(store, record)
        store.refresh()
        store.append(lines)
        _report_changes(task, labels, holdout, store.state)
    if other.manifest.pool.digest != store.manifest.pool.digest:
        notify(f"{other.path} has another pool. This bank keeps its own, and has the other's labelled rows.")
    return {"answers": sum(not isinstance(line, ClassLine) for line in lines), "rounds": len(rounds)}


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
    changed = [
        key for key, label in labels.items() if after.labels.get(key) != current_label(after.task, label)
    ]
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
                f"{', '.join(after.by_text[key].id for key in keys[:PROBLEMS_SHOWN])}."
            )


def _classes_in_manifest(store: BankStore, other: BankStore) -> list[LogLine]:
    """An older icl-kit wrote new classes to bank.json."""
    task = store.task
    missing = [name for name in other.manifest.task.classes if not task.output_type.find_class(name)]
    return timed(list(map(ClassLine.of, addition(task, missing))))


def _require_copies(store: BankStore, other: BankStore) -> None:
    ours, theirs = store.task, other.task
    if (ours.inputs, type(ours.output_type), ours.schema) != (
        theirs.inputs,
        type(theirs.output_type),
        theirs.schema,
    ):
        raise IclError(
            f"{other.path} has other inputs or another kind of output, so it is no copy of this bank."
        )
    first_classes = store.manifest.task.classes, other.manifest.task.classes
    if all(first_classes) and set(first_classes[0]).isdisjoint(first_classes[1]):
        raise IclError(f"{other.path} was made with other classes, so it is no copy of this bank.")
    for example in other.state.known():
        if store.state.by_id.get(example.id, example).key != example.key:
            raise IclError(
                f"The id {example.id!r} stands for another text in {other.path}, "
                "so it is no copy of this bank. "
                "Export its labels, and read them with `icl label --add-rows`."
            )
