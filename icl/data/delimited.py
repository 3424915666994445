"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import Any, TextIO

from icl.core import limits
from icl.core.errors import IclError
from icl.data.rows import HEADER_SEARCH_LINES, Columns, Row, cell_text

SEPARATORS = ",;\t|"


def read_delimited(file: TextIO, name: str, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.TEXT_CHARACTERS))
    skipped, separator = _find_header(list(islice(file, HEADER_SEARCH_LINES)), name, columns)

    def open_reader(quoted: bool) -> Any:
        file.seek(0)
        return csv.reader(
            islice(file, skipped, None),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )

    # Scripts write TSV with no quoting at all; there a quotation mark is just text.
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
                yield Row(number, place, {column: cell_text(cells[at]) for column, at in positions.items()})
    except csv.Error as error:
        if "field limit" in str(error):
            limits.check_length(csv.field_size_limit() + 1, f"{name}, line {line}")
        raise IclError(f"{name}, line {line}: {error}. Check the quotation marks in that row.") from None


def _find_header(lines: Sequence[str], name: str, columns: Columns) -> tuple[int, str]:
    """The line and separator that show the most wanted columns, so a title above is passed over."""
    if not any(line.strip() for line in lines):
        raise IclError(f"{name}: the file is empty.")
    if "\0" in lines[0]:
        raise IclError(f"{name}: the encoding is not UTF-8. Save the file again as UTF-8.")

    def cells(number: int, separator: str) -> list[str]:
        line = lines[number][: limits.TEXT_CHARACTERS] if number >= 0 else ""
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    def merit(candidate: tuple[int, str]) -> tuple[int, ...]:
        return *columns.likeness(found := cells(*candidate)), -candidate[0], len(found)

    filled = [number for number, line in enumerate(lines) if line.strip()]
    number, separator = max(product(filled, SEPARATORS), key=merit)
    columns.require_true_header(
        cells(number - 1, separator), cells(number, separator), f"{name}, line {number + 1}"
    )
    return number, separator


def _is_quoted(open_reader: Callable[[bool], Any], name: str, skipped: int) -> bool:
    reader = open_reader(True)
    try:
        spanning = [count for count, _ in enumerate(reader, 1) if reader.line_num > count][:1]
    except csv.Error:
        return False
    widths = {len(cells) for cells in open_reader(False) if cells} if spanning else set()
    if len(widths) == 1 and widths != {1}:
        raise IclError(
            f"{name}, line {skipped + spanning[0]}: a quotation mark opens a text that runs over several "
            "lines, yet each line could be a row. Save the table as CSV or JSONL."
        )
    return True
