"""Reads rows from any source: a file, a hub data set, a WILDS folder, or a table in memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from icl.core import limits
from icl.core.errors import IclError
from icl.core.files import encoding_of, lines_of, reading, user_path
from icl.data.argilla import settings_cells
from icl.data.arrow import local_csv_files, read_hub, read_parquet
from icl.data.containers import folder_parts, partition_cells, unzipped_tables
from icl.data.delimited import read_delimited
from icl.data.json_tables import read_json
from icl.data.objects import read_object
from icl.data.plain_text import read_folder, read_text_file
from icl.data.rows import TOOL_ANNOTATOR, Columns, Row
from icl.data.wilds import is_wilds_folder, read_wilds
from icl.data.workbook import read_workbook

#: A file's path, `hf:ID`, `wilds:FOLDER`, or a table in memory such as a DataFrame or a list.
Source = str | Path | Any


_TEXT_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_text_file,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
}


def read_rows(
    source: Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    split: str = "train",
    with_others: bool = False,
    marks: Sequence[str] = (),
    keep_bad_rows: bool = False,
) -> Iterator[Row]:
    """Streams the named columns as text, and `with_others` the rest too. See `Columns` for `marks`.

    `split` applies to a hub or WILDS data set that names none. A row that cannot be read raises, unless
    `keep_bad_rows` is set: then it comes with its `problem`, and a sheet's empty rows count in the numbers.
    """
    columns = Columns(required, optional, with_others, marks)
    rows = (
        _read_named(os.fspath(source), columns, split, encoding_of(source))
        if is_path(source)
        else read_object(source, columns)
    )
    # Runs have stored these numbers as ids.
    for row in _renumbered(rows) if is_spreadsheet(source) and not keep_bad_rows else rows:
        try:
            if row.problem:
                raise IclError(row.problem)
            limits.check_texts(row.cells.values(), row.place)
        except IclError as error:
            if not keep_bad_rows:
                raise
            row = Row(row.number, row.place, {}, str(error))
        yield row


def is_path(source: Source) -> bool:
    """Whether the source is given by name, and is not a table in memory."""
    return isinstance(source, str | os.PathLike)


def source_name(source: Source) -> str:
    """What to call the source in a message."""
    return os.fspath(source) if is_path(source) else type(source).__name__


def is_delimited(source: Source) -> bool:
    """Whether it is a file such as CSV, which does not say whether a cell was a number or a text."""
    return _ending(Path(source_name(source))) in (".csv", ".tsv", ".txt")


def is_spreadsheet(source: Source) -> bool:
    """Whether it is a file that spreadsheets open, whose cells may have a guard against formulas."""
    return is_delimited(source) or source_name(source).lower().endswith(".xlsx")


def _read_named(source: str, columns: Columns, split: str, encoding: str) -> Iterator[Row]:
    path = user_path(source)
    name = path.name.lower()
    if source.startswith("hf:") and (files := local_csv_files(source, split)):
        # `datasets` would read None and NA as empty cells, and 007 as 7.
        yield from _renumbered(*(_read_named(file, columns, split, encoding) for file in files))
    elif source.startswith("hf:"):
        yield from read_hub(source, columns, split)
    elif source.startswith("wilds:") or is_wilds_folder(path):
        yield from read_wilds(source, columns, split)
    elif path.is_dir() and (parts := folder_parts(path)):
        yield from _renumbered(*(_read_part(path, part, columns, encoding) for part in parts))
    elif path.is_dir():
        yield from read_folder(path, columns, encoding)
    elif name.endswith((".parquet", ".xlsx")):
        with reading(path):
            yield from (read_workbook if name.endswith(".xlsx") else read_parquet)(path, columns)
    elif name.endswith(".zip"):
        yield from _renumbered(_read_zip(path, columns, encoding))
    elif _ending(path) in _TEXT_READERS:
        yield from _read_text(path, source, columns, encoding, settings_cells(path))
    else:
        raise IclError(
            f"{path}: unknown format. Use .csv, .tsv, .txt, .json or .jsonl (also .gz), .xlsx, .parquet, "
            ".zip, a folder of text or Parquet files, or hf:ID."
        )


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_text(
    path: Path, name: str, columns: Columns, encoding: str, shared: dict[str, str]
) -> Iterator[Row]:
    """Each row gets the `shared` cells too."""
    with lines_of(path, encoding) as file:
        for row in _TEXT_READERS[_ending(path)](file, name, columns):
            row.cells.update(shared)
            yield row


def _read_part(folder: Path, part: Path, columns: Columns, encoding: str) -> Iterator[Row]:
    if _ending(part) != ".parquet":
        yield from _read_text(part, str(part), columns, encoding, settings_cells(part))
        return
    with reading(part):
        yield from read_parquet(part, columns, partition_cells(part.relative_to(folder)))


def _read_zip(path: Path, columns: Columns, encoding: str) -> Iterator[Row]:
    for name, copy, person in unzipped_tables(path):
        yield from _read_text(
            copy, f"{path}/{name}", columns, encoding, {TOOL_ANNOTATOR: person} if person else {}
        )


def _renumbered(*parts: Iterable[Row]) -> Iterator[Row]:
    return (Row(number, *row[1:]) for number, row in enumerate(chain(*parts), 1))
