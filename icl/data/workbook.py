"""Reads Excel workbooks (.xlsx)."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from icl.core import limits
from icl.core.errors import IclError, first_line
from icl.core.files import READ_SIZE
from icl.data.rows import HEADER_SEARCH_LINES, Columns, Row, cell_text, data_rows

#: Excel's own limit.
MAX_SHEET_ROWS = 2**20
#: A range of merged cells in a sheet's XML: its first column, its first row and its last row.
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
_LONGEST_MERGED = 50


def read_workbook(path: Path, columns: Columns) -> Iterator[Row]:
    """Yield the non-blank rows of the visible sheet that has the wanted columns."""
    with closing(_open(path, data_only=True)) as values, closing(_open(path, data_only=False)) as formulas:
        title, start, header, above = _find_table(values, path, columns)
        columns.require_true_header(above, header, f"{path}, row {start + 1}")
        positions = columns.locate(header, f"{path}, sheet {title!r}")
        rows = _non_blank_rows(values[title], formulas[title], start + 1)
        for number, line, cells in data_rows(header, rows, path):
            wanted = {name: cells[index] if index < len(cells) else "" for name, index in positions.items()}
            yield Row(number, f"{path}, row {line}", wanted)


def _non_blank_rows(values: Any, formulas: Any, start: int) -> Iterator[tuple[int, int, list[str]]]:
    """Yields each row's number below `start` and in the sheet, and its texts.

    The one sheet was opened both for its values and for its formulas. Every row of a merged cell gets it.
    """
    merged = _merged_cells(values)
    # By column: the last row of the latest merged cell, and its text.
    spans: dict[int, tuple[int, str]] = {}
    for line, pair in islice(enumerate(zip(_rows(values), _rows(formulas), strict=True), 1), start, None):
        # Text starting with = that a script wrote is stored as a formula with no value, so read the
        # formula. A real formula whose value is "" has the type "str".
        cells = [
            _text(formula if cell.value is None and cell.data_type != "str" else cell)
            for cell, formula in zip(*pair, strict=True)
        ]
        for column, last_row in merged.get(line, {}).items():
            spans[column] = last_row, cells[column] if column < len(cells) else ""
        spans = {column: span for column, span in spans.items() if line <= span[0]}
        if any(cells):
            for column, (_, text) in spans.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
            yield line - start, line, cells


def _merged_cells(sheet: Any) -> dict[int, dict[int, int]]:
    """The last row of each merged cell, by its first row and its column from 0."""
    from openpyxl.utils import column_index_from_string

    merged: dict[int, dict[int, int]] = {}
    # openpyxl gives them only for a sheet that it has loaded whole.
    with _reading_sheet(sheet), sheet._get_source() as xml:
        tail = b""
        while block := xml.read(READ_SIZE):
            for column, first, last in _MERGED.findall(tail + block):
                merged.setdefault(int(first), {})[column_index_from_string(column.decode()) - 1] = int(last)
            tail = block[-_LONGEST_MERGED:]
    return merged


def _open(path: Path, *, data_only: bool) -> Any:
    import openpyxl

    try:
        with ZipFile(path) as archive:
            limits.check_unpacked(sum(part.file_size for part in archive.infolist()), path)
        # openpyxl warns about styles, which do not matter here.
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(path, read_only=True, data_only=data_only)
    except (IclError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # Each part of a workbook raises its own type of error.
        raise IclError(
            f"{path}: not an Excel workbook, or one with a password: {first_line(error)}"
        ) from None


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    # Some programs state a size that is too small, which would cut rows off.
    sheet.reset_dimensions()
    with _reading_sheet(sheet):
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > MAX_SHEET_ROWS:
                raise ValueError(f"a sheet has {MAX_SHEET_ROWS:,} rows at most")
            yield row


@contextmanager
def _reading_sheet(sheet: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise IclError(f"The sheet {sheet.title!r} is damaged: {first_line(error)}") from None


def _find_table(book: Any, path: Path, columns: Columns) -> tuple[str, int, list[str], list[str]]:
    """Find the visible sheet with the wanted columns.

    Returns the sheet's title, the index of its header row, the header, and the row above the header.
    """
    tables = []
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        lines = [list(map(_text, row)) for row in islice(_rows(sheet), HEADER_SEARCH_LINES)]
        non_blank = [index for index, line in enumerate(lines) if any(line)]
        if non_blank:
            start = max(non_blank, key=lambda index: (columns.header_score(lines[index]), -index))
            tables.append((sheet.title, start, lines[start], lines[start - 1] if start else []))
    if not tables:
        raise IclError(f"{path}: the file is empty.")
    best = max(columns.names_found(table[2]) for table in tables)
    if columns.required:
        complete = [
            table for table in tables if columns.names_found(table[2])[0] == len(set(columns.required))
        ]
    else:
        complete = [table for table in tables if any(best) and columns.names_found(table[2]) == best]
    if len(complete) > 1:
        titles = ", ".join(repr(title) for title, *_ in complete)
        raise IclError(f"{path}: several sheets have these columns ({titles}). Save the one you want alone.")
    return max(tables, key=lambda table: columns.names_found(table[2]))


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return cell_text(unescape(value).replace("\r\n", "\n") if isinstance(value, str) else value)
