"""Prints users' text in a terminal without interpreting it."""

import json
import re

from rich.console import Console

#: Follows a forecast for a model that generates.
SECOND_REQUESTS = "A reply that gives no answer costs a second request, which only --max-cost covers."


def print_result(as_json: bool, content: object, text: str) -> None:
    print(json.dumps(content, default=str) if as_json else printable(text))


def plain_console(*, stderr: bool = False, width: int | None = None) -> Console:
    """Return a rich console that applies no markup, highlighting or emoji codes."""
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr, width=width)


def printable(text: str) -> str:
    """Replace the control characters with which a text could send commands to the terminal."""
    # All of them but the tab and the line feed.
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
