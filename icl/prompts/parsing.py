"""Turns a language model's reply into an output."""

from icl.core.records import Example
from icl.tasks.task import Task


def parse_reply(task: Task, reply: str, query: Example | None = None) -> str | None:
    """The output, or None if the reply is invalid. Choices and dialogue states need the `query`."""
    # Reasoning comes before the answer. If its block was cut off, there is no answer.
    answer = reply.rpartition("</think>")[2].partition("<think>")[0].strip()
    return task.output_type.parse_answer(answer, query)
