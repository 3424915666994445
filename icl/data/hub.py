"""Hugging Face data sets: `hf:ID`, `hf:ID:SPLIT` or `hf:ID:CONFIG:SPLIT`."""

from collections.abc import Iterator

from icl.core import limits
from icl.core.errors import IclError, first_line
from icl.data.rows import Columns, Row, typed_cells


def read_hub(source: str, columns: Columns, default_split: str) -> Iterator[Row]:
    import datasets

    name, *rest = source.removeprefix("hf:").split(":", 2)
    split = rest.pop() if rest else default_split
    try:
        dataset = datasets.load_dataset(name, *rest, split=split)
    except Exception as error:  # The library's errors share no base class.
        raise IclError(f"{source} (split {split!r}) cannot be loaded: {first_line(error)}") from None

    limits.check_rows(len(dataset), source)
    header = dataset.column_names
    names = {column: header[at] for column, at in columns.locate(header, source).items()}
    classes = {
        column: feature.names
        for column, feature in dataset.features.items()
        if isinstance(feature, datasets.ClassLabel)
    }
    for number, record in enumerate(dataset.select_columns(list(dict.fromkeys(names.values()))), 1):
        yield Row(number, f"{source}, {split} row {number}", typed_cells(record, names, classes))
