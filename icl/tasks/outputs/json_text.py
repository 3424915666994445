"""Reads JSON out of text: a table's cell, in which numbers stay text, or a generated answer."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from icl.core import limits
from icl.core.errors import IclError
from icl.core.records import replace_surrogates
from icl.tasks.outputs import reply_words as words

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
#: Where an object or a list of texts starts, as opposed to a bracket in prose.
_JSON_START = re.compile(r'\{\s*["}]|\[\s*["\]{]')
_FENCE = re.compile(r"```\w*|</?\w+>")
_DISOWNING = re.compile("|".join([words.NEGATION, words.CONDITION, words.HEDGE, words.OFFER]))


def parse_json(text: str) -> object:
    """The value, or None if the text is not JSON."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def find_json_object(text: str) -> object:
    """The JSON object that starts at the text's first brace, or None if there is none."""
    try:
        return _DECODER.raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return None


def as_json(value: object) -> str:
    """The value in the one spelling in which it is stored, so that equal values are equal strings."""
    return replace_surrogates(json.dumps(value, ensure_ascii=False, sort_keys=True))


def looks_like_json(cell: str) -> bool:
    """Whether it is a JSON list or object, or Python's way to print one, which `read_list` refuses."""
    # The pattern is an opening bracket and then a quote, as in ['a', 'b'].
    return isinstance(parse_json(cell), list | dict) or bool(re.match(r"""[\[{]\s*['"]""", cell))


def read_list(cell: str) -> list[str]:
    items = parse_json(cell)
    if not (isinstance(items, list) and items and all(isinstance(x, str) and x.strip() for x in items)):
        raise IclError(f'{cell!r:.60} is not a JSON list of texts, as ["one", "two"] is.')
    return [item.strip() for item in items]


def parse_literal(cell: str) -> object:
    """The cell's JSON, or its list as pandas writes one into a CSV file. None if it has neither."""
    value = parse_json(cell)
    if value is None and cell.startswith("[") and len(cell) <= limits.JSON_CHARACTERS:
        with (
            suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError),
            warnings.catch_warnings(action="ignore"),
        ):
            # NumPy prints no commas, and Python would join the texts.
            return ast.literal_eval(re.sub(r"'\s+'", "', '", cell))
    return value


def as_list(cell: str) -> list[str] | None:
    """The texts of a list as JSON, pandas or Label Studio's CSV files write it.

    None if it is no such list.
    """
    value = parse_literal(cell)
    if isinstance(value, dict) and value.keys() == {"choices"}:
        value = value["choices"]
    return value if isinstance(value, list) and all(isinstance(name, str) for name in value) else None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number in JSON")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a field is given twice")
    return fields


#: Unlike `json.loads`, it refuses NaN, and does not let the last of two equal keys win.
STRICT_DECODER = json.JSONDecoder(parse_constant=_refuse, object_pairs_hook=_without_repeats)


def stated_json(answer: str, *, cut_off: bool) -> Any:
    """The object or list that an answer gives. None if it has none, a broken one, or several that differ.

    It counts only if it stands apart from any prose, and that neither denies nor corrects it. An answer that
    was `cut_off` must start with it.
    """
    answer = without_escaped_underscores(answer)
    values, starts = [], []
    position = 0
    while len(answer) <= limits.JSON_CHARACTERS and (found := _JSON_START.search(answer, position)):
        try:
            value, position = STRICT_DECODER.raw_decode(answer, found.start())
        except (ValueError, RecursionError):
            # What is whole inside it is only a part of the answer.
            return None
        values.append(value)
        starts.append(found.start())
    if not values or any(value != values[0] for value in values):
        return None
    before = _FENCE.sub("", answer[: starts[0]]).replace("\uff1a", ":").rstrip("`* ")
    after = _FENCE.sub("", answer[position:])
    if (cut_off and before.strip()) or re.search(words.CORRECTION, after.lower()):
        return None
    # "[ ] refund" is a box to tick.
    same_line = after.partition("\n")[0].strip(" .*`").lower()
    ends_line = not same_line or (not before.strip() and values[0] and not _DISOWNING.search(same_line))
    lead_in = re.split(r"[.!?\n]", before.lower().rstrip())[-1]
    starts_apart = not before.strip() or before.endswith(("\n", ":", " is", " are"))
    is_refusal = re.search(words.ADDRESS, before.lower())
    return (
        values[0]
        if ends_line and starts_apart and not _DISOWNING.search(lead_in) and not is_refusal
        else None
    )


def without_escaped_underscores(answer: str) -> str:
    """Undoes Markdown's escape, which is none in JSON."""
    return re.sub(r"(?<!\\)\\_", "_", answer)
