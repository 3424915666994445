"""Streaming rows to a table, by the file's ending."""

import json
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

from icl.core.errors import IclError
from icl.core.files import replacing
from icl.data.spreadsheet import write_csv

TABLE_FORMATS = ("jsonl", "csv", "parquet")
ROWS_PER_GROUP = 4096


def table_format(path: Path) -> str:
    if (ending := path.suffix.lower()[1:]) not in TABLE_FORMATS:
        raise IclError(f"{path}: the name must end in .jsonl, .csv or .parquet.")
    return ending


def write_table(
    path: Path, kind: str, columns: Mapping[str, object], rows: Iterable[Mapping[str, object]]
) -> None:
    """`columns` maps each name to a sample value, from which Parquet takes the column's type."""
    if kind == "csv":
        write_csv(path, list(columns), rows, bom=True)
    elif kind == "jsonl":
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        import pyarrow
        import pyarrow.parquet

        schema, stream = pyarrow.Table.from_pylist([columns]).schema, iter(rows)
        with replacing(path) as draft, pyarrow.parquet.ParquetWriter(draft, schema) as writer:
            while group := list(islice(stream, ROWS_PER_GROUP)):
                writer.write_table(pyarrow.Table.from_pylist(group, schema))
