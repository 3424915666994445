"""Limits on the size of inputs. Each is well above what real work needs; docs/limits.md lists them.

A `place` is what an error message points to, such as a file and line.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

from icl.core.errors import IclError
from icl.core.records import replace_surrogates

TEXT_CHARACTERS = 10_000_000
LINE_CHARACTERS = 50_000_000
#: A .json file that is one array or object, which is read whole.
JSON_FILE_CHARACTERS = 500_000_000
ROWS = 50_000_000
#: In a file of queries. After each one, the rest of the file is read again.
UNCLOSED_QUOTES = 100
#: A bank's classes, the length of a class's or a person's name, and the people who share a round.
CLASSES = 5000
NAME_CHARACTERS = 500
ANNOTATORS = 1000
#: A compressed file may expand to UNPACKED_BYTES, or to UNPACKED_TIMES its own size if that is larger.
UNPACKED_BYTES = 2**30
UNPACKED_TIMES = 100
YAML_CHARACTERS = 1_000_000
YAML_DEPTH = 30
#: A schema with its references written out, and a label that follows one.
JSON_CHARACTERS = 100_000
SCHEMA_DEPTH = 24
#: The objects and lists inside each other. A level of a schema takes two.
JSON_DEPTH = 2 * SCHEMA_DEPTH
#: The parts of a schema that are alternatives or conditions, and its patterns. A value is tried on each.
SCHEMA_BRANCHES = 500
SCHEMA_PATTERNS = 100
#: One reply of a server.
REPLY_BYTES = 2**27
#: One request to `icl serve`, and all the queries that wait for it.
REQUEST_BYTES = 5_000_000
REQUEST_QUERIES = 1000
#: The values, lists and objects in its JSON. Each takes far longer to check than a character of a text.
REQUEST_VALUES = 50_000
WAITING_QUERIES = 20_000
WAITING_CHARACTERS = 200_000_000
#: The most seeds, rounds of selection, and cells (scored combinations) that a study may have.
SEEDS = 1000
ROUNDS = 1000
CELLS = 50_000
#: For shares: the values of the column to group by, and the classes whose mix in other texts is estimated.
SHARE_GROUPS = 200
MIXED_CLASSES = 200


def check_texts(texts: Iterable[str], place: object) -> None:
    """Raise if a text is too long or contains a lone surrogate.

    A `\\u` escape or a command line can produce such half characters, which files and tokenizers reject.
    """
    for text in texts:
        check_length(len(text), place)
        if text != replace_surrogates(text):
            raise IclError(
                f"{place}: a text holds half of a character, or bytes that are not UTF-8. Remove it."
            )


def check_classes(names: Collection[str]) -> None:
    if len(names) > CLASSES:
        raise IclError(f"There are {len(names):,} classes, and a bank's limit is {CLASSES:,}.")
    for name in names:
        if len(name) > NAME_CHARACTERS:
            raise IclError(f"The class {name!r:.60} is over the limit of {NAME_CHARACTERS} characters.")


def check_length(characters: int, place: object) -> None:
    if characters > TEXT_CHARACTERS:
        raise IclError(too_long(place))


def too_long(place: object) -> str:
    return f"{place}: a text is over the limit of {TEXT_CHARACTERS:,} characters. Shorten it."


def check_rows(rows: int, place: object) -> None:
    if rows > ROWS:
        raise IclError(f"{place} is over the limit of {ROWS:,} rows or lines. Take a sample of it.")


def check_unpacked(size: int, path: Path) -> None:
    """Raise if `size`, the decompressed size of the file so far, is over the limit."""
    if size > UNPACKED_BYTES and size > UNPACKED_TIMES * path.stat().st_size:
        raise IclError(
            f"{path} unpacks to over {UNPACKED_BYTES / 2**30:g} GB and {UNPACKED_TIMES} times its size, "
            "which is the limit. If you trust it, save it as a plain CSV or JSONL file."
        )
