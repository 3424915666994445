"""Finds the tables in a folder or a zip file that holds one table in parts."""

import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

from icl.core import limits
from icl.core.errors import IclError, first_line
from icl.core.files import reading
from icl.data.argilla import RECORDS_FILE, SETTINGS_FILE
from icl.data.plain_text import TEXT_FILE_ENDINGS

_ZIPPED_ENDINGS = (".csv", ".tsv", ".json", ".jsonl")
#: pandas writes a table without rows as a line break or as [].
_EMPTY_TABLE_BYTES = 2


def folder_parts(folder: Path) -> list[Path]:
    """Argilla's records, or the Parquet files in order. Empty if the folder is one of text files."""
    if (folder / RECORDS_FILE).is_file() and (folder / SETTINGS_FILE).is_file():
        return [folder / RECORDS_FILE]
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    # Spark keeps its own files under names that start with an underscore.
    names = [name for name in names if not any(part.startswith((".", "_")) for part in name.parts)]
    parts = [name for name in names if name.suffix.lower() == ".parquet"]
    # A README may lie among the parts.
    if len(parts) < sum(name.suffix.lower() in TEXT_FILE_ENDINGS for name in names):
        return []
    _refuse_splits(parts, folder)
    in_order = sorted(parts, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name.as_posix()))
    return [folder / name for name in in_order]


def partition_cells(part: PurePath) -> dict[str, str]:
    """The cells that a part's path gives for all of its rows, as in label=billing/0.parquet."""
    pairs = (name.split("=", 1) for name in part.parent.parts if "=" in name)
    return {
        unquote(key): "" if cell == "__HIVE_DEFAULT_PARTITION__" else unquote(cell) for key, cell in pairs
    }


def unzipped_tables(path: Path) -> Iterator[tuple[str, Path, str]]:
    """Yields each table's name, a copy of it, and whose it is: doccano writes a file for each annotator."""
    try:
        with reading(path), ZipFile(path) as archive, TemporaryDirectory() as folder:
            limits.check_unpacked(sum(member.file_size for member in archive.infolist()), path)
            by_name = {
                name: member
                for member in archive.infolist()
                if (name := PurePosixPath(member.filename)).suffix.lower() in _ZIPPED_ENDINGS
                and member.file_size > _EMPTY_TABLE_BYTES
                and not any(part.startswith((".", "__MACOSX")) for part in name.parts)
            }
            if not by_name:
                raise IclError(f"{path} holds no CSV or JSON file with any rows.")
            _refuse_splits(list(by_name), path)
            for name in sorted(by_name):
                copy = Path(folder, f"table{name.suffix.lower()}")
                with archive.open(by_name[name]) as packed, copy.open("wb") as file:
                    shutil.copyfileobj(packed, file)
                yield str(name), copy, name.stem if len(by_name) > 1 else ""
    except (BadZipFile, NotImplementedError, RuntimeError, zlib.error) as error:
        raise IclError(f"{path}: not a zip file, or one with a password: {first_line(error)}") from None


def _refuse_splits(names: Sequence[PurePath], place: Path) -> None:
    words = {word for name in names for word in re.findall("[a-z]+", name.as_posix().lower())}
    if "train" in words and not words.isdisjoint(["test", "validation", "val", "dev"]):
        raise IclError(f"{place} holds several splits. Name the file of one, or write hf:FOLDER:SPLIT.")
