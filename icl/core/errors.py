"""Errors and notices that are meant for users."""

import difflib
import importlib.util
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class IclError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class ContextOverflowError(IclError):
    """A prompt and its answer are longer than the model's context."""


class TransportError(IclError):
    """A server gave no valid reply. Nothing is cached, and a later run asks again."""


class Notice(UserWarning):
    """Something was capped, skipped or counted, and the work went on."""


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


def require_extra(extra: str, purpose: str, module: str | None = None) -> None:
    if importlib.util.find_spec(module or extra) is None:
        raise IclError(
            f"{purpose} needs {extra}. Install it with `pip install 'icl-kit[{extra}]'`, "
            f"or in a checkout with `uv sync --extra {extra}`."
        )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    options = list(known)
    if not options:
        return ""
    by_folded = {option.casefold(): option for option in options}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {', '.join(options[:20])}{', ...' if len(options) > 20 else ''}."


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Say where a mistake stands."""
    try:
        yield
    except IclError as error:
        raise IclError(f"{place}: {error}") from None


@contextmanager
def validating(subject: object, keys: Iterable[str] = ()) -> Iterator[None]:
    """Turn pydantic's report into one message about `subject`, whose top-level `keys` are offered."""
    try:
        yield
    except ValidationError as error:
        problems = []
        for item in error.errors():
            unknown = item["type"] in ("extra_forbidden", "unexpected_keyword_argument")
            message = "unknown key" if unknown else item["msg"].removeprefix("Value error, ")
            if isinstance(item["input"], str | int | float) and not unknown:
                message += f" (got {item['input']!r:.60})"
            if unknown and len(item["loc"]) == 1 and (advice := suggest(str(item["loc"][0]), keys)):
                message += f". {advice}"
            place = ".".join(map(str, item["loc"]))
            problems.append(f"{place}: {message}" if place else message)
        raise IclError(f"{subject}: {'; '.join(problems[:5])}") from None
