"""Reading users' YAML, and writing files whole or not at all."""

import csv
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from icl.core.errors import IclError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file and the cause when it cannot be written."""
    try:
        yield
    except OSError as error:
        raise IclError(f"{path}: cannot be written: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft, which takes the place of `path` only once it is whole and on the disk."""
    if path.is_dir():
        raise IclError(f"{path} is a folder. Name a file.")
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
            _sync_folder(path.parent)
        finally:
            draft.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """So that a new name outlasts a power cut. Windows and some network disks cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomic(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: object) -> None:
    write_atomic(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def write_csv(
    path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]], *, bom: bool = False
) -> None:
    """Excel takes a file for UTF-8 only if it has a `bom`."""
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig" if bom else "utf-8", newline="") as file,
    ):
        stream_csv(file, columns, rows)


def stream_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(map(_as_spreadsheet_text, columns))
    writer.writerows([_as_spreadsheet_text(row[column]) for column in columns] for row in rows)


def from_spreadsheet_text(cell: str) -> str:
    """Without the apostrophe that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _as_spreadsheet_text(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
