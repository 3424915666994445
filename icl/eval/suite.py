"""Reads a study file or dict as a suite: one study for each of its tasks, with its sweeps expanded.

A sweep is an entry with a list where one value is expected. It stands for one entry for each value.
"""

import json
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, TypeGuard

from icl.core import limits
from icl.core.errors import IclError, located, suggest, validating
from icl.core.files import user_path
from icl.core.numerics import plain_numbers
from icl.core.registry import import_named, importable, is_import_path, name_of
from icl.core.yaml_reader import read_yaml
from icl.data.tables import is_path
from icl.engines.engine import Engine
from icl.engines.registry import names_engine
from icl.eval.study import MEAN, Study
from icl.learners.model_loading import FEW_SHOT_SETTINGS
from icl.learners.registry import learner_name

#: A study file's path, or a dict of its keys.
StudySpec = str | Path | Mapping[str, Any]
Keys = dict[str, Any]

#: The keys that are resolved here, before the schema sees the rest.
SUITE_KEYS = ("tasks", "model_settings")


@dataclass(frozen=True)
class Suite:
    """A study with `task` is a suite of one."""

    #: By each task's name in results. With `task`, that name is "", and the task's own is used.
    studies: dict[str, Study]
    #: The default name of its run folder.
    name: str
    #: Where its relative paths start.
    folder: Path

    @property
    def has_tasks(self) -> bool:
        return "" not in self.studies


def read_suite(spec: StudySpec) -> Suite:
    if isinstance(spec, str | os.PathLike):
        path = user_path(os.fspath(spec))
        keys, subject, name, folder = read_yaml(path), str(path), path.stem, path.parent
    elif isinstance(spec, Mapping):
        keys, subject, name, folder = _like_yaml(dict(spec)), "The study", "study", Path()
    else:
        raise IclError(f"A study is a YAML file's path, or a dict of its keys. Got {spec!r:.60}.")
    with importable(folder.absolute(), Path.cwd()):
        if "tasks" not in keys:
            return Suite({"": _validate(keys, subject)}, name, folder)
        with located(subject):
            return Suite(_studies_by_task(keys), name, folder)


def _like_yaml(value: Any) -> Any:
    """The value with lists in place of tuples, ranges and arrays, and with plain numbers and paths."""
    if isinstance(value, dict):
        # The tables under `data` stay as they are.
        return {key: item if key == "data" else _like_yaml(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1:
        return list(map(_like_yaml, value))
    return os.fspath(value) if is_path(value) else plain_numbers(value)


def _studies_by_task(keys: Keys) -> dict[str, Study]:
    shared = dict(keys)
    entries = shared.pop("tasks")
    if "task" in shared:
        raise IclError("give `task` or `tasks`, and not both.")
    if not isinstance(entries, list) or not entries:
        raise IclError("tasks: write a list, as in [trec, {task: sst5, test_size: 200}].")
    overrides = [dict(entry) if isinstance(entry, dict) else {"task": entry} for entry in entries]
    names = list(map(_pop_name, overrides))
    if repeated := [name for name, count in Counter([MEAN, *names]).items() if count > 1]:
        problem = "is the name of the average" if repeated[0] == MEAN else "is the name of two entries"
        raise IclError(f"tasks: {repeated[0]!r} {problem}. Name one with `as:`.")
    studies, cells = {}, 0
    for name, own in zip(names, overrides, strict=True):
        studies[name] = _validate(_merged(shared, own, name), f"tasks: {name}")
        cells += studies[name].cell_count
        if cells > limits.CELLS:
            raise IclError(
                f"its tasks make over {limits.CELLS:,} cells, which is the limit. Split the study."
            )
    return studies


def _pop_name(entry: Keys) -> str:
    """The entry's `as`, which is removed. Else the task's name, or that of its file."""
    if "task" not in entry:
        raise IclError("tasks: an entry that is a mapping needs `task`, as in {task: trec, test_size: 200}.")
    task, name = entry["task"], entry.pop("as", None)
    if name is None and isinstance(task, str):
        name = Path(task).stem
    elif name is None:
        name = task.get("name") if isinstance(task, dict) else getattr(task, "name", None)
    return str(name or "task")


def _merged(shared: Keys, own: Keys, name: str) -> Keys:
    if "baseline" in own:
        raise IclError(f"tasks: {name}: the baseline is the same for all tasks. Set it beside `tasks`.")
    # `seeds` and `replicates` are two answers to one question, so either overrides both.
    if own.keys() & {"seeds", "replicates"}:
        shared = {key: value for key, value in shared.items() if key not in ("seeds", "replicates")}
    merged = shared | own
    general, specific = shared.get("model_settings"), own.get("model_settings")
    if _is_settings_by_model(general) and _is_settings_by_model(specific):
        merged["model_settings"] = general | {
            label: general.get(label, {}) | settings for label, settings in specific.items()
        }
    return merged


def _is_settings_by_model(value: object) -> TypeGuard[dict[str, Keys]]:
    return isinstance(value, dict) and all(isinstance(settings, dict) for settings in value.values())


def _validate(keys: Keys, subject: str) -> Study:
    with located(subject):
        keys = _expand_sweeps(_with_model_settings(keys))
    with validating(subject, [*Study.model_fields, *SUITE_KEYS]):
        return Study.model_validate(keys)


def _with_model_settings(keys: Keys) -> Keys:
    """Moves `model_settings`, which maps a model's name to more of its settings, into the models' entries."""
    keys = dict(keys)
    by_label = keys.pop("model_settings", {})
    if not _is_settings_by_model(by_label):
        raise IclError(
            "model_settings: give each model's name its settings, as in {GPT-J: {max_context: 1900}}."
        )
    if not by_label:
        return keys
    listed = keys.get("models", [])
    entries = [
        e if isinstance(e, dict) else {"model": e} for e in (listed if isinstance(listed, list) else [listed])
    ]
    labels = [str(entry.get("as") or name_of(entry.get("model"))) for entry in entries]
    if unknown := [str(label) for label in by_label if label not in labels]:
        raise IclError(f"model_settings: no model is called {unknown[0]!r}. {suggest(unknown[0], labels)}")
    return keys | {
        "models": [entry | by_label.get(label, {}) for entry, label in zip(entries, labels, strict=True)]
    }


def _expand_sweeps(study: Keys) -> Keys:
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
        if key not in FEW_SHOT_SETTINGS:
            return False
        named = import_named(str(spec), "model")
        return isinstance(named, type) and issubclass(named, Engine)

    return [taught for one in _expand(entry, "model", is_swept) for taught in _expand_teacher(one)]


def _expand_teacher(entry: Keys) -> list[Keys]:
    """One entry for each of its teacher's limits, named as in "hybrid + llm_label labels=100"."""
    if (teacher := entry.get("teacher")) is None:
        return [entry]
    teacher = teacher if isinstance(teacher, dict) else {"model": teacher}
    name = entry.get("as") or f"{name_of(entry.get('model'))} + {_spell('teacher', teacher)}"
    amounts = {key: teacher[key] for key in ("labels", "max_cost") if key in teacher}
    return [
        entry | {"as": one.get("as", name), "teacher": teacher | {key: one[key] for key in amounts}}
        for one in _expand({"name": name} | amounts, "name", lambda _: True)
    ]


def _is_users_class(name: object) -> bool:
    """Such a class gets its settings as they are, since it may well take a list."""
    return isinstance(name, str) and is_import_path(name)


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
    if key in ("model", "teacher"):
        if isinstance(value, dict):
            value = value.get("as") or value.get("column") or value.get("model")
        return name_of(value)
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    )


def _check_count(entries: int) -> None:
    if entries > limits.CELLS:
        raise IclError(
            f"Its sweeps make {entries:,} entries, and the limit is {limits.CELLS:,} cells. Split the study."
        )
