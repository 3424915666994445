"""Reading users' YAML, and writing files whole or not at all."""

import csv
import io
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from icl.core.errors import IclError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file and the cause when it cannot be read."""
    try:
        yield
    except UnicodeDecodeError:
        raise IclError(f"{path}: the encoding is not UTF-8. Save the file again as UTF-8.") from None
    except (OSError, EOFError) as error:
        raise IclError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def read_yaml(path: Path, *, strings_only: bool = False) -> dict[str, Any]:
    """A YAML mapping. With `strings_only`, `007`, `1.0` and `null` stay as written."""
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    try:
        content = YAML(typ="base" if strings_only else "safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        hint = " The file holds a no-break space; retype it." if "\xa0" in text else ""
        raise IclError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}.{hint}") from None
    if not isinstance(content, dict):
        raise IclError(f"{path}: expected lines of the form `key: value`.")
    return content


def write_atomic(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    write_atomic(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_as_spreadsheet_text(row[column]) for column in columns] for row in rows)
    write_atomic(path, buffer.getvalue())


def _as_spreadsheet_text(value: object) -> object:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
