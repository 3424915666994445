"""What every reader shares: rows as text, and finding columns by name."""

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from icl.core.errors import IclError, notify
from icl.core.records import normalize_name

HEADER_SEARCH_LINES = 30


class Row(NamedTuple):
    """`place` says where the row stands, for messages. `cells` holds the wanted columns that exist."""

    number: int
    place: str
    cells: dict[str, str]


class Columns(NamedTuple):
    """The columns to read. Letter case and spacing count only to tell two columns apart."""

    required: Sequence[str]
    optional: Sequence[str] = ()

    def locate(self, header: Sequence[str], place: str) -> dict[str, int]:
        positions = {}
        for name in *self.required, *self.optional:
            matches = [i for i, column in enumerate(header) if column == name] or [
                i for i, column in enumerate(header) if normalize_name(column) == normalize_name(name)
            ]
            if len(matches) > 1:
                raise IclError(f"{place}: the column {name!r} appears {len(matches)} times. Rename one.")
            if matches:
                positions[name] = matches[0]
            elif name in self.required:
                found = ", ".join(f"{column!r:.40}" for column in header[:20]) or "none"
                raise IclError(f"{place}: no column {name!r}. The columns are: {found}.")
        return positions

    def require_true_header(self, above: Sequence[str], header: Sequence[str], place: str) -> None:
        """Where the real header lacks a column, a row whose cell spells that name must not pass for it."""
        width, width_above = (sum(bool(cell.strip()) for cell in line) for line in (header, above))
        if width_above >= width > max(1, sum(self.shown_by(header))):
            raise IclError(
                f"{place}: the columns ({', '.join(self.required)}) are named only here, below a line that "
                "looks like a header or a row. Mend the header's names, or delete what stands above it."
            )

    def shown_by(self, cells: Iterable[str]) -> tuple[int, int]:
        """How many required and optional names a line holds. The header holds the most."""
        keys = set(map(normalize_name, set(cells)))
        return len(keys & set(map(normalize_name, self.required))), len(
            keys & set(map(normalize_name, self.optional))
        )

    def likeness(self, cells: Sequence[str]) -> tuple[int, ...]:
        """To a header. Where no name is found, an error should list a full line, and not a title above it."""
        shown = self.shown_by(cells)
        return *shown, not any(shown) and len(cells) > 1 and all(cell.strip() for cell in cells)


def report_empty(source: str, inputs: Sequence[str], kept: int, empty: Sequence[str]) -> None:
    """`empty` holds the places of the rows that had no text."""
    if not kept:
        raise IclError(f"{source}: no row has any text in {', '.join(inputs)}.")
    if empty:
        notify(f"Rows with no text are left out: {len(empty)}, the first at {empty[0]}.")


def cell_text(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else str(value)
    return unicodedata.normalize("NFC", text).strip()


def typed_cells(
    record: Mapping[str, Any], sources: Mapping[str, str], classes: Mapping[str, list[str]]
) -> dict[str, str]:
    """Numbered classes go by name, since the data may number them differently from the task."""
    cells = {}
    for column, source in sources.items():
        value, names = record[source], classes.get(source, [])
        cells[column] = cell_text(
            names[value] if isinstance(value, int) and 0 <= value < len(names) else value
        )
    return cells
