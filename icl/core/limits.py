"""How large an input may be. Each limit lies above what real work needs, and docs/limits.md lists them."""

from collections.abc import Iterable
from pathlib import Path

from icl.core.errors import IclError
from icl.core.records import replace_surrogates

TEXT_CHARACTERS = 10_000_000
LINE_CHARACTERS = 50_000_000
ROWS = 50_000_000
#: A packed file may unpack to this size, or to so many times its own if that is more.
UNPACKED_BYTES, UNPACKED_TIMES = 2**30, 100
YAML_CHARACTERS = 1_000_000
YAML_DEPTH = 30
SEEDS = 1000
ROUNDS = 1000
CELLS = 50_000


def check_texts(texts: Iterable[str], place: object) -> None:
    """A `\\u` escape or a command line can hold half of a character, which no file or tokenizer takes."""
    for text in texts:
        check_length(len(text), place)
        if text != replace_surrogates(text):
            raise IclError(
                f"{place}: a text holds half of a character, or bytes that are not UTF-8. Remove it."
            )


def check_length(characters: int, place: object) -> None:
    if characters > TEXT_CHARACTERS:
        raise IclError(f"{place}: a text is over the limit of {TEXT_CHARACTERS:,} characters. Shorten it.")


def check_rows(rows: int, place: object) -> None:
    if rows > ROWS:
        raise IclError(f"{place} is over the limit of {ROWS:,} rows or lines. Take a sample of it.")


def check_unpacked(size: int, path: Path) -> None:
    if size > UNPACKED_BYTES and size > UNPACKED_TIMES * path.stat().st_size:
        raise IclError(
            f"{path} unpacks to over {UNPACKED_BYTES / 2**30:g} GB and {UNPACKED_TIMES} times its size, "
            "which is the limit. If you trust it, save it as a plain CSV or JSONL file."
        )
