"""Test-suite accuracy for SQL: a query is correct if it gives the gold result on every database."""

import re
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from icl.core.checkpoints import file_digest
from icl.core.errors import IclError
from icl.core.hashing import digest

#: The time limits for a predicted query and for a gold query.
SECONDS = 2.0
GOLD_SECONDS = 60.0
#: A query may also take this many times as long as the gold one, so that a slow machine fails no query.
GOLD_TIME_FACTOR = 20
MAX_ROWS = 100_000
MAX_VALUE_BYTES = 1_000_000
#: SQLite runs this many of its instructions between two looks at the deadline.
STEPS_PER_CLOCK_CHECK = 1000
_READ_ACTIONS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
#: Finds brackets and ORDER BY. Strings, quoted names and comments are matched too, so that what is inside
#: them is passed over.
_TOKENS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*]|--.*|/\*[\s\S]*?\*/|[()]|\border\s+by\b""", re.I)

Result = list[tuple[Any, ...]]


class Databases:
    """Runs queries on one SQLite file, or on a folder of files that share a schema."""

    def __init__(self, path: Path) -> None:
        extensions = ".sqlite", ".sqlite3", ".db"
        self._files = (
            [path] if path.is_file() else sorted(f for f in path.glob("*") if f.suffix in extensions)
        )
        if not self._files:
            raise IclError(f"{path} holds no SQLite database. Say where they are, with `data.databases`.")
        self.identity = digest(sorted(map(file_digest, self._files)))
        self._verdicts: dict[tuple[str, str], bool] = {}

    def check(self, gold: str) -> None:
        """Raise if the gold query fails on any database."""
        for file in self._files:
            self._run_gold(file, gold)

    def agree(self, query: str, gold: str) -> bool:
        """Return whether `query` gives the same result as `gold` on every database."""
        if (query, gold) not in self._verdicts:
            self._verdicts[query, gold] = all(self._agree_on(file, query, gold) for file in self._files)
        return self._verdicts[query, gold]

    def _agree_on(self, file: Path, query: str, gold: str) -> bool:
        start = time.monotonic()
        expected = self._run_gold(file, gold)
        try:
            actual = _run(
                file, query, max(SECONDS, GOLD_TIME_FACTOR * (time.monotonic() - start)), len(expected)
            )
        except (sqlite3.Error, ValueError, MemoryError):
            return False
        return actual == expected if _is_ordered(gold) else Counter(actual) == Counter(expected)

    def _run_gold(self, file: Path, gold: str) -> Result:
        try:
            return _run(file, gold, GOLD_SECONDS, MAX_ROWS)
        except (sqlite3.Error, ValueError) as error:
            raise IclError(f"The gold query {gold!r:.80} fails on {file}: {error}.") from None


def _run(file: Path, query: str, seconds: float, max_rows: int) -> Result:
    """Run a read-only query, with limits on its time and its number of rows."""
    deadline = time.monotonic() + seconds
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
        if sys.version_info >= (3, 12):
            # Public gold queries put strings in double quotes, which some builds refuse by default.
            database.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DML)
        database.text_factory = bytes
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        database.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in _READ_ACTIONS else sqlite3.SQLITE_DENY
        )
        database.set_progress_handler(lambda: time.monotonic() > deadline, STEPS_PER_CLOCK_CHECK)
        cursor = database.execute(query)
        # A bare comment runs and gives no rows, so it would match a gold query with an empty result.
        if cursor.description is None:
            raise ValueError("it is not a query")
        rows = cursor.fetchmany(max_rows + 1)
    if len(rows) > max_rows:
        raise ValueError(f"it gives over {max_rows:,} rows")
    return rows


def _is_ordered(query: str) -> bool:
    """Whether the outermost query has an ORDER BY."""
    depth = 0
    for token in _TOKENS.findall(query):
        depth += {"(": 1, ")": -1}.get(token, 0)
        # Of the tokens, only ORDER BY starts with a letter.
        if depth == 0 and token[0] in "oO":
            return True
    return False
