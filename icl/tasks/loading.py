"""Finds and loads task files: those that are built in, and users' own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, suggest, validating
from icl.core.files import user_path
from icl.core.values import plain_numbers
from icl.core.yaml_reader import read_yaml
from icl.tasks.task import Task

BUILT_IN = Path(__file__).parent / "built_in"

#: A built-in task's name, a task file's path, a dict of a task file's keys, or a task.
TaskSource = str | Path | Mapping[str, Any] | Task


def built_in_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}


def find_task_file(name: str, folder: Path = Path()) -> Path:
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
        with validating("The task", Task.model_fields):
            return Task.model_validate(plain_numbers(dict(source)))
    path = find_task_file(str(source), folder)
    with validating(path, Task.model_fields):
        return Task.model_validate({"name": path.stem, **read_yaml(path, strings_only=True)})
