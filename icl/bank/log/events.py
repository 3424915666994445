"""What can happen to a bank's examples and classes, and labels.jsonl, which has a line for each event.

A label is on the disk before the call that records it returns.
"""

import codecs
import json
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import from_json

from icl.bank.formats import Item, Stored, StoredLabel, item_keys, merge_advice
from icl.core.errors import IclError, notify, validating
from icl.core.files import reading, writing
from icl.core.records import Example, Output

#: So many bytes before a position show whether the file is still the one that was read.
CHECKED_BYTES = 256


class Logged(Stored):
    """What an event gets when it is recorded."""

    #: Its id, which is the same in every copy of the bank.
    event: str = ""
    #: Above the step of every event that its writer had seen: a Lamport clock.
    step: int = 0
    #: For people to read. No result depends on it.
    time: str = ""


class Answer(Logged, Item):
    """What someone said about an example: a label, a skip, or with neither, that answers are taken back.

    In the log, classes are given by their ids.
    """

    label: StoredLabel | None
    #: The example is not to be offered again.
    skipped: bool = False
    #: The skip withdraws no label.
    keeps_labels: bool = False
    #: The example is for estimating accuracy, and will never be a demonstration.
    holdout: bool = False
    #: The digest of the pool that it was drawn from, unless a round says that.
    holdout_pool: str | None = None
    source: Literal["person", "import", "model"] = "person"
    #: The person's or the model's name.
    annotator: str | None = None
    #: The label overrules later answers too.
    ruling: bool = False
    #: A person has looked at the label again, and stands by it.
    confirms: bool = False
    #: How sure the model was, from 0 to 1.
    confidence: float | None = None
    cost: float | None = None
    #: What the model suggested, if the annotator was shown that.
    suggestion: StoredLabel | None = None
    #: For a table's row, a digest of the file's path, or of the texts of a table in memory.
    table: str | None = None
    #: Of the text's answers that its writer had seen, the ids of those that it ends, and of those that stay.
    replaces: tuple[str, ...] = ()
    seen: tuple[str, ...] = ()

    @classmethod
    def about(cls, example: Example, label: Output | None = None, **details: Any) -> Self:
        return cls(**item_keys(example), label=label, **details)

    @property
    def is_vote(self) -> bool:
        return bool(self.annotator) and self.label is not None and not self.ruling


class ClassChange(Logged):
    """A change to one class. In bank.json, two copies' changes could not merge.

    Until it is recorded, it gives classes by their names.
    """

    change: Literal["add", "rename", "merge", "describe"]
    class_id: str
    #: Its name, the class that it becomes part of, or its description.
    to: str


Event = Answer | ClassChange


class LogEntry(NamedTuple):
    #: The file and line number, for messages.
    place: str
    event: Event

    @property
    def order(self) -> tuple[int, str]:
        """The same in every copy, and later than that of any event that it had seen."""
        return self.event.step, self.event.event


@dataclass(frozen=True)
class Position:
    """The end of the finished writes that were read."""

    offset: int = 0
    line_breaks: int = 0
    last_bytes: bytes = b""


@dataclass
class LogContent:
    end: Position
    entries: list[LogEntry] = field(default_factory=list)
    #: The lines that are no events of this format, each after its place.
    older_lines: list[tuple[str, Any]] = field(default_factory=list)


def read_log(path: Path, start: Position) -> LogContent | None:
    """What stands after `start`, or None if the file was changed in another way than by adding lines.

    What a crash left of a write is passed over, since its call never returned. A git merge can move that to
    the middle of the file.
    """
    with reading(path):
        if path.exists() and not path.is_file():
            raise IclError(f"{path} is not a plain file.")
        with path.open("rb") as file:
            file.seek(start.offset - len(start.last_bytes))
            if file.read(len(start.last_bytes)) != start.last_bytes:
                return None
            content = file.read()
    found, units = LogContent(start), dict[str, list[LogEntry]]()
    offset = end = 0
    for number, line in enumerate(content.split(b"\n"), start.line_breaks + 1):
        offset += len(line) + 1
        place = f"{path}, line {number}"
        if (keys := _parse(line, place, is_last=offset > len(content))) is None:
            continue
        if "unit" in keys:
            units.setdefault(str(keys.pop("unit")), []).append(_entry(keys, place))
            continue
        if "commit" in keys:
            found.entries += units.pop(str(keys["commit"]), ())
        elif "event" in keys:
            found.entries.append(_entry(keys, place))
        else:
            found.older_lines.append((place, keys))
        end = min(offset, len(content))
    if content[end:].strip() and not start.offset:
        _notify_dropped(path, content[end:])
    last_bytes = (start.last_bytes + content[max(0, end - CHECKED_BYTES) : end])[-CHECKED_BYTES:]
    found.end = Position(start.offset + end, start.line_breaks + content.count(b"\n", 0, end), last_bytes)
    return found


def new_id() -> str:
    return secrets.token_hex(8)


def as_line(event: Event, **more: str) -> str:
    return json.dumps(event.model_dump(exclude_defaults=True) | more, ensure_ascii=False) + "\n"


def append_log(path: Path, events: Sequence[Event], end: Position) -> None:
    """Appends the events as one unit: several count only once the line that commits them follows.

    The caller holds the lock, and has read to `end`.
    """
    parts = list(map(as_line, events[:1]))
    if len(events) > 1:
        unit = new_id()
        parts = ["".join(as_line(event, unit=unit) for event in events), json.dumps({"commit": unit}) + "\n"]
    if parts and end.offset and not end.last_bytes.endswith(b"\n"):
        parts[0] = "\n" + parts[0]
    with writing(path), path.open("r+b", buffering=0) as file:
        file.seek(end.offset)
        if unfinished := file.readall().strip():
            _notify_dropped(path, unfinished)
        try:
            file.truncate(file.seek(end.offset))
            for part in parts:
                rest = memoryview(part.encode())
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(end.offset)
            raise


def _parse(line: bytes, place: str, *, is_last: bool) -> dict[str, Any] | None:
    """None for a line that is empty or was cut short. An editor may save the last without a line break."""
    # A power cut can leave zeros.
    if not (line := line.removeprefix(codecs.BOM_UTF8).strip(b"\0 \t\r")):
        return None
    try:
        keys = from_json(line)
    except ValueError as error:
        if is_last:
            return None
        if str(error).startswith("EOF"):
            notify(f"{place} is unfinished, and does not count. Complete it or delete it: {line!r:.200}")
            return None
        raise IclError(f"{place} is damaged: {error}.{merge_advice(line.decode(errors='replace'))}") from None
    if not isinstance(keys, dict):
        raise IclError(f"{place} is damaged: it is no JSON object.")
    return keys


def _entry(keys: dict[str, Any], place: str) -> LogEntry:
    with validating(place):
        return LogEntry(place, (ClassChange if "change" in keys else Answer).model_validate(keys))


def _notify_dropped(path: Path, content: bytes) -> None:
    notify(f"{path} ended in an unfinished write, which is dropped: {content.strip()!r:.200}")
