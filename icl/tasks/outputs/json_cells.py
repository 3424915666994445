"""Cells that hold JSON: lists of choices or answers, and dialogue states."""

import json
import re
from collections.abc import Mapping

from icl.core.errors import IclError
from icl.core.records import normalize_name, replace_surrogates

#: In a change of state, None removes a slot.
State = dict[str, str | None]

_NUMBERS_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str)


def _decode(text: str) -> object:
    try:
        return _NUMBERS_AS_WRITTEN.decode(text)
    except (ValueError, RecursionError):
        return None


def as_json(value: object) -> str:
    return replace_surrogates(json.dumps(value, ensure_ascii=False, sort_keys=True))


def is_structured(cell: str) -> bool:
    """Whether it is a JSON list or object, or Python's way to print one."""
    return isinstance(_decode(cell), list | dict) or bool(re.match(r"""[\[{]\s*['"]""", cell))


def read_list(cell: str) -> list[str]:
    items = _decode(cell)
    if not (isinstance(items, list) and items and all(isinstance(x, str) and x.strip() for x in items)):
        raise IclError(f'{cell!r:.60} is not a JSON list of texts, as ["one", "two"] is.')
    return [item.strip() for item in items]


def read_state(cell: str) -> State:
    if (state := _as_state(_decode(cell or "{}"))) is None:
        raise IclError(f'{cell!r:.60} is not a JSON object of texts, as {{"hotel-area": "north"}} is.')
    return changed({}, state)


def find_change(reply: str) -> State | None:
    """The JSON object that a reply holds, whatever stands around it."""
    try:
        return _as_state(_NUMBERS_AS_WRITTEN.raw_decode(reply, reply.index("{"))[0])
    except (ValueError, RecursionError):
        return None


def change_between(before: State, after: State) -> State:
    return {slot: after.get(slot) for slot in before | after if before.get(slot) != after.get(slot)}


def changed(state: State, change: State) -> State:
    return {slot: value for slot, value in (state | change).items() if value}


def _as_state(value: object) -> State | None:
    """Letter case and spacing do not count."""
    if not isinstance(value, Mapping) or not all(isinstance(x, str | None) for x in value.values()):
        return None
    return {normalize_name(slot): normalize_name(x or "") or None for slot, x in value.items()}
