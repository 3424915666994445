"""One entry point for every source of rows: a file, by its ending, `hf:ID`, or a WILDS folder."""

import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from icl.core.errors import IclError, first_line
from icl.core.files import reading
from icl.data.delimited import read_delimited
from icl.data.hub import read_hub
from icl.data.rows import Columns, Row, cell_text, typed_cells
from icl.data.wilds import read_wilds
from icl.data.workbook import read_workbook


def read_rows(
    source: str, required: Sequence[str], optional: Sequence[str] = (), *, split: str = "train"
) -> Iterator[Row]:
    """Stream the named columns as text. `split` applies to a data set that names none."""
    columns = Columns(required, optional)
    if source.startswith("hf:"):
        yield from read_hub(source, columns, split)
        return
    path = Path(source)
    if source.startswith("wilds:") or path.is_dir():
        yield from read_wilds(source, columns, split)
        return
    name = path.name.lower()
    ending = Path(name.removesuffix(".gz")).suffix
    with reading(path):
        if name.endswith(".parquet"):
            yield from _read_parquet(path, columns)
        elif name.endswith(".xlsx"):
            yield from read_workbook(path, columns)
        elif ending in _TEXT_READERS:
            opener = gzip.open if name.endswith(".gz") else open
            try:
                with opener(path, "rt", encoding="utf-8-sig") as file:
                    yield from _TEXT_READERS[ending](file, source, columns)
            except zlib.error as error:
                raise IclError(f"{path}: the gzip file is damaged: {error}.") from None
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
        try:
            "".join(cells.values()).encode()
        except UnicodeEncodeError:
            raise IclError(f"{place}: a \\u escape holds half of a character. Remove it.") from None
        yield Row(number, place, cells)


def _read_parquet(path: Path, columns: Columns) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            header = file.schema_arrow.names
            names = {column: header[at] for column, at in columns.locate(header, str(path)).items()}
            # Written by `datasets`, the file numbers its classes, and names them here.
            described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            features = described.get("info", {}).get("features", {})
            classes = {
                name: features[name]["names"]
                for name in names.values()
                if isinstance(features.get(name), dict) and "names" in features[name]
            }
            batches = file.iter_batches(batch_size=4096, columns=list(dict.fromkeys(names.values())))
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield Row(number, f"{path}, row {number}", typed_cells(record, names, classes))
    except pyarrow.ArrowInvalid as error:
        raise IclError(f"{path}: not a Parquet file: {first_line(error)}") from None


_TEXT_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json_lines,
}
