"""Showing users' text in a terminal, as text."""

import re

from rich.console import Console


def plain_console(*, stderr: bool = False, width: int | None = None) -> Console:
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr, width=width)


def printable(text: str) -> str:
    """Without the control characters through which a text could drive the terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
