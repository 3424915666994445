"""Makes and reads the report's DataFrames.

Their values stay Python's own, so a count never turns into a float, and a missing value is None.
"""

from collections import namedtuple
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
from pandas import DataFrame

#: A row of a frame, as a named tuple.
Row: TypeAlias = Any


def make_frame(records: Iterable[Mapping[str, object]], columns: Sequence[str]) -> DataFrame:
    """Other keys are left out, and those that a record lacks are None."""
    return DataFrame([[record.get(name) for name in columns] for record in records], None, columns, object)


def where(frame: DataFrame, **wanted: object) -> DataFrame:
    """The rows that have these values."""
    return frame[np.all([frame[name].to_numpy() == value for name, value in wanted.items()], axis=0)]


def rows_of(frame: DataFrame) -> list[Row]:
    """What `itertuples` gives, without its milliseconds for each call."""
    return list(map(_row_type(tuple(frame.columns))._make, frame.to_numpy(object).tolist()))


def group_by(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    """The rows that share each value of the columns. Groups and rows stay in the study's order."""
    groups: dict[Any, list[Row]] = {}
    key = attrgetter(*columns)
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def distinct(rows: Iterable[Row], column: str) -> list[Any]:
    return list(group_by(rows, column))


def variant_axes(rows: Sequence[Row]) -> list[str]:
    """Those that a report names: the prompt if any row has one, and the retriever if there are several."""
    is_named = {
        "prompt": any(row.prompt for row in rows),
        "retrieval": len({row.retrieval for row in rows} - {""}) > 1,
    }
    return [axis for axis in is_named if is_named[axis]]


@cache
def _row_type(columns: tuple[str, ...]) -> Any:
    return namedtuple("Row", columns)
