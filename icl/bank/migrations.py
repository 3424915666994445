"""Reads what banks of formats 1 to 3 hold. It turns them into the newest format.

Reading changes no file. Each older line becomes the same event in every copy of a bank, so copies can be
migrated at different times, and an old one can be merged in later.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from icl.bank.formats import FORMAT, Manifest, RoundRecord, Stored
from icl.bank.log.answers import Answers
from icl.bank.log.class_ids import Classes
from icl.bank.log.events import Answer, ClassChange, Event, LogEntry
from icl.bank.log.state import LabelState, in_ids
from icl.core.errors import IclError, validating
from icl.core.hashing import digest
from icl.learners.inference_options import default_options
from icl.tasks.task import Task

#: Format 3 has such times, which order its lines and tell them from their like. Older ones have seconds.
_EXACT_TIME = re.compile(r"[2-8]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00")


def current_manifest(content: object, path: Path) -> tuple[Manifest, bool]:
    """The content of any bank.json in the newest format, and whether the file has an older one."""
    if isinstance(content, dict):
        if isinstance(version := content.get("format"), int) and version > FORMAT:
            raise IclError(
                f"{path.parent} has bank format {version}, and this icl-kit reads up to {FORMAT}. "
                "Upgrade icl-kit."
            )
        # Each bank used to name its own default method and model.
        content = {key: value for key, value in content.items() if key != "defaults"}
    with validating(path):
        stored = Manifest.model_validate(content)
    manifest = stored.model_copy(update={"format": FORMAT})
    if not stored.id:
        # The same in every copy, so that git can merge two that were migrated apart.
        manifest = manifest.model_copy(update={"id": digest(stored.task.serialize())[:16]})
    if "pipeline" not in stored.model_fields_set:
        manifest = manifest.model_copy(update={"pipeline": default_options(stored.task)})
    return manifest, stored.format < FORMAT


class _OlderClassChange(Stored):
    add_classes: tuple[str, ...] = ()
    #: If the new name is another class's, the two become one.
    rename_class: tuple[str, str] | None = None
    describe_class: tuple[str, str] | None = None
    time: str = ""

    def changes(self, classes: Classes) -> Iterator[ClassChange]:
        for name in self.add_classes:
            if not classes.has_name(name):
                yield ClassChange(change="add", class_id=name, to=name, time=self.time)
        if self.rename_class:
            name, new = self.rename_class
            is_merge = classes.has_name(new) and classes.id_of(new) != classes.id_of(name)
            yield ClassChange(change="merge" if is_merge else "rename", class_id=name, to=new, time=self.time)
        if self.describe_class:
            name, description = self.describe_class
            yield ClassChange(change="describe", class_id=name, to=description, time=self.time)


def as_entries(older_lines: Sequence[tuple[str, Any]], task: Task) -> list[LogEntry]:
    """The events of one copy's older lines. Each had seen those before it, as those formats took it."""
    state, entries = LabelState(task), list[LogEntry]()
    classes = state.classes

    def add(event: Event, event_id: str, place: str) -> None:
        entries.append(
            LogEntry(place, event.model_copy(update={"event": event_id, "step": len(entries) + 1}))
        )
        state.apply(entries[-1].event, place)

    def add_answer(answer: Answer, event_id: str, place: str) -> None:
        add(in_ids(Answers(state.current_answers(answer.key)).linked(answer), classes), event_id, place)

    for _, line_id, place, line in sorted(_identified(older_lines), key=lambda found: found[0]):
        if isinstance(line, Answer):
            label = classes.label_in_names(classes.label_in_ids(line.label))
            name = line.annotator and state.spelling(line.annotator)
            before = Answers(state.current_answers(line.key))
            # A vote against a settled label brought all earlier votes back, even if it was withdrawn again.
            if line.is_vote and before.is_settled and label != before.label:
                for number, vote in enumerate(one for one in before.current if one.is_vote):
                    add_answer(vote, f"{line_id}.{number}", place)
            add_answer(line.model_copy(update={"label": label, "annotator": name}), line_id, place)
        else:
            for number, change in enumerate(line.changes(classes)):
                add(classes.change_in_ids(change), f"{line_id}.{number}", place)
    return entries


def _identified(
    older_lines: Sequence[tuple[str, Any]],
) -> Iterator[tuple[str, str, str, Answer | _OlderClassChange]]:
    """Each line with its exact time (or that of the line above), an id from its content, and its place."""
    time, copies = "", Counter[str]()
    for place, keys in older_lines:
        with validating(place):
            is_change = keys.keys() & {"add_classes", "rename_class", "describe_class"}
            line = (_OlderClassChange if is_change else Answer).model_validate(keys)
        copies[content := line.model_dump_json(exclude_defaults=True)] += 1
        if _EXACT_TIME.fullmatch(line.time):
            time = line.time
            # Merging twice, by git and by command, repeated lines.
            if copies[content] > 1:
                continue
        yield time, digest(content, copies[content])[:16], place, line


def round_identity(record: RoundRecord, file: Path, position: int) -> object:
    """What two entries share if they are one round. Older rounds have no time, and may be equal by chance."""
    return record.model_dump_json() if record.time else (file, position)


def classes_outside_log(copy: Manifest, classes: Classes) -> list[ClassChange]:
    """Adds the classes that only a copy's bank.json has, which is where older formats added them."""
    return [
        ClassChange(change="add", class_id=name, to=name, event=digest(name)[:16])
        for name in copy.task.classes
        if not classes.has_id(name)
    ]
