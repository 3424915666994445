"""Reads Excel workbooks (.xlsx)."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from icl.core import limits
from icl.core.errors import IclError, first_line
from icl.data.rows import HEADER_SEARCH_LINES, Columns, Row, cell_text, without_survey_headers

#: Excel's own limit.
MAX_SHEET_ROWS = 2**20


def read_workbook(path: Path, columns: Columns) -> Iterator[Row]:
    """Yield the non-blank rows of the sheet that has the wanted columns."""
    with closing(_open(path, data_only=True)) as values, closing(_open(path, data_only=False)) as formulas:
        title, start, header, above = _find_table(values, path, columns)
        columns.require_true_header(above, header, f"{path}, row {start + 1}")
        positions = columns.locate(header, f"{path}, sheet {title!r}")
        rows = _non_blank_rows(values[title], formulas[title], start + 1)
        for number, (line, cells) in enumerate(without_survey_headers(header, rows, path), 1):
            wanted = {name: cells[index] if index < len(cells) else "" for name, index in positions.items()}
            yield Row(number, f"{path}, row {line}", wanted)


def _non_blank_rows(values: Any, formulas: Any, start: int) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's number and texts, from one sheet that was opened for its values and its formulas."""
    for line, pair in islice(enumerate(zip(_rows(values), _rows(formulas), strict=True), 1), start, None):
        # Text starting with = that a script wrote is stored as a formula with no value, so read the
        # formula. A real formula whose value is "" has the type "str".
        cells = [
            _text(formula if cell.value is None and cell.data_type != "str" else cell)
            for cell, formula in zip(*pair, strict=True)
        ]
        if any(cells):
            yield line, cells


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
    try:
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > MAX_SHEET_ROWS:
                raise ValueError(f"a sheet has {MAX_SHEET_ROWS:,} rows at most")
            yield row
    except Exception as error:
        raise IclError(f"The sheet {sheet.title!r} is damaged: {first_line(error)}") from None


def _find_table(book: Any, path: Path, columns: Columns) -> tuple[str, int, list[str], list[str]]:
    """Find the sheet with the wanted columns.

    Returns the sheet's title, the index of its header row, the header, and the row above the header.
    """
    tables = []
    for sheet in book.worksheets:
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
