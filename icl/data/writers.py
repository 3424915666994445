"""Streams rows to a JSONL, CSV or Parquet file.

In CSV, a cell that a spreadsheet would take for a formula gets a guard, which readers take off again.
"""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

from icl.core.errors import IclError
from icl.core.files import replacing
from icl.core.installation import require_library
from icl.core.records import output_text

TABLE_FORMATS = ("jsonl", "csv", "parquet")
ROWS_PER_GROUP = 4096
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
#: What a spreadsheet shows for a formula that failed: #N/A, #NAME?, #DIV/0!, or LibreOffice's Err:502.
FORMULA_ERROR = re.compile(r"#(N/A|(NAME|NOM)\?|[A-Z/0]+!)|Err:\d+")


def table_format(path: Path) -> str:
    """Return the format that the file's extension names."""
    extension = path.suffix.lower()[1:]
    if extension not in TABLE_FORMATS:
        raise IclError(f"{path}: the name must end in .jsonl, .csv or .parquet.")
    return extension


def write_table(
    path: Path, kind: str, columns: Mapping[str, object], rows: Iterable[Mapping[str, object]]
) -> None:
    """Write rows atomically in the format `kind`.

    `columns` maps each name to an example value, from which Parquet infers the column's type. There, a dict
    in a column of texts is written as JSON.
    """
    if kind == "csv":
        write_csv(path, list(columns), rows, bom=True)
    elif kind == "jsonl":
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        require_library("pyarrow")
        import pyarrow
        import pyarrow.parquet

        schema = pyarrow.Table.from_pylist([columns]).schema
        texts = [name for name, sample in columns.items() if isinstance(sample, str)]
        stream = (
            {**row, **{name: output_text(row[name]) for name in texts if isinstance(row[name], dict)}}
            for row in rows
        )
        with replacing(path) as temporary, pyarrow.parquet.ParquetWriter(temporary, schema) as writer:
            while group := list(islice(stream, ROWS_PER_GROUP)):
                writer.write_table(pyarrow.Table.from_pylist(group, schema))


def write_csv(
    path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]], *, bom: bool = False
) -> None:
    """Write a CSV file atomically. `bom` adds the byte order mark by which Excel recognises UTF-8."""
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
    """Remove the leading apostrophe that kept a cell from being read as a formula."""
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell


def _as_spreadsheet_text(value: object) -> object:
    """Encode lists and dicts as JSON, and put an apostrophe before text that looks like a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _needs_guard(value) else value


def _needs_guard(text: str) -> bool:
    """A text that only looks guarded gets a guard too, so that taking one off always gives the text back."""
    return text.lstrip("'").startswith(FORMULA_STARTS)
