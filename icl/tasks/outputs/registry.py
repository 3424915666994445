"""Finds the output type that a task asks for."""

from typing import TYPE_CHECKING

from icl.core.errors import suggest
from icl.tasks.outputs.base import OutputType
from icl.tasks.outputs.class_label import ClassLabel
from icl.tasks.outputs.dialogue_state import DialogueState
from icl.tasks.outputs.free_text import FreeText, Sql
from icl.tasks.outputs.json_object import JsonObject
from icl.tasks.outputs.multiple_choice import MultipleChoice
from icl.tasks.outputs.tags import Tags

if TYPE_CHECKING:
    from icl.tasks.task import Task

OUTPUT_TYPES: list[type[OutputType]] = [
    ClassLabel,
    Tags,
    JsonObject,
    MultipleChoice,
    DialogueState,
    Sql,
    FreeText,
]


def find_output_type(task: "Task") -> OutputType:
    """Returns the type that the task's keys select, or else free text. Raises ValueError for several."""
    formats = ["text", *(name for cls in OUTPUT_TYPES for name in cls.formats)]
    if task.output_as not in formats:
        raise ValueError(f"output_as: {task.output_as!r:.60} is unknown. {suggest(task.output_as, formats)}")
    requested = {key: cls for cls in OUTPUT_TYPES if (key := cls.requested_by(task))}
    if len(requested) > 1:
        first, second, *_ = requested
        raise ValueError(f"`{first}` and `{second}` do not go together")
    return next(iter(requested.values()), FreeText)(task)
