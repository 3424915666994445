"""Reads rows from any source: a file, a hub data set, a WILDS folder, or a table in memory."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from icl.core import limits
from icl.core.errors import IclError
from icl.core.files import encoding_of, lines_of, reading, user_path
from icl.data.arrow import local_csv_files, read_hub, read_parquet
from icl.data.delimited import read_delimited
from icl.data.json_tables import read_json
from icl.data.objects import read_object
from icl.data.plain_text import read_folder, read_text_file
from icl.data.rows import Columns, Row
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
    keep_bad_rows: bool = False,
) -> Iterator[Row]:
    """Streams the named columns as text, and `with_others` the rest too.

    `split` applies to a hub or WILDS data set that names none. A row that cannot be read raises, unless
    `keep_bad_rows` is set: then it comes with its `problem`.
    """
    columns = Columns(required, optional, with_others)
    rows = (
        _read_named(os.fspath(source), columns, split, encoding_of(source))
        if is_path(source)
        else read_object(source, columns)
    )
    for row in rows:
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


def is_spreadsheet(source: Source) -> bool:
    """Whether it is a file that spreadsheets open, whose cells may have a guard against formulas."""
    name = source_name(source).lower().removesuffix(".gz")
    return name.endswith((".csv", ".tsv", ".txt", ".xlsx"))


def _read_named(source: str, columns: Columns, split: str, encoding: str) -> Iterator[Row]:
    path = user_path(source)
    name = path.name.lower()
    if source.startswith("hf:") and (files := local_csv_files(source, split)):
        # `datasets` would read None and NA as empty cells, and 007 as 7.
        rows = (row for file in files for row in _read_named(file, columns, split, encoding))
        yield from (row._replace(number=number) for number, row in enumerate(rows, 1))
    elif source.startswith("hf:"):
        yield from read_hub(source, columns, split)
    elif source.startswith("wilds:") or is_wilds_folder(path):
        yield from read_wilds(source, columns, split)
    elif path.is_dir():
        yield from read_folder(path, columns, encoding)
    elif name.endswith((".parquet", ".xlsx")):
        with reading(path):
            yield from (read_workbook if name.endswith(".xlsx") else read_parquet)(path, columns)
    elif read := _TEXT_READERS.get(Path(name.removesuffix(".gz")).suffix):
        with lines_of(path, encoding) as file:
            yield from read(file, source, columns)
    else:
        raise IclError(
            f"{path}: unknown format. Use .csv, .tsv, .txt, .json or .jsonl (also .gz), .xlsx, .parquet, a "
            "folder of text files, or hf:ID."
        )
