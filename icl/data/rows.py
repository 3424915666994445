"""What every reader shares: rows as text, and finding columns by name."""

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from icl.core.errors import IclError
from icl.core.records import text_key


class Row(NamedTuple):
    """`place` says where the row stands, for messages. `cells` follow the order of the wanted columns."""

    number: int
    place: str
    cells: list[str]


def cell_text(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else str(value)
    return unicodedata.normalize("NFC", text).strip()


def typed_cells(
    record: Mapping[str, Any], columns: Sequence[str], classes: Mapping[str, list[str]]
) -> list[str]:
    """Numbered classes go by name, since the data may number them differently from the task."""
    cells = []
    for column in columns:
        value, names = record[column], classes.get(column, [])
        cells.append(cell_text(names[value] if isinstance(value, int) and 0 <= value < len(names) else value))
    return cells


def column_key(name: str) -> str:
    return text_key(name).casefold()


def locate_columns(header: Sequence[str], wanted: Iterable[str], place: str) -> list[int]:
    """Where each wanted column is. Letter case and spacing count only to tell two columns apart."""
    positions = []
    for name in wanted:
        matches = [i for i, column in enumerate(header) if column == name] or [
            i for i, column in enumerate(header) if column_key(column) == column_key(name)
        ]
        if len(matches) > 1:
            raise IclError(f"{place}: the column {name!r} appears {len(matches)} times. Rename one.")
        if not matches:
            found = ", ".join(f"{column!r:.40}" for column in header[:20]) or "none"
            raise IclError(f"{place}: no column {name!r}. The columns are: {found}.")
        positions.append(matches[0])
    return positions
