"""Reading files with clear errors, and writing them whole or not at all."""

import gzip
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from icl.core import limits
from icl.core.errors import IclError

BLOCK = 2**22


def user_path(name: str | Path) -> Path:
    """With `~` for the home folder. A name such as Excel's `~$book.xlsx` stays as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file and the cause when it cannot be read."""
    try:
        yield
    except UnicodeDecodeError:
        raise IclError(f"{path}: the encoding is not UTF-8. Save the file again as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise IclError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def lines_of(path: Path) -> Iterator[TextIO]:
    """An open text file, packed if it ends in .gz. A quick first pass refuses one that is past a limit."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path), opener(path, "rt", encoding="utf-8-sig") as file:
        size = lines = line_length = 0
        # A pipe can be read only once.
        while path.is_file() and (block := file.read(BLOCK)):
            limits.check_unpacked(size := size + len(block), path)
            if line_length + len(block.partition("\n")[0]) > limits.LINE_CHARACTERS:
                most = f"{limits.LINE_CHARACTERS:,} characters"
                raise IclError(f"{path}, line {lines + 1}: the line is over the limit of {most}.")
            limits.check_rows(lines := lines + block.count("\n"), path)
            line_length = len(block.rpartition("\n")[2]) + line_length * ("\n" not in block)
        if size:
            file.seek(0)
        yield file


def stored_bytes(path: Path) -> bytes:
    """A whole file of a bank or a run, unpacked if it ends in .gz."""
    with reading(path):
        if path.exists() and not path.is_file():
            raise IclError(f"{path} is not a plain file.")
        if path.suffix != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            while file.read(BLOCK):
                limits.check_unpacked(file.tell(), path)
            file.seek(0)
            return file.read()


def inside(folder: Path, *parts: str) -> Path:
    """A path to write to, in a folder that may be someone else's and hold links."""
    path = folder.joinpath(*parts)
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise IclError(f"{path} is a link that leads out of {folder}. Replace it with a copy.")
    return path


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


def write_atomic(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: object) -> None:
    write_atomic(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")
