"""Reads tables that are in memory: a DataFrame, a `datasets.Dataset`, or a list of texts or of dicts."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain
from typing import Any

from icl.core import limits
from icl.core.errors import IclError
from icl.data.argilla import flat_record
from icl.data.arrow import read_dataset
from icl.data.rows import Columns, Row, cell_text, is_missing

_EXPECTED = "Pass a file's path, a DataFrame, a datasets.Dataset, or a list of texts or of dicts."


def is_instance(value: object, library: str, name: str) -> bool:
    """Does `isinstance` without a slow import. If the library is not imported, the value cannot be its."""
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], name, ()))


def is_data_frame(value: object) -> bool:
    """Whether it is a table with named columns: of pandas, `datasets` or Arrow."""
    kinds = ("pandas", "DataFrame"), ("datasets", "Dataset"), ("pyarrow", "Table")
    return any(is_instance(value, *kind) for kind in kinds)


def read_object(table: Any, columns: Columns) -> Iterator[Row]:
    """Yields every row, empty ones too. Messages give a row's position from 0, as in `list[3]`."""
    name = type(table).__name__
    if is_instance(table, "datasets", "Dataset"):
        return read_dataset(table, name, columns)
    if is_instance(table, "datasets", "DatasetDict"):
        raise IclError(f"A DatasetDict has several splits ({', '.join(table)}). Pass one of them.")
    if is_instance(table, "pandas", "DataFrame"):
        return _read_columns(_frame_columns(table), f"{name}.iloc", columns)
    if is_instance(table, "pyarrow", "Table"):
        table = table.to_pydict()
    if isinstance(table, Mapping):
        return _read_columns(list(table.items()), name, columns)
    if isinstance(table, bytes | Set) or not isinstance(table, Iterable):
        raise IclError(f"{_EXPECTED} Got {table!r:.60}.")
    return _read_items(list(table), name, columns)


def _frame_columns(frame: Any) -> list[tuple[object, Any]]:
    """Returns the name and the values of each column.

    A named index counts as a column, so that `frame.set_index("id")` keeps its ids.
    """
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]


def _read_columns(named: Sequence[tuple[object, Any]], name: str, columns: Columns) -> Iterator[Row]:
    positions = columns.locate([str(column) for column, _ in named], name.removesuffix(".iloc"))
    wanted = [named[position][1] for position in positions.values()]
    are_lists = all(hasattr(values, "__len__") and not isinstance(values, str | Mapping) for values in wanted)
    if not are_lists or len(set(map(len, wanted))) > 1:
        raise IclError(f"{name}: each column must be a list, and all of the same length. {_EXPECTED}")
    if not wanted:
        raise IclError(
            f"{name.removesuffix('.iloc')} has none of the columns "
            f"{', '.join(dict.fromkeys(columns.optional))}."
        )
    limits.check_rows(len(wanted[0]), name)
    for index, values in enumerate(zip(*wanted, strict=True)):
        yield Row(index + 1, f"{name}[{index}]", dict(zip(positions, map(cell_text, values), strict=True)))


def _is_text(item: object) -> bool:
    return isinstance(item, str | bytes) or is_missing(item)


def _read_items(items: list[Any], name: str, columns: Columns) -> Iterator[Row]:
    if not items:
        raise IclError(f"The {name} is empty.")
    # Examples and demonstrations, such as another bank's.
    items = [item.as_row() if hasattr(item, "as_row") else flat_record(item) for item in items]
    are_dicts = isinstance(items[0], Mapping)
    for index, item in enumerate(items):
        is_expected = isinstance(item, Mapping) if are_dicts else _is_text(item)
        if not is_expected:
            raise IclError(f"{name}[{index}] is {item!r:.60}, and not {'a dict' if are_dicts else 'text'}.")
    if are_dicts:
        # As in pandas, a key that a row lacks is an empty cell.
        keys = dict.fromkeys(chain.from_iterable(items))
        return _read_columns([(key, [item.get(key) for item in items]) for key in keys], name, columns)
    if len(columns.required) != 1:
        raise IclError(
            f"A {name} of texts is one column, and these are needed: {', '.join(columns.required)}. "
            "Pass a DataFrame, or a list of dicts."
        )
    return _read_columns([(columns.required[0], items)], name, Columns(columns.required))
