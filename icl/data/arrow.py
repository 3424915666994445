"""Reads Parquet files and Hugging Face data sets, whose class columns hold numbers that stand for names.

A data set is one that is loaded, or `hf:ID`, `hf:ID:SPLIT` or `hf:ID:CONFIG:SPLIT`.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from icl.core import limits
from icl.core.errors import IclError, first_line
from icl.core.installation import require_library
from icl.data.rows import NO_CLASS, Columns, NoClass, Row, cell_text

ROWS_PER_BATCH = 4096


def _parts(source: str, default_split: str) -> tuple[str, list[str], str]:
    """The data set's name, its configuration if one is given, and the split."""
    name, *rest = source.removeprefix("hf:").split(":", 2)
    split = rest.pop() if rest else default_split
    return name, rest, split


def local_csv_files(source: str, default_split: str) -> list[str]:
    """The split's files, if the data set is a local folder of plain CSV files that declares no types."""
    name, config, split = _parts(source, default_split)
    if not Path(name).is_dir():
        return []
    require_library("datasets")
    import datasets

    # `read_hub` reports what is wrong.
    with suppress(Exception):
        builder = datasets.load_dataset_builder(name, *config)
        files = list(map(str, builder.config.data_files[split]))
        are_plain = all(file.lower().removesuffix(".gz").endswith((".csv", ".tsv")) for file in files)
        if are_plain and not (builder.info.features or builder.config.column_names or builder.config.names):
            return files
    return []


def read_hub(source: str, columns: Columns, default_split: str) -> Iterator[Row]:
    require_library("datasets")
    import datasets

    name, rest, split = _parts(source, default_split)
    try:
        dataset = datasets.load_dataset(name, *rest, split=split)
    except Exception as error:  # The library's errors share no base class.
        raise IclError(f"{source} (split {split!r}) cannot be loaded: {first_line(error)}") from None
    for row in read_dataset(dataset, source, columns):
        yield row._replace(place=f"{source}, {split} row {row.number}")


def read_dataset(dataset: Any, name: str, columns: Columns) -> Iterator[Row]:
    """The rows of a `datasets.Dataset`. Its class columns are read by name."""
    require_library("datasets")
    from datasets import ClassLabel

    limits.check_rows(len(dataset), name)
    header = dataset.column_names
    sources = {column: header[position] for column, position in columns.locate(header, name).items()}
    # A list's kind is that of its items.
    kinds = {column: getattr(kind, "feature", kind) for column, kind in dataset.features.items()}
    classes = {column: kind.names for column, kind in kinds.items() if isinstance(kind, ClassLabel)}
    # Without its format, which could turn the cells into tensors.
    wanted = dataset.with_format(None).select_columns(list(dict.fromkeys(sources.values())))
    for index, record in enumerate(wanted):
        yield Row(index + 1, f"{name}[{index}]", _typed_cells(record, sources, classes))


def read_parquet(path: Path, columns: Columns, partition: Mapping[str, str] | None = None) -> Iterator[Row]:
    """Yield the rows of a Parquet file, with the wanted columns as text. All have the `partition`'s cells."""
    require_library("pyarrow")
    import pyarrow
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_metadata(path)
        limits.check_rows(metadata.num_rows, path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        limits.check_unpacked(sum(group.total_byte_size for group in groups), path)
        schema = metadata.schema.to_arrow_schema()
        shared = {name: cell for name, cell in (partition or {}).items() if name not in schema.names}
        header = [*schema.names, *shared]
        names = {column: header[index] for column, index in columns.locate(header, str(path)).items()}
        # Without any column, there would be no rows.
        wanted = [name for name in dict.fromkeys(names.values()) if name not in shared] or schema.names[:1]
        classes = _class_names(schema)
        # Keep strings dictionary-encoded, so that a repeated text is expanded one row at a time.
        text_columns = [name for name in wanted if schema.field(name).type in ("string", "large_string")]
        with pyarrow.parquet.ParquetFile(path, read_dictionary=text_columns) as file:
            limits.check_unpacked(_text_bytes(file, text_columns), path)
            batches = file.iter_batches(batch_size=ROWS_PER_BATCH, columns=wanted)
            rows = (row for batch in batches for row in zip(*batch.select(wanted).columns, strict=True))
            size = 0
            for number, row in enumerate(rows, 1):
                record = {name: cell.as_py() for name, cell in zip(wanted, row, strict=True)}
                cells = _typed_cells(shared | record, names, classes)
                size += sum(map(len, cells.values()))
                limits.check_unpacked(size, path)
                yield Row(number, f"{path}, row {number}", cells)
    except (pyarrow.ArrowException, json.JSONDecodeError) as error:
        raise IclError(f"{path}: not a Parquet file: {first_line(error)}") from None


def _text_bytes(file: Any, columns: list[str]) -> int:
    """The size of these dictionary-encoded columns, without writing out a text for each of its rows."""
    from pyarrow import compute

    return sum(
        compute.sum(compute.binary_length(column.dictionary).take(column.indices), min_count=0).as_py()
        for batch in file.iter_batches(columns=columns)
        for column in batch.columns
    )


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return each label column's class names, which `datasets` stores in the file's metadata."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    # A list's kind is that of its items.
    kinds = {name: kind.get("feature", kind) for name, kind in features.items() if isinstance(kind, dict)}
    return {name: kind["names"] for name, kind in kinds.items() if isinstance(kind.get("names"), list)}


def _typed_cells(
    record: Mapping[str, Any], sources: Mapping[str, str], classes: Mapping[str, list[str]]
) -> dict[str, str]:
    """A record's wanted cells as text. `sources` maps each wanted column to the record's name for it.

    A column in `classes` holds class numbers. They become names, since the task may number them otherwise.
    """
    cells: dict[str, str] = {}
    for column, source in sources.items():
        value = record[source]
        names = classes.get(source, [])
        if isinstance(value, int) and 0 <= value < len(names):
            value = names[value]
        elif names and isinstance(value, list):
            value = [names[item] if item in range(len(names)) else item for item in value]
        elif names and value == NO_CLASS:
            cells[column] = NoClass()
            continue
        cells[column] = cell_text(value)
    return cells
