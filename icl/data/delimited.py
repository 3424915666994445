"""Reads CSV and TSV files, as spreadsheets and scripts save them."""

import csv
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import Any, TextIO

from icl.core import limits
from icl.core.errors import IclError
from icl.data.rows import HEADER_SEARCH_LINES, Columns, Row, cell_text

SEPARATORS = ",;\t|"


def read_delimited(file: TextIO, name: str, columns: Columns) -> Iterator[Row]:
    """Yield the non-blank rows of a file. The separator and the header line are detected."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.TEXT_CHARACTERS))
    skipped, separator = _find_header(list(islice(file, HEADER_SEARCH_LINES)), name, columns)

    def open_reader(*, quoted: bool) -> Any:
        file.seek(0)
        return csv.reader(
            islice(file, skipped, None),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )

    # Scripts often write TSV without quoting, and then a quotation mark is ordinary text.
    reader = open_reader(quoted=separator != "\t" or _is_quoted(open_reader, name, skipped))
    line = skipped + 1
    try:
        header = next(reader)
        while header and not header[-1].strip():
            header.pop()
        positions = columns.locate(header, name)
        number = 0
        line = skipped + reader.line_num + 1
        for cells in reader:
            place = f"{name}, line {line}"
            line = skipped + reader.line_num + 1
            if any(cell.strip() for cell in cells[len(header) :]):
                raise IclError(
                    f"{place}: more cells than the header's {len(header)}. "
                    f"Give every column a name, and put quotes around text that holds {separator!r}."
                )
            if any(cell.strip() for cell in cells):
                number += 1
                cells += [""] * (len(header) - len(cells))
                yield Row(
                    number, place, {column: cell_text(cells[index]) for column, index in positions.items()}
                )
    except csv.Error as error:
        if "field limit" in str(error):
            limits.check_length(csv.field_size_limit() + 1, f"{name}, line {line}")
        raise IclError(f"{name}, line {line}: {error}. Check the quotation marks in that row.") from None


def _find_header(lines: Sequence[str], name: str, columns: Columns) -> tuple[int, str]:
    """Return the index of the header line, and the separator.

    The pair that yields the most wanted columns wins, so a title above the header is skipped.
    """
    if not any(line.strip() for line in lines):
        raise IclError(f"{name}: the file is empty.")
    if "\0" in lines[0]:
        raise IclError(f"{name}: the encoding is not UTF-8. Save the file again as UTF-8.")

    def cells(number: int, separator: str) -> list[str]:
        line = lines[number][: limits.TEXT_CHARACTERS] if number >= 0 else ""
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    def header_score(candidate: tuple[int, str]) -> tuple[int, ...]:
        number, separator = candidate
        header = cells(number, separator)
        return *columns.header_score(header), -number, len(header)

    non_blank = [number for number, line in enumerate(lines) if line.strip()]
    number, separator = max(product(non_blank, SEPARATORS), key=header_score)
    columns.require_true_header(
        cells(number - 1, separator), cells(number, separator), f"{name}, line {number + 1}"
    )
    return number, separator


def _is_quoted(open_reader: Callable[..., Any], name: str, skipped: int) -> bool:
    """Return whether a TSV file uses CSV-style quoting. Raise if both readings are plausible."""
    reader = open_reader(quoted=True)
    try:
        multiline_rows = [count for count, _ in enumerate(reader, 1) if reader.line_num > count]
    except csv.Error:
        return False
    if not multiline_rows:
        return True
    unquoted_widths = {len(cells) for cells in open_reader(quoted=False) if cells}
    if len(unquoted_widths) == 1 and unquoted_widths != {1}:
        raise IclError(
            f"{name}, line {skipped + multiline_rows[0]}: a quotation mark opens a text that runs over "
            "several lines, yet each line could be a row. Save the table as CSV or JSONL."
        )
    return True
