"""Keeps shown.json: the text that each annotator has on the screen, so that a restart changes nothing."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from icl.bank.formats import Item
from icl.core import limits
from icl.core.files import stored_bytes, write_atomic

#: After so long, someone else may be given the text.
RESERVED_SECONDS = 30 * 60


class Shown(Item):
    since: float
    holdout: bool
    #: The digest of the pool that it was picked from.
    pool: str
    #: Whether someone else had labelled it already.
    is_second_opinion: bool = False
    suggestion: str | list[str] | dict[str, Any] | None = None

    @property
    def is_reserved(self) -> bool:
        return time.time() - self.since < RESERVED_SECONDS


_FILE = TypeAdapter(dict[str, Shown])


def read_shown(bank: Path) -> dict[str, Shown]:
    """By the annotator's normalised name. A damaged file holds no answer, and counts as empty."""
    with suppress(OSError, ValueError):
        return _FILE.validate_json(stored_bytes(bank / "shown.json"))
    return {}


def write_shown(bank: Path, shown: dict[str, Shown]) -> None:
    """The caller holds the bank's lock."""
    latest = sorted(shown.items(), key=lambda entry: entry[1].since)[-limits.ANNOTATORS :]
    write_atomic(bank / "shown.json", _FILE.dump_json(dict(latest), exclude_defaults=True))
