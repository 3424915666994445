"""What every reader of tables shares: rows of text cells, and finding the header and its columns."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from numbers import Number
from typing import NamedTuple, TypeVar, get_args

import numpy as np

from icl.core.errors import IclError, notify
from icl.core.records import PredictionStatus, normalize_name, normalize_unicode
from icl.data.argilla import RESPONSES, SUGGESTION
from icl.data.writers import from_spreadsheet_text

#: The header is looked for in this many lines, since a title may stand above it.
HEADER_SEARCH_LINES = 30
#: What the `datasets` library writes in a class column for a row without a label.
NO_CLASS = -1

#: Prodigy's verdict on a row, and the options that were ticked.
VERDICT, TICKED = "answer", "accept"
#: Who gave a row's label, by an annotation tool's word. The name is Prodigy's.
TOOL_ANNOTATOR = "_annotator_id"
#: The columns by which `are_predictions` knows a table of our own predictions.
PREDICTION_COLUMNS = ("output", "status", "probability", "probabilities", "demonstration_ids")

Place = TypeVar("Place")


class NoClass(str):
    """An empty cell that says "no label". A study leaves its row out, and refuses any other empty label."""


class NumberCell(str):
    """A cell that was stored as a number, and so may have lost zeros: 1.10 is 1.1, and 007 is 7."""


class Row(NamedTuple):
    """One data row: its number from 1, its `place` for messages, and the wanted columns that exist."""

    number: int
    place: str
    cells: dict[str, str]
    #: Why it could not be read. It then has no cells.
    problem: str = ""


class Columns(NamedTuple):
    """The names of the columns to read. Letter case and spacing matter only to tell two apart."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    #: Whether to read all other columns as well, under their own names.
    with_others: bool = False
    #: Names that show which program wrote the table. They are read too, but a user's table may repeat them.
    marks: Sequence[str] = ()

    def locate(self, header: Sequence[str], place: str) -> dict[str, int]:
        """The position in the header of each wanted column that is there."""
        positions, keys = {}, list(map(column_key, header))
        for name in *self.required, *self.optional:
            key = column_key(name)
            matches = [i for i, column in enumerate(header) if column == name]
            matches = matches or [i for i, other in enumerate(keys) if other == key]
            if len(matches) > 1:
                raise IclError(f"{place}: the column {name!r} appears {len(matches)} times. Rename one.")
            if matches:
                positions[name] = matches[0]
            elif name in self.required:
                found = ", ".join(f"{column!r:.40}" for column in header[:20]) or "none"
                raise IclError(f"{place}: no column {name!r}. The columns are: {found}.")
        for name in self.marks:
            if (key := column_key(name)) in keys:
                positions.setdefault(name, keys.index(key))
        if self.with_others:
            taken = set(positions.values())
            # Argilla's columns are found by their endings, whatever their letter case.
            names = [key if RESPONSES in key else name for name, key in zip(header, keys, strict=True)]
            return {name: index for index, name in enumerate(names) if index not in taken} | positions
        return positions

    def require_true_header(self, above: Sequence[str], header: Sequence[str], place: str) -> None:
        """Refuses a header that may be a data row, in which a cell happens to spell a column's name."""
        width, width_above = (sum(bool(cell.strip()) for cell in line) for line in (header, above))
        if width_above >= width > max(1, sum(self.names_found(header))):
            raise IclError(
                f"{place}: the columns ({', '.join(self.required)}) are named only here, below a line that "
                "looks like a header or a row. Repair the header's names, or delete what stands above it."
            )

    def names_found(self, cells: Iterable[str]) -> tuple[int, int]:
        """How many of the required and of the optional names a line holds."""
        keys = set(map(column_key, set(cells)))
        required = keys & set(map(column_key, self.required))
        optional = keys & set(map(column_key, self.optional))
        return len(required), len(optional)

    def header_score(self, cells: Sequence[str]) -> tuple[int, ...]:
        """How much a line looks like the header, as a key to sort by."""
        counts = self.names_found(cells)
        # If no line has a wanted name, the error should list a full line, and not a title above it.
        is_full = len(cells) > 1 and all(cell.strip() for cell in cells)
        return *counts, is_full and not any(counts)


def column_key(name: str) -> str:
    """What two spellings of a column's name share. A header that we wrote may have a guard too."""
    return normalize_name(from_spreadsheet_text(name.strip()))


def is_missing(value: object) -> bool:
    """Whether it stands for an empty cell: None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def cell_text(value: object) -> str:
    """A cell of any type as trimmed text. Lists, mappings and truth values become JSON."""
    if isinstance(value, NumberCell):
        return value
    if isinstance(value, str):
        text = str(value)
    elif is_missing(value):
        text = ""
    elif isinstance(value, bytes):
        # Bytes that are not UTF-8 become lone surrogates, which `limits.check_texts` refuses.
        text = value.decode(errors="surrogateescape")
    elif isinstance(value, bool | np.bool_ | list | tuple | dict | np.ndarray):
        text = json.dumps(value, ensure_ascii=False, default=_json_value)
    elif isinstance(value, Number):
        return NumberCell(value)
    else:
        text = str(value)
    return normalize_unicode("NFC", text).strip()


def _json_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def data_rows(
    header: Sequence[str], rows: Iterable[tuple[int, Place, list[str]]], name: object
) -> Iterator[tuple[int, Place, list[str]]]:
    """Leaves out the extra header rows of survey tools. `rows` are numbered from 1 below the header."""
    rest = iter(rows)
    first = list(islice(rest, 2))
    if count := _extra_header_rows(header, [cells for *_, cells in first]):
        notify(f"{name} is a survey's export, so its first {count + 1} rows are read as the header.")
    for number, place, cells in chain(first[count:], rest):
        yield number - count, place, cells


def _extra_header_rows(header: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    # Qualtrics writes the questions, and in CSV then its own ids of them.
    for count, cells in enumerate(rows, 1):
        if any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in cells):
            return count
    names, below = (
        [re.sub(r"[\W_]", "", cell.lower()) for cell in line] for line in (header, [*rows, []][0])
    )
    by_name = dict(zip(names, below, strict=False))
    is_qualtrics = "responseid" in (by_name.get("responseid"), by_name.get("v1"))
    # SurveyMonkey writes each question's kind or options, and nothing under the respondent's own columns.
    has_no_respondent = by_name.get("respondentid") == "" and ("collectorid" in names or "response" in below)
    return int(is_qualtrics or has_no_respondent or "openendedresponse" in below)


def is_from_predict(rows: Sequence[Mapping[str, str]]) -> bool:
    """Whether the rows have the marks of our own predictions, even with some columns renamed or deleted."""
    present = {column for cells in rows for column in cells}
    statuses = {cells.get("status", "") for cells in rows} - {""}
    has_statuses = bool(statuses) and statuses <= set(get_args(PredictionStatus))
    marks = has_statuses + len(present & {"probability", "probabilities"})
    return marks > 1 or "demonstration_ids" in present


def are_predictions(rows: Sequence[Mapping[str, str]], label_column: str) -> bool:
    """Whether the column holds a model's outputs. One that was added beside our `output` is people's."""
    if label_column.endswith(SUGGESTION):
        return True
    is_output = normalize_name(label_column) in ("output", "best_guess")
    return is_from_predict(rows) and (is_output or not any("output" in cells for cells in rows))
