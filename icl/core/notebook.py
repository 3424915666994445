"""Shows results as tables in a notebook."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from icl.core.installation import require_library

ROWS_SHOWN = 30


class TableRow(Protocol):
    def as_row(self) -> dict[str, Any]: ...


Record = TypeVar("Record", bound=TableRow)


class RecordList(list[Record]):
    """A list of records that a notebook shows as a table."""

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each record."""
        require_library("pandas")
        import pandas

        # A table must have the same columns whatever its rows happen to hold.
        always = dict.fromkeys(getattr(self[0], "frame_columns", ()) if self else ())
        return pandas.DataFrame([always | record.as_row() for record in self])

    def _repr_html_(self) -> str:
        return html_table([record.as_row() for record in self[:ROWS_SHOWN]], total=len(self))


def html_table(rows: Sequence[Mapping[str, object]], caption: str = "", total: int | None = None) -> str:
    """Formats the first rows as an HTML table, with all text escaped.

    `total` is the full number of rows, if only some were passed.
    """
    from html import escape

    from tabulate import tabulate

    cells = [{column: _format_cell(value) for column, value in row.items()} for row in rows[:ROWS_SHOWN]]
    parts = [f"<p>{escape(caption)}</p>"] if caption else []
    parts.append(tabulate(cells, "keys", "html", disable_numparse=True) if cells else "<p>No rows.</p>")
    if (total := total or len(rows)) > ROWS_SHOWN:
        parts.append(f"<p>The first {ROWS_SHOWN} of {total:,} rows.</p>")
    # Jupyter would typeset the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else f"{value!s:.300}"
