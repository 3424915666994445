"""What reading a model's column needs besides: its confidence, and passing over answers that are no label."""

import math
import re
from collections.abc import Mapping, Sequence

from icl.core.errors import IclError, notify
from icl.data.numbers import parse_fraction, parse_number
from icl.tasks.task import Task


def confidence_columns(label_column: str, named: str | None) -> list[str]:
    """The names to look for, the likeliest first. Beside `llm_label`, that is `llm_confidence`."""
    if named:
        return [named]
    stem = re.sub(r"[\W_](label|class|answer|prediction)s?$", "", label_column, flags=re.IGNORECASE)
    beside = [f"{start}{mark}confidence" for start in (label_column, stem) for mark in "_ ."]
    return list(dict.fromkeys([*beside, f"{label_column}.score", "probability", "confidence"]))


def read_confidences(
    rows: Sequence[tuple[str, Mapping[str, str]]], columns: Sequence[str]
) -> list[float | None]:
    """For each row's place and cells, a number from 0 to 1, from the first of the columns that is filled in.

    Most of its numbers decide whether they are fractions, percentages or log-probabilities.
    """
    column = next((name for name in columns if any(cells.get(name) for _, cells in rows)), None)
    if column is None:
        return [None] * len(rows)
    texts = [cells.get(column, "") for _, cells in rows]
    numbers = [number for number in map(parse_number, texts) if number]
    are_percentages = 2 * sum(number > 1 for number in numbers) > len(numbers)
    are_logs = 2 * sum(number < 0 for number in numbers) > len(numbers)

    def read(text: str) -> float | None:
        if (number := parse_number(text.removesuffix("%").strip())) is None:
            return parse_fraction(text)
        # Among percentages, 0.9 may be either.
        if text.endswith("%") or (are_percentages and not 0 < number < 1):
            return number / 100 if 0 <= number <= 100 else None
        if are_logs:
            return math.exp(number) if number <= 0 else None
        return None if are_percentages else parse_fraction(text)

    values = list(map(read, texts))
    if unread := [
        row for row, text, value in zip(rows, texts, values, strict=True) if text and value is None
    ]:
        place, cells = unread[0]
        notify(
            f"{len(unread):,} labels have no confidence, since their cell in {column!r} is no number on that "
            f"column's scale. The first: {place}, {cells[column]!r:.40}."
        )
    return values


def undecorated(answer: str, task: Task) -> str:
    """A chat model writes a class with a full stop, in quotes or in bold."""
    find_class, bare = task.output_type.find_class, answer.lstrip("*`\"' ").rstrip("*`\"'.! ")
    return bare if bare != answer and find_class(bare) and not find_class(answer) else answer


def report_unread(problems: Sequence[str], read: int) -> None:
    """`problems` are those of a model's answers that are no label. They block nothing, unless all are."""
    if problems and not read:
        raise IclError(f"None of the model's answers is a label. Is this its column? {problems[0]}")
    if problems:
        notify(f"{len(problems):,} of the model's answers are left out. The first: {problems[0]}")
