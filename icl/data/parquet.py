"""Parquet files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from icl.core import limits
from icl.core.errors import IclError, first_line
from icl.data.rows import Columns, Row, typed_cells


def read_parquet(path: Path, columns: Columns) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_metadata(path)
        limits.check_rows(metadata.num_rows, path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        limits.check_unpacked(sum(group.total_byte_size for group in groups), path)
        schema = metadata.schema.to_arrow_schema()
        names = {column: schema.names[at] for column, at in columns.locate(schema.names, str(path)).items()}
        wanted, classes = list(dict.fromkeys(names.values())), _class_names(schema)
        # A text that is stored once for many rows is copied for one row at a time.
        texts = [name for name in wanted if schema.field(name).type in ("string", "large_string")]
        with pyarrow.parquet.ParquetFile(path, read_dictionary=texts) as file:
            batches = file.iter_batches(batch_size=4096, columns=wanted)
            rows = (row for batch in batches for row in zip(*batch.select(wanted).columns, strict=True))
            size = 0
            for number, row in enumerate(rows, 1):
                record = {name: cell.as_py() for name, cell in zip(wanted, row, strict=True)}
                cells = typed_cells(record, names, classes)
                limits.check_unpacked(size := size + sum(map(len, cells.values())), path)
                yield Row(number, f"{path}, row {number}", cells)
    except (pyarrow.ArrowException, json.JSONDecodeError) as error:
        raise IclError(f"{path}: not a Parquet file: {first_line(error)}") from None


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Written by `datasets`, a file numbers its classes, and names them in its metadata."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {name: own["names"] for name, own in features.items() if isinstance(own, dict) and "names" in own}
