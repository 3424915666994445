"""What can happen to a bank's examples and classes, and labels.jsonl, which has a line for each event.

A label is on the disk before the call that records it returns.
"""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, Self

from icl.bank.formats import Item, Stored, StoredLabel, item_keys, merge_advice
from icl.bank.migrations import is_exact_time
from icl.core.errors import IclError, notify, validating
from icl.core.files import reading, writing
from icl.core.records import Example, Output

#: So many bytes before a position show whether the file is still the one that was read.
CHECKED_BYTES = 256


class Answer(Item):
    """What someone said about an example: a label, a skip, or with neither, that an answer is taken back.

    It replaces that annotator's earlier answer, or without a name all answers so far.
    """

    label: StoredLabel | None
    #: The example is not to be offered again.
    skipped: bool = False
    #: The example is for estimating accuracy, and will never be a demonstration.
    holdout: bool = False
    #: The digest of the pool that it was drawn from, unless a round says that.
    holdout_pool: str | None = None
    annotator: str | None = None
    #: The label overrules later answers too.
    ruling: bool = False
    #: The skip withdraws no label.
    keeps_labels: bool = False
    #: What the model suggested, if the annotator was shown that.
    suggestion: StoredLabel | None = None
    time: str = ""

    @classmethod
    def about(cls, example: Example, label: Output | None = None, **details: Any) -> Self:
        return cls(**item_keys(example), label=label, **details)


class ClassChange(Stored):
    """One of three changes to the classes. In bank.json, two copies' changes could not merge."""

    add_classes: tuple[str, ...] | None = None
    #: The name and the new name. If that is another class's, the two become one.
    rename_class: tuple[str, str] | None = None
    #: The name and the description.
    describe_class: tuple[str, str] | None = None
    time: str = ""


Event = Answer | ClassChange


class LogEntry(NamedTuple):
    #: Its exact time, or else that of the line above it. Times sort as text.
    time: str
    #: The file and line number, for messages.
    place: str
    event: Event


@dataclass(frozen=True)
class Position:
    """The end of the complete lines that were read."""

    offset: int = 0
    line_breaks: int = 0
    last_bytes: bytes = b""
    latest_time: str = ""


def read_log(path: Path, start: Position) -> tuple[list[LogEntry], Position] | None:
    """The entries after `start` in the order of their times, so that merged copies agree whoever merged.

    None if the file was changed in another way than by adding newer lines. A last line that a crash cut
    short is ignored: its call never returned.
    """
    with reading(path):
        if path.exists() and not path.is_file():
            raise IclError(f"{path} is not a plain file.")
        with path.open("rb") as file:
            file.seek(start.offset - len(start.last_bytes))
            if file.read(len(start.last_bytes)) != start.last_bytes:
                return None
            content = file.read()
        end = _length_of_complete_lines(content)
        if content[end:].strip() and not start.offset:
            _notify_dropped(path, content[end:])
        lines = content[:end].decode("utf-8-sig").split("\n")
    entries, time, seen = [], start.latest_time, set()
    for number, text in enumerate(lines, start.line_breaks + 1):
        if text.strip() and text not in seen:
            event = _parse(text, place := f"{path}, line {number}")
            if is_exact_time(event.time):
                time = event.time
                # Merging twice, by git and by command, repeats lines.
                seen.add(text)
            entries.append(LogEntry(time, place, event))
    entries.sort(key=lambda entry: entry.time)
    if entries and entries[0].time < start.latest_time:
        return None
    last_bytes = (start.last_bytes + content[:end][-CHECKED_BYTES:])[-CHECKED_BYTES:]
    latest = entries[-1].time if entries else start.latest_time
    return entries, Position(start.offset + end, start.line_breaks + len(lines) - 1, last_bytes, latest)


def timed(events: Sequence[Event], after: str = "") -> list[Event]:
    """Gives each event a time that is later than all before it, even if this machine's clock is behind."""
    start = datetime.now(UTC)
    with suppress(ValueError):
        start = max(start, datetime.fromisoformat(after) + timedelta(microseconds=1))
    times = (start + timedelta(microseconds=step) for step in range(len(events)))
    return [
        event.model_copy(update={"time": time.isoformat(timespec="microseconds")})
        for event, time in zip(events, times, strict=True)
    ]


def as_json(event: Event) -> str:
    return json.dumps(event.model_dump(exclude_defaults=True), ensure_ascii=False)


def append_log(path: Path, events: Sequence[Event], end: Position) -> None:
    """Appends the events, or none of them if the write fails.

    The caller holds the lock, and has read to `end`.
    """
    addition = "".join(as_json(event) + "\n" for event in events).encode()
    if end.offset and not end.last_bytes.endswith(b"\n"):
        addition = b"\n" + addition
    with writing(path), path.open("r+b", buffering=0) as file:
        file.seek(end.offset)
        if unfinished := file.readall().strip():
            _notify_dropped(path, unfinished)
        try:
            file.truncate(file.seek(end.offset))
            while addition:
                addition = addition[file.write(addition) :]
            os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(end.offset)
            raise


def _parse(text: str, place: str) -> Event:
    if advice := merge_advice(text):
        raise IclError(f"{place} is damaged.{advice}")
    is_change = re.match(r'\s*\{\s*"(add_classes|rename_class|describe_class)"', text)
    with validating(place):
        return (ClassChange if is_change else Answer).model_validate_json(text)


def _notify_dropped(path: Path, content: bytes) -> None:
    notify(f"{path} ended in an unfinished line, which is dropped: {content.strip()!r:.200}")


def _length_of_complete_lines(content: bytes) -> int:
    """Returns how many bytes the complete lines take.

    The last line is complete if it is valid JSON, since an editor may save it without a line break.
    """
    start = content.rfind(b"\n") + 1
    try:
        json.loads(content[start:])
    except ValueError:
        return start
    except RecursionError:
        raise IclError("The last line of labels.jsonl is nested too deeply.") from None
    return len(content)
