"""Reads and appends to labels.jsonl. A label is on the disk before the call that records it returns."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from icl.bank.formats import LogLine
from icl.core.errors import IclError, notify, validating
from icl.core.files import reading, stored_bytes, writing


def read_log(path: Path) -> Iterator[tuple[str, LogLine]]:
    """Yields each line after its place, which is the file and line number for messages.

    A last line that a crash cut short is ignored: its call never returned.
    """
    with reading(path):
        content = stored_bytes(path)
        lines = content[: _length_of_complete_lines(content)].decode("utf-8-sig").split("\n")
    for number, line in enumerate(lines, 1):
        if line.strip():
            place = f"{path}, line {number}"
            with validating(place):
                yield place, LogLine.model_validate_json(line)


def append_log(path: Path, lines: Sequence[LogLine]) -> None:
    """Appends the lines, or none of them if the write fails. The caller holds the bank's lock."""
    records = (line.model_dump(exclude_defaults=True) | {"time": line.time} for line in lines)
    addition = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    with writing(path), path.open("r+b", buffering=0) as file:
        content = file.readall()
        end = _length_of_complete_lines(content)
        if content[end:].strip():
            notify(f"{path} ended in an unfinished line, which is dropped: {content[end:]!r:.200}")
        if not content.endswith(b"\n", 0, end) and end:
            addition = b"\n" + addition
        try:
            file.truncate(file.seek(end))
            while addition:
                addition = addition[file.write(addition) :]
            os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(end)
            raise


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
