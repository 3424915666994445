"""A content-keyed store that several threads and processes can share. Deleting it loses only time."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from icl.core.errors import IclError
from icl.core.files import user_path


def cache_folder() -> Path:
    return user_path(os.environ.get("ICL_CACHE") or user_cache_path("icl-kit"))


def make_room(newest: Path, most_bytes: int) -> None:
    """Of the files beside `newest` that are named like it, by a hash, delete those used longest ago."""
    # Another process may be tidying too.
    with suppress(OSError):
        used = 0
        for path in sorted(
            newest.parent.glob("[0-9a-f]" * len(newest.stem) + newest.suffix),
            key=lambda path: -path.stat().st_mtime,
        ):
            used += path.stat().st_size
            if used > most_bytes and path != newest:
                path.unlink()


class Cache:
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def path(self) -> Path:
        # Found at each use, so that a copy sent to another machine uses that machine's folder.
        return cache_folder() / f"{self._name}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The entries that exist among `keys`."""
        query = "SELECT key, value FROM entries WHERE key = ?"
        with self._connect() as database:
            return dict(row for key in keys for row in database.execute(query, (key,)))

    def put(self, entries: Mapping[str, bytes]) -> None:
        with self._connect() as database, database:
            database.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", entries.items())

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        # No write-ahead log: it does not work on the network home folders of clusters.
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=120)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)")
                yield database
        except (sqlite3.DatabaseError, OSError) as error:
            raise IclError(
                f"The cache {self.path} cannot be used: {error}. Delete it, or point ICL_CACHE elsewhere."
            ) from None
