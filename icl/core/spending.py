"""Tracks the tokens and dollars that API requests use, enforces a cost limit, and keeps spending.json."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from operator import add
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from icl.core import progress
from icl.core.errors import IclError, notify
from icl.core.files import inside, stored_bytes, writing

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
#: The most that a service is known to charge for writing a token to its cache, in prices of an input token.
MAX_CACHE_WRITE_FACTOR = 2

#: An entry of spending.json is padded to this length, so that one write, which a kill cannot
#: interrupt, replaces it in place.
ENTRY_BYTES = 320


class CostLimitError(IclError):
    """Raised when the next request could exceed the cost limit."""


class DryRunError(IclError):
    """Raised when a user's own code tries to send a paid request in a dry run."""


@dataclass(frozen=True)
class Usage:
    """Counts of requests and tokens, which can be added with `+`."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    #: How many of the input tokens were read from the server's prompt cache, and how many written to it.
    cached_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, vars(self).values(), vars(other).values()))

    def totals(self) -> dict[str, int]:
        """The counts that a forecast or a cell gives. Writes to a cache are known only from a server."""
        return {name: count for name, count in vars(self).items() if name != "cache_write_tokens"}


class Price(BaseModel):
    """A model's price, in dollars per million tokens. Those of its prompt cache default to `input`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None

    def of(self, usage: Usage) -> float:
        """Return the cost of `usage` in dollars."""
        cost = usage.input_tokens * self.input + usage.output_tokens * self.output
        if self.cached_input is not None:
            cost += usage.cached_tokens * (self.cached_input - self.input)
        if self.cache_write is not None:
            cost += usage.cache_write_tokens * (self.cache_write - self.input)
        return cost / 1e6

    def at_most(self, usage: Usage) -> float:
        """Return what `usage` costs if every input token has the dearest of the stated prices."""
        dearest = max(self.input, self.cached_input or 0, self.cache_write or 0)
        return (usage.input_tokens * dearest + usage.output_tokens * self.output) / 1e6

    def unstated_surcharge(self, usage: Usage) -> float:
        """Return the most that writes to the cache may cost beyond `of`, if their price is not stated."""
        if self.cache_write is not None:
            return 0
        return usage.cache_write_tokens * self.input * (MAX_CACHE_WRITE_FACTOR - 1) / 1e6


class CostTracker:
    """Tracks what requests cost, and enforces a limit.

    Each request reserves its maximum cost before it is sent, so concurrent requests cannot exceed the limit
    together. `cost` is computed from the token counts that servers report. `unconfirmed` is an upper bound on
    what those leave out.
    """

    def __init__(self, limit: float | None = None, *, is_dry_run: bool = False) -> None:
        if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
            raise IclError(f"The cost limit must be 0 dollars or more. Got {limit!r:.40}.")
        self.limit = limit
        self.usage = Usage()
        self.cost = 0.0
        self.unconfirmed = 0.0
        self.is_dry_run = is_dry_run
        self._reserved: list[float] = []
        self._changed = threading.Condition()
        self._save: Callable[[dict[str, float]], None] | None = None

    def __reduce__(self) -> tuple[type, tuple[float | None]]:
        """A lock cannot be copied or pickled. A copy may spend what is left of the limit."""
        left = None if self.limit is None else max(0.0, self.limit - self.cost - self.unconfirmed)
        return CostTracker, (left,)

    def summary(self) -> dict[str, float]:
        """The totals. A request in flight may be billed, so it counts as unconfirmed."""
        unconfirmed = self.unconfirmed + sum(self._reserved)
        return {**vars(self.usage), "cost": self.cost, "unconfirmed_cost": unconfirmed}

    @property
    def is_saved(self) -> bool:
        return self._save is not None

    def save_with(self, save: Callable[[dict[str, float]], None]) -> None:
        """From now on, `save` gets the summary before each request and after it."""
        with self._changed:
            self._save = save
            self._save_summary()

    def reserve(self, max_cost: float) -> None:
        """Reserve the maximum cost of a request, waiting for requests in flight if there is no room yet.

        Raises CostLimitError if there is no room and no request is in flight.
        """
        if self.is_dry_run:
            raise DryRunError("A dry run sends no paid request.")
        with self._changed:
            while max_cost and self.limit is not None:
                if self.cost + self.unconfirmed + sum(self._reserved) + max_cost <= self.limit:
                    break
                if not self._reserved:
                    raise CostLimitError(f"The next request could pass the limit of ${self.limit:g}.")
                self._changed.wait()
            self._reserved.append(max_cost)
            self._save_summary()

    def settle(self, max_cost: float, usage: Usage | None, price: Price | None) -> None:
        """Release a reservation, and record what the request really used.

        `usage` is None if the request may have been billed but no counts came back.
        """
        with self._changed:
            self._reserved.remove(max_cost)
            if usage is None:
                self.unconfirmed += max_cost
            else:
                self.usage += usage
            if usage and price:
                self.cost += price.of(usage)
                self.unconfirmed += price.unstated_surcharge(usage)
            self._changed.notify_all()
            self._save_summary()

    def _save_summary(self) -> None:
        if self._save:
            self._save(self.summary())


_trackers: ContextVar[tuple[CostTracker, ...]] = ContextVar("cost_trackers", default=())


@contextmanager
def billed_to(cost_tracker: CostTracker) -> Iterator[None]:
    """Inside, every engine's requests count against this tracker, also one that a user's class holds.

    They count against the trackers of any enclosing blocks as well.
    """
    token = _trackers.set(tuple(dict.fromkeys([*_trackers.get(), cost_tracker])))
    try:
        yield
    finally:
        _trackers.reset(token)


def active_trackers() -> tuple[CostTracker, ...]:
    return _trackers.get()


def is_dry_run() -> bool:
    return any(tracker.is_dry_run for tracker in _trackers.get())


def has_cost_limit() -> bool:
    return any(tracker.limit is not None for tracker in _trackers.get())


def describe_spending(spent: Mapping[str, float]) -> str:
    cached = f" ({spent['cached_tokens']:,} cached)" if spent["cached_tokens"] else ""
    text = (
        f"Servers reported {spent['requests']:,} requests, {spent['input_tokens']:,} input{cached} and "
        f"{spent['output_tokens']:,} output tokens"
    )
    if spent["cost"]:
        text += f": ${spent['cost']:.4f} at the prices given"
    if spent["unconfirmed_cost"]:
        text += f", and up to ${spent['unconfirmed_cost']:.4f} that their counts leave open"
    return f"{text}."


def log_spending(tracker: CostTracker) -> None:
    if any((spent := tracker.summary()).values()):
        progress.log(describe_spending(spent))


def describe_cached(forecast: Mapping[str, Any]) -> str:
    text = f"About {forecast['cached_tokens']:,} of the input tokens repeat the start of another prompt"
    if forecast["cost_if_cached"] != forecast["cost"]:
        text += f", which brings the cost to ${forecast['cost_if_cached']:,.4f} if the server caches them"
    return f"{text}."


class SpendingFile:
    """One command's totals in a folder's spending.json, a JSON list. They are added once they are not 0."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / "spending.json"
        self._offset: int | None = None
        self._has_failed = False

    def save(self, summary: Mapping[str, float]) -> None:
        if self._has_failed or (self._offset is None and not any(summary.values())):
            return
        entry = json.dumps(summary).ljust(ENTRY_BYTES).encode()
        try:
            with writing(self._path):
                if self._offset is None:
                    self._offset = self._append(entry)
                else:
                    self._write_at(self._offset, entry)
        except IclError as error:
            # A bank that is read-only must still predict.
            self._has_failed = True
            notify(f"What is spent is not put on record. {error}")

    def _append(self, entry: bytes) -> int:
        """Writes the entry over the list's closing bracket, and returns where it starts."""
        from filelock import FileLock

        with FileLock(inside(self._folder, ".spending.lock")):
            inside(self._folder, self._path.name).touch()
            content = stored_bytes(self._path).rstrip() or b"]"
            if not content.endswith(b"]"):
                raise IclError(f"{self._path} is damaged. Move it away.")
            # With its padding, into which another command may still be writing.
            earlier = content[:-1].removesuffix(b"\n")
            separator = b"[\n" if not earlier else b"\n" if earlier.rstrip().endswith(b"[") else b",\n"
            self._write_at(len(earlier), separator + entry + b"\n]\n")
        return len(earlier) + len(separator)

    def _write_at(self, offset: int, content: bytes) -> None:
        with self._path.open("r+b", buffering=0) as file:
            file.seek(offset)
            file.write(content)
