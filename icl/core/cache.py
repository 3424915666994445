"""An on-disk cache, keyed by content, that threads and processes can share. It is safe to delete."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from icl.core.errors import IclError
from icl.core.files import user_path

#: How long to wait for another process to finish writing.
LOCK_SECONDS = 120


def cache_folder() -> Path:
    """Return the folder that ICL_CACHE names, or else the user's default cache folder."""
    return user_path(os.environ.get("ICL_CACHE") or user_cache_path("icl-kit"))


def make_room(newest: Path, max_bytes: int) -> None:
    """Delete the least recently used files beside `newest`, so that the rest fit in `max_bytes`.

    Only files named like `newest` (a hash and the same suffix) count. `newest` itself is always kept.
    """
    # Another process may be deleting the same files.
    with suppress(OSError):
        total_bytes = 0
        for path in sorted(
            newest.parent.glob("[0-9a-f]" * len(newest.stem) + newest.suffix),
            key=lambda path: -path.stat().st_mtime,
        ):
            total_bytes += path.stat().st_size
            if total_bytes > max_bytes and path != newest:
                path.unlink()


class Cache:
    """A key-value store in one SQLite file of the cache folder."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def path(self) -> Path:
        # Resolved on each use, so that a copy sent to another machine uses the folder there.
        return cache_folder() / f"{self._name}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the stored values by key. Missing keys are left out."""
        query = "SELECT key, value FROM entries WHERE key = ?"
        with self._connect() as database:
            # One transaction, or the file would be locked anew for each key.
            database.execute("BEGIN")
            return dict(row for key in keys for row in database.execute(query, (key,)))

    def put(self, entries: Mapping[str, bytes], *, overwrite: bool = False) -> None:
        """Store the entries. A key that already exists keeps its value, unless `overwrite` is set."""
        on_conflict = "REPLACE" if overwrite else "IGNORE"
        # Entering the connection itself makes this one transaction.
        with self._connect() as database, database:
            database.executemany(f"INSERT OR {on_conflict} INTO entries VALUES (?, ?)", entries.items())

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        # No write-ahead log: it does not work on the network home folders of clusters.
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=LOCK_SECONDS)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)")
                yield database
        except (sqlite3.DatabaseError, OSError) as error:
            raise IclError(
                f"The cache {self.path} cannot be used: {error}. Delete it, or point ICL_CACHE elsewhere."
            ) from None
