"""Expands sweeps: an entry with a list where one value is expected stands for one entry for each value."""

import json
import math
from collections.abc import Callable
from itertools import product
from typing import Any

from icl.core import limits
from icl.core.errors import IclError
from icl.core.registry import name_of
from icl.core.user_code import import_named, is_import_path
from icl.engines.engine import Engine
from icl.engines.registry import names_engine
from icl.learners.model_loading import FEW_SHOT_SETTINGS
from icl.learners.registry import learner_name

Keys = dict[str, Any]


def expand_sweeps(study: Keys) -> Keys:
    """The study's keys, with the entries of `methods`, `models` and `retrieval` expanded."""
    expanders = {"methods": _expand_method, "models": _expand_model, "retrieval": _expand_retriever}
    expanded = dict(study)
    for key, expand in expanders.items():
        # What is not a list of mappings is left for the schema to accept or refuse.
        if isinstance(entries := study.get(key), list):
            expanded[key] = []
            for entry in entries:
                expanded[key] += expand(entry) if isinstance(entry, dict) else [entry]
                _check_count(len(expanded[key]))
    return expanded


def _expand_method(entry: Keys) -> list[Keys]:
    if isinstance(models := entry.get("model"), dict) and len(variants := _expand_model(models)) != 1:
        entry = entry | {"model": variants}
    is_users = _is_users_class(entry.get("name"))
    return _expand(entry, "name", lambda key: key == "model" or not is_users)


def _expand_retriever(entry: Keys) -> list[Keys]:
    is_users = _is_users_class(entry.get("name"))
    return _expand(entry, "name", lambda key: not is_users)


def _expand_model(entry: Keys) -> list[Keys]:
    spec = entry.get("model")

    def is_swept(key: str) -> bool:
        is_built_in = not _is_users_class(spec) or learner_name(str(spec)) or names_engine(str(spec))
        if is_built_in or key == "max_context":
            return True
        # A user's engine does not get these settings. `FewShot`, which prompts it, does.
        return key in FEW_SHOT_SETTINGS and _is_engine_class(import_named(str(spec), "model"))

    return _expand(entry, "model", is_swept)


def _is_users_class(name: object) -> bool:
    """Such a class gets its settings as they are, since it may well take a list."""
    return isinstance(name, str) and is_import_path(name)


def _is_engine_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Engine)


def _expand(entry: Keys, name_key: str, is_swept: Callable[[str], bool]) -> list[Keys]:
    """One entry for each combination of the swept values, named as in "fast-votek k=25"."""
    swept = {
        key: values
        for key, values in entry.items()
        if isinstance(values, list) and key != "as" and is_swept(key)
    }
    if not swept or name_key not in entry:
        return [entry]
    if empty := [key for key, values in swept.items() if not values]:
        raise IclError(f"{name_of(entry[name_key])}: {empty[0]} is an empty list. List the values to try.")
    _check_count(math.prod(map(len, swept.values())))
    entries = []
    for values in product(*swept.values()):
        chosen = dict(zip(swept, values, strict=True))
        variant = entry | chosen
        words = [str(entry["as"])] if entry.get("as") else []
        if name_key in swept or not words:
            words.append(name_of(variant[name_key]))
        words += [f"{key}={_spell(key, value)}" for key, value in chosen.items() if key != name_key]
        entries.append(variant | {"as": " ".join(words)})
    return entries


def _spell(key: str, value: Any) -> str:
    if key == "model":
        return name_of(value.get("as") or value.get("model")) if isinstance(value, dict) else name_of(value)
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    )


def _check_count(entries: int) -> None:
    if entries > limits.CELLS:
        raise IclError(
            f"Its sweeps make {entries:,} entries, and the limit is {limits.CELLS:,} cells. Split the study."
        )
