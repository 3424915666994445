"""Which method and model a bank uses when a call names none."""

from icl.core.errors import IclError
from icl.tasks.task import Task


def default_method(task: Task) -> str:
    return "adaptive" if task.output_type.has_labels else "auto"


def default_model(task: Task) -> str:
    if not task.output_type.has_labels:
        raise IclError(
            "This bank's outputs are not classes or tags, so it needs a language model. "
            "Name one with --model, such as hf:ID or openai:NAME."
        )
    return "hybrid"
