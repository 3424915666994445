"""The errors and warnings that users see, and helpers that word them."""

import difflib
import importlib.util
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from icl.core.records import PredictionStatus

#: A message lists at most this many valid names, and this many of a file's problems.
NAMES_LISTED = 20
PROBLEMS_LISTED = 5


class IclError(ValueError):
    """Raised for a problem that the user can fix, such as a wrong name, setting or file.

    It is a `ValueError`. The message names the cause and the remedy.

    Examples:
        >>> try:
        ...     icl.select(["a text", "another text"], 1, method="randon")
        ... except icl.IclError as error:
        ...     print(error)
        Unknown method 'randon'. Did you mean 'random'?...
    """


class ContextOverflowError(IclError):
    """Raised when a prompt and its answer do not fit in the model's context."""


class TransportError(IclError):
    """Raised when a server gives no valid reply. Nothing is cached, so a later run asks again."""


class RequestError(TransportError):
    """Raised when a server that otherwise works fails on one request. `status` is for its prediction."""

    def __init__(self, message: str, status: PredictionStatus = "error") -> None:
        super().__init__(message)
        self.status = status


class Notice(UserWarning):
    """A warning that something was capped, skipped or approximated, and that the work continued.

    It is a `UserWarning`, so the `warnings` module can silence it, record it or turn it into an error.

    Examples:
        >>> import warnings
        >>> import numpy as np
        >>> with warnings.catch_warnings(record=True, action="always", category=icl.Notice) as caught:
        ...     picks = icl.select(np.eye(3), 5, method="random")
        >>> len(picks)
        3
        >>> print(caught[-1].message)
        5 picks ... 3 distinct...
    """


def notify(message: str) -> None:
    """Issue a `Notice` warning."""
    warnings.warn(message, Notice, stacklevel=2)


def require_extra(extra: str, purpose: str, module: str | None = None) -> None:
    """Raise, with the install command, if an optional dependency is missing."""
    if importlib.util.find_spec(module or extra) is None:
        raise IclError(
            f"{purpose} needs {extra}. Install it with `pip install 'icl-kit[{extra}]'`, "
            f"or in a checkout with `uv sync --extra {extra}`."
        )


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or lists the names if none is close."""
    options = list(known)
    if not options:
        return ""
    by_lowercase = {option.casefold(): option for option in options}
    if matches := difflib.get_close_matches(name.casefold(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[matches[0]]!r}?"
    more = ", ..." if len(options) > NAMES_LISTED else ""
    return f"Choose from: {', '.join(options[:NAMES_LISTED])}{more}."


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, or the error's type if it has no message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Prefix `place`, such as a file and line, to any IclError raised in the block."""
    try:
        yield
    except IclError as error:
        raise IclError(f"{place}: {error}") from None


@contextmanager
def validating(subject: object, keys: Iterable[str] = ()) -> Iterator[None]:
    """Turn a pydantic ValidationError raised in the block into one IclError about `subject`.

    `keys` are the valid top-level keys, from which a replacement for an unknown key is suggested.
    """
    try:
        yield
    except ValidationError as error:
        problems = []
        for item in error.errors():
            unknown = item["type"] in ("extra_forbidden", "unexpected_keyword_argument")
            message = "unknown key" if unknown else item["msg"].removeprefix("Value error, ")
            if isinstance(item["input"], str | int | float) and not unknown:
                message += f" (got {item['input']!r:.60})"
            if unknown and len(item["loc"]) == 1:
                advice = suggest(str(item["loc"][0]), keys)
                if advice:
                    message += f". {advice}"
            place = ".".join(map(str, item["loc"]))
            problems.append(f"{place}: {message}" if place else message)
        raise IclError(f"{subject}: {'; '.join(problems[:PROBLEMS_LISTED])}") from None
