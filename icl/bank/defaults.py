"""Which method a bank uses when a call names none."""

from icl.tasks.task import Task


def default_method(task: Task) -> str:
    return "adaptive" if task.output_type.has_labels else "auto"
