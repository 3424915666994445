"""One entry point for every source of rows: a file, by its ending, `hf:ID`, or a WILDS folder."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from icl.core import limits
from icl.core.errors import IclError
from icl.core.files import lines_of, reading, user_path
from icl.data.delimited import read_delimited
from icl.data.hub import read_hub
from icl.data.parquet import read_parquet
from icl.data.rows import Columns, Row, cell_text
from icl.data.wilds import read_wilds
from icl.data.workbook import read_workbook


def read_rows(
    source: str, required: Sequence[str], optional: Sequence[str] = (), *, split: str = "train"
) -> Iterator[Row]:
    """Stream the named columns as text. `split` applies to a data set that names none."""
    for row in _read(source, Columns(required, optional), split):
        limits.check_texts(row.cells.values(), row.place)
        yield row


def _read(source: str, columns: Columns, split: str) -> Iterator[Row]:
    path = user_path(source)
    name = path.name.lower()
    if source.startswith("hf:"):
        yield from read_hub(source, columns, split)
    elif source.startswith("wilds:") or path.is_dir():
        yield from read_wilds(source, columns, split)
    elif name.endswith((".parquet", ".xlsx")):
        with reading(path):
            yield from (read_workbook if name.endswith(".xlsx") else read_parquet)(path, columns)
    elif read := _TEXT_READERS.get(Path(name.removesuffix(".gz")).suffix):
        with lines_of(path) as file:
            yield from read(file, source, columns)
    else:
        raise IclError(
            f"{path}: unknown format. Use .csv, .tsv or .jsonl (also .gz), .xlsx, .parquet, or hf:ID."
        )


def _read_json_lines(file: TextIO, name: str, columns: Columns) -> Iterator[Row]:
    number = 0
    for line_number, line in enumerate(file, 1):
        if not line.strip():
            continue
        number += 1
        place = f"{name}, line {line_number}"
        try:
            # Numbers stay as written: a label 1.0 is not the label 1.
            record = json.loads(line, parse_int=str, parse_float=str)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise IclError(f"{place}: not JSON ({problem}). Write one JSON object per line.") from None
        if not isinstance(record, dict):
            raise IclError(f"{place}: not a JSON object. Write one object per line, not an array.")
        values = list(record.values())
        cells = {column: cell_text(values[at]) for column, at in columns.locate(list(record), place).items()}
        yield Row(number, place, cells)


_TEXT_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json_lines,
}
