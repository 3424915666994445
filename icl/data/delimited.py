"""Reads CSV and TSV files, as spreadsheets and scripts save them."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice, product
from typing import Any, TextIO

from icl.core import limits
from icl.core.errors import IclError, notify
from icl.data.rows import HEADER_SEARCH_LINES, Columns, Row, cell_text, data_rows

SEPARATORS = ",;\t|"
#: So many of a file's first rows show what the cells of each column look like.
SAMPLED_ROWS = 200


def read_delimited(file: TextIO, name: str, columns: Columns, separators: str = SEPARATORS) -> Iterator[Row]:
    """Yield the non-blank rows of a file. The separator and the header line are detected."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.TEXT_CHARACTERS))
    skipped, separator = _find_header(list(islice(file, HEADER_SEARCH_LINES)), name, columns, separators)

    def open_reader(*, quoted: bool, start: int = skipped) -> Any:
        file.seek(0)
        return csv.reader(
            islice(file, start, None),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )

    # Scripts often write TSV without quoting, and then a quotation mark is ordinary text.
    quoted = separator != "\t" or _is_quoted(open_reader, name, skipped)
    records = _records(partial(open_reader, quoted=quoted), name, skipped)
    _, (_, problem), header = next(records)
    if problem:
        raise IclError(problem)
    while header and not header[-1].strip():
        header.pop()
    positions = columns.locate(header, name)
    for number, (place, problem), cells in data_rows(header, records, name):
        if any(cell.strip() for cell in cells[len(header) :]):
            problem = (
                f"{place}: more cells than the header's {len(header)}. "
                f"Give every column a name, and put quotes around text that holds {separator!r}."
            )
        cells += [""] * (len(header) - len(cells))
        wanted = {} if problem else {column: cell_text(cells[index]) for column, index in positions.items()}
        yield Row(number, place, wanted, problem)


def _records(
    open_reader: Callable[..., Any], name: str, start: int
) -> Iterator[tuple[int, tuple[str, str], list[str]]]:
    """Yields the number from 0, the place, any problem, and the cells of each row that is not blank."""
    stray_quotes = _StrayQuotes(open_reader(start=start))
    reader, restarts = open_reader(start=start), 0
    for number, row in enumerate(count(start + 1)):
        line = start + reader.line_num + 1
        # After a text of several lines, the number that a spreadsheet shows is no longer the line's.
        place = f"{name}, line {line}" if row == line else f"{name}, row {row}"
        try:
            cells = next(reader)
            if start + reader.line_num > line:
                stray_quotes.check(cells, place)
        except StopIteration:
            return
        except csv.Error as error:
            problem = f"{place}: {error}. Check the quotation marks in that row."
            if "field limit" in str(error):
                problem = limits.too_long(place)
            yield number, (place, problem), []
            # An open quotation mark has swallowed the lines after this one.
            if start + reader.line_num > line:
                if (restarts := restarts + 1) > limits.UNCLOSED_QUOTES:
                    raise IclError(f"{problem} Over {limits.UNCLOSED_QUOTES} rows are like it.") from None
                reader, start = open_reader(start=line), line
        else:
            if any(cell.strip() for cell in cells):
                yield number, (place, ""), cells


class _StrayQuotes:
    """In a file that was written without quoting, two stray quotation marks join the rows between them."""

    def __init__(self, reader: Any) -> None:
        self._separator, self._has_notified = reader.dialect.delimiter, False
        self._shapes: set[tuple[int, str]] = set()
        with suppress(csv.Error):
            for cells in islice(reader, SAMPLED_ROWS):
                self._shapes.update(enumerate(map(_shape, cells)))

    def check(self, cells: Sequence[str], place: str) -> None:
        """Raises if each line of a row has a cell, such as an id or a label, that is like its column's."""
        joined = self._separator.join(cells)
        lines = [line.split(self._separator) for line in joined.split("\n") if line.strip()]
        if len(lines) < 2 or len(cells) < 2 or any(len(line) != len(cells) for line in lines):
            return
        problem = "a quotation mark opens a text that runs over several lines, yet each line could be a row"
        are_like_rows = any(
            all((index, _shape(cell)) in self._shapes and cell.strip() for cell in column)
            and "\n" not in cells[index]
            for index, column in enumerate(zip(*lines, strict=True))
        )
        # In prose, a space follows each comma.
        is_prose = f"{self._separator} " in joined
        if are_like_rows and not is_prose:
            raise csv.Error(problem)
        if (are_like_rows or not is_prose) and not self._has_notified:
            self._has_notified = True
            notify(f"{place}: {problem}. It is read as one text.")


def _shape(cell: str) -> str:
    """The start of the cell, with all numbers and codes made alike."""
    return re.sub(r"\w+", lambda word: word[0] if word[0].isalpha() else "0", cell[: limits.NAME_CHARACTERS])


def _find_header(lines: Sequence[str], name: str, columns: Columns, separators: str) -> tuple[int, str]:
    """Return the index of the header line, and the separator.

    The pair that yields the most wanted columns wins, so a title above the header is skipped.
    """
    if not any(line.strip() for line in lines):
        raise IclError(f"{name}: the file is empty.")

    def cells(number: int, separator: str) -> list[str]:
        line = lines[number][: limits.TEXT_CHARACTERS] if number >= 0 else ""
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    def header_score(candidate: tuple[int, str]) -> tuple[int, ...]:
        number, separator = candidate
        header = cells(number, separator)
        return *columns.header_score(header), -number, len(header)

    non_blank = [number for number, line in enumerate(lines) if line.strip()]
    number, separator = max(product(non_blank, separators), key=header_score)
    columns.require_true_header(
        cells(number - 1, separator), cells(number, separator), f"{name}, line {number + 1}"
    )
    return number, separator


def _is_quoted(open_reader: Callable[..., Any], name: str, skipped: int) -> bool:
    """Return whether a TSV file uses CSV-style quoting. Raise if both readings are plausible."""
    reader = open_reader(quoted=True)
    try:
        multiline_rows = [row for row, _ in enumerate(reader, 1) if reader.line_num > row]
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
