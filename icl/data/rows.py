"""What every reader of tables shares: rows of text cells, and finding the header and its columns."""

import json
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar, get_args

import numpy as np

from icl.core.errors import IclError, notify
from icl.core.records import PredictionStatus, normalize_name

#: The header is looked for in this many lines, since a title may stand above it.
HEADER_SEARCH_LINES = 30
#: What the `datasets` library writes in a class column for a row without a label.
NO_CLASS = -1

#: Prodigy's verdict on a row, and the options that were ticked.
VERDICT, TICKED = "answer", "accept"
#: Columns that only Prodigy, doccano and Label Studio write. The `id` of such a row is the tool's own.
OWN_ID_MARKERS = ("annotation_id", "_task_hash", "Comments")
#: The columns by which `are_predictions` knows a table of our own predictions.
PREDICTION_COLUMNS = ("output", "status", "probability", "probabilities", "demonstration_ids")

Place = TypeVar("Place")


class NoClass(str):
    """The empty cell that stands for that. A study leaves its row out, and refuses any other empty label."""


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

    def locate(self, header: Sequence[str], place: str) -> dict[str, int]:
        """The position in the header of each wanted column that is there."""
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
        if self.with_others:
            taken = set(positions.values())
            return {name: index for index, name in enumerate(header) if index not in taken} | positions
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
        keys = set(map(normalize_name, set(cells)))
        required = keys & set(map(normalize_name, self.required))
        optional = keys & set(map(normalize_name, self.optional))
        return len(required), len(optional)

    def header_score(self, cells: Sequence[str]) -> tuple[int, ...]:
        """How much a line looks like the header, as a key to sort by."""
        counts = self.names_found(cells)
        # If no line has a wanted name, the error should list a full line, and not a title above it.
        is_full = len(cells) > 1 and all(cell.strip() for cell in cells)
        return *counts, is_full and not any(counts)


def is_missing(value: object) -> bool:
    """Whether it stands for an empty cell: None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def cell_text(value: object) -> str:
    """A cell of any type as trimmed text. Lists, mappings and truth values become JSON."""
    if isinstance(value, str):
        text = str(value)
    elif is_missing(value):
        text = ""
    elif isinstance(value, bytes):
        # Bytes that are not UTF-8 become lone surrogates, which `limits.check_texts` refuses.
        text = value.decode(errors="surrogateescape")
    elif isinstance(value, bool | np.bool_ | list | tuple | dict | np.ndarray):
        text = json.dumps(value, ensure_ascii=False, default=_json_value)
    else:
        text = str(value)
    return unicodedata.normalize("NFC", text).strip()


def _json_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def without_survey_headers(
    header: Sequence[str], rows: Iterable[tuple[Place, list[str]]], name: object
) -> Iterator[tuple[Place, list[str]]]:
    """Leaves out the extra header rows that survey tools put below the columns' names."""
    rest = iter(rows)
    first = list(islice(rest, 2))
    if count := _extra_header_rows(header, [cells for _, cells in first]):
        notify(f"{name} is a survey's export, so its first {count + 1} rows are read as the header.")
    yield from first[count:]
    yield from rest


def _extra_header_rows(header: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    # Qualtrics writes the questions, and in CSV then its own ids of them.
    for count, cells in enumerate(rows, 1):
        if any(cell.startswith('{"ImportId"') for cell in cells):
            return count
    below = dict(zip(header, rows[0], strict=False)) if rows else {}
    is_qualtrics = below.get("ResponseId") == "Response ID"
    is_survey_monkey = below.get("Respondent ID") == "" and "Collector ID" in header
    return int(is_qualtrics or is_survey_monkey)


def is_from_predict(rows: Sequence[Mapping[str, str]]) -> bool:
    """Whether the rows have the marks of our own predictions, even with some columns renamed or deleted."""
    present = {column for cells in rows for column in cells}
    statuses = {cells.get("status", "") for cells in rows} - {""}
    has_statuses = bool(statuses) and statuses <= set(get_args(PredictionStatus))
    marks = has_statuses + len(present & {"probability", "probabilities"})
    return marks > 1 or "demonstration_ids" in present


def are_predictions(rows: Sequence[Mapping[str, str]], label_column: str) -> bool:
    """Whether the column holds our own model's outputs. One that was added beside `output` is people's."""
    is_output = normalize_name(label_column) in ("output", "best_guess")
    return is_from_predict(rows) and (is_output or not any("output" in cells for cells in rows))


def is_rejected(cells: Mapping[str, str], label_column: str) -> bool:
    """In Prodigy's exports, the label is a question, which the annotator may have rejected or ignored."""
    return label_column.casefold() != VERDICT and cells.get(VERDICT, "").casefold() in ("reject", "ignore")
