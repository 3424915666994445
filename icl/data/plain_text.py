"""Reads plain texts: a .txt file with one to a line, or a folder with one to a file."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

from icl.core import limits
from icl.core.errors import IclError, notify
from icl.core.files import lines_of
from icl.core.records import normalize_name
from icl.data.delimited import read_delimited
from icl.data.rows import HEADER_SEARCH_LINES, Columns, Row, cell_text

#: The tab comes first, so that the texts of a single column keep their commas.
SEPARATORS = "\t,;|"
TEXT_FILE_ENDINGS = (".txt", ".text", ".md")
#: Beside its text, a file has these columns: its path in the folder, and the folder that it lies in.
FILE_COLUMNS = ("id", "folder")


def read_text_file(file: TextIO, name: str, columns: Columns) -> Iterator[Row]:
    """It is a table if its first line names the column, or a later line names it among others."""
    start = [
        line[: limits.NAME_CHARACTERS * 100] for line in islice(file, HEADER_SEARCH_LINES) if line.strip()
    ]
    file.seek(0)
    is_table = len(columns.required) != 1 or not start
    if is_table or any(_names_column(line, columns, alone=not number) for number, line in enumerate(start)):
        yield from read_delimited(file, name, columns, SEPARATORS)
        return
    (column,) = columns.required
    lines = ((line_number, line) for line_number, line in enumerate(file, 1) if line.strip())
    for line_number, line in lines:
        place = f"{name}, line {line_number}"
        if line_number <= HEADER_SEARCH_LINES and normalize_name(line) == normalize_name(column):
            notify(f"{place} is read as a text. If it is the header, delete the lines above it.")
        yield Row(line_number, place, {column: cell_text(line)})


def _names_column(line: str, columns: Columns, *, alone: bool) -> bool:
    for separator in SEPARATORS:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if columns.names_found(cells)[0] and (alone or sum(bool(cell.strip()) for cell in cells) > 1):
            return True
    return False


def read_folder(folder: Path, columns: Columns, encoding: str) -> Iterator[Row]:
    """Each text file in the folder or below it is a row. Hidden files are passed over."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    texts = [name for name in names if name.suffix.lower() in TEXT_FILE_ENDINGS]
    if not texts:
        raise IclError(
            f"{folder} has no {' or '.join(TEXT_FILE_ENDINGS)} file. Name a table in it, "
            "or write hf:FOLDER or wilds:FOLDER for such a data set."
        )
    if others := sorted(set(names) - set(texts)):
        notify(f"{len(others)} files in {folder} are not text files, and are left out, such as {others[0]}.")
    text_column = next((name for name in columns.required if name not in FILE_COLUMNS), "text")
    positions = columns.locate([text_column, *FILE_COLUMNS], str(folder))
    for number, name in enumerate(texts, 1):
        with lines_of(folder / name, encoding) as file:
            cells = file.read(limits.TEXT_CHARACTERS + 1), name.as_posix(), "/".join(name.parts[:-1])
        limits.check_length(len(cells[0]), folder / name)
        yield Row(
            number, str(folder / name), {column: cell_text(cells[at]) for column, at in positions.items()}
        )
