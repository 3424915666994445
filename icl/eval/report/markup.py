"""A table of text, and how it is written as Markdown or LaTeX, in which users' text stays text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tabulate import LATEX_ESCAPE_RULES, tabulate

# What tabulate does not escape. A `|` prints as a dash in LaTeX's default font encoding, and at the start of
# a row `[` and `*` would be read as arguments of the line break before it.
_MORE_LATEX_ESCAPES = {"|": r"\textbar{}", "[": "{[}", "*": "{*}"}
# These mark what is bold while tabulate escapes the text. No entry holds them, since they are control
# characters.
_BOLD_START, _BOLD_END = "\x02", "\x03"


@dataclass(frozen=True)
class Table:
    """A table whose entries are formatted, but not escaped."""

    title: str
    header: list[str]
    rows: list[list[str]]
    #: How many of the first columns hold names, and align left. The others align right.
    name_columns: int
    #: The row and column of each entry whose first word is in bold.
    bold: frozenset[tuple[int, int]] = frozenset()
    #: By row and column, the verdict on the difference that an entry has in brackets.
    verdicts: Mapping[tuple[int, int], str] = field(default_factory=dict)


def to_markdown(table: Table) -> str:
    body = _tabulate(table, "pipe", _escape_markdown, "**{}**")
    return f"## {_escape_markdown(table.title)}\n\n{body}\n"


def to_latex(table: Table) -> str:
    """A `table` environment, which needs the package booktabs."""
    caption = _one_line(table.title).translate(str.maketrans(LATEX_ESCAPE_RULES))
    tabular = _tabulate(table, "latex_booktabs", _one_line, _BOLD_START + "{}" + _BOLD_END)
    text = "\n".join([r"\begin{table}", rf"\caption{{{caption}}}", tabular, r"\end{table}", ""])
    # Last, or tabulate would escape the escapes. The markup itself has none of these characters.
    return text.translate(str.maketrans(_MORE_LATEX_ESCAPES | {_BOLD_START: r"\textbf{", _BOLD_END: "}"}))


def _tabulate(table: Table, table_format: str, clean: Callable[[str], str], bold_format: str) -> str:
    rows = [[clean(entry) for entry in row] for row in table.rows]
    for row, column in table.bold:
        first_word, space, rest = rows[row][column].partition(" ")
        rows[row][column] = bold_format.format(first_word) + space + rest
    number_columns = len(table.header) - table.name_columns
    return tabulate(
        rows,
        headers=[clean(heading) for heading in table.header],
        tablefmt=table_format,
        colalign=["left"] * table.name_columns + ["right"] * number_columns,
        disable_numparse=True,
    )


def _one_line(text: str) -> str:
    """Without line breaks or control characters: tabulate turns a row that starts with U+0001 into a rule."""
    return re.sub("[\x00-\x1f\x7f]", "\ufffd", " ".join(text.split()))


def _escape_markdown(text: str) -> str:
    """tabulate escapes nothing in Markdown. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|$&~]|\b_|_\b", r"\\\g<0>", _one_line(text))
