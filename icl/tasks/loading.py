"""Finds and loads task files: those that are built in, and users' own."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, suggest, validating
from icl.core.files import user_path
from icl.core.numerics import plain_numbers
from icl.core.yaml_reader import read_limited, read_yaml
from icl.tasks.outputs.json_schema import map_subschemas
from icl.tasks.task import TASK_KEYS, Task

BUILT_IN = Path(__file__).parent / "built_in"

#: A built-in task's name, a task file's path, a dict of a task file's keys, or a task.
TaskSource = str | Path | Mapping[str, Any] | Task


def built_in_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}


def is_built_in(task: Task) -> bool:
    """Whether it has the name, the classes and the instruction of a built-in task."""
    original = _built_in(task.name)
    return original is not None and (original.classes, original.instruction) == (
        task.classes,
        task.instruction,
    )


@lru_cache
def _built_in(name: str) -> Task | None:
    return load_task(name) if name in built_in_tasks() else None


def find_task_file(name: str, folder: Path) -> Path:
    """The file of a built-in task, or else a user's file, relative to `folder`."""
    built_in = built_in_tasks()
    path = built_in.get(name, folder / user_path(name))
    if not path.is_file():
        raise IclError(f"The task {name!r} is neither built in nor a file. {suggest(name, built_in)}")
    return path


def load_task(source: TaskSource, folder: Path = Path()) -> Task:
    if isinstance(source, Task):
        return source
    if isinstance(source, Mapping):
        keys = plain_numbers(dict(source))
        if isinstance(keys.get("schema"), str | Path):
            keys["schema"] = read_schema(folder / user_path(keys["schema"]))
        with validating("The task", TASK_KEYS):
            return Task.model_validate(keys)
    path = find_task_file(str(source), folder)
    keys = read_yaml(path, strings_only=True)
    if isinstance(keys.get("schema"), str):
        keys["schema"] = read_schema(path.parent / user_path(keys["schema"]))
    elif "schema" in keys:
        # A schema's numbers and truth values are not text.
        keys["schema"] = _with_null_type(read_yaml(path)["schema"])
    with validating(path, TASK_KEYS):
        return Task.model_validate({"name": path.stem, **keys})


def read_schema(path: Path) -> Any:
    """Reads a JSON Schema from a JSON or YAML file."""
    if path.suffix.lower() != ".json":
        return _with_null_type(read_yaml(path))
    text = read_limited(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise IclError(f"{path}: not JSON: {error}.") from None


def _with_null_type(schema: Any) -> Any:
    """In YAML, the type `null` without quotes is read as the value."""
    if not isinstance(schema, dict):
        return schema
    schema = map_subschemas(schema, _with_null_type)
    if isinstance(schema.get("type"), list):
        schema["type"] = [name or "null" for name in schema["type"]]
    elif "type" in schema:
        schema["type"] = schema["type"] or "null"
    return schema
