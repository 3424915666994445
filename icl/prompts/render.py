"""Demonstrations and a query as one text, or as chat messages."""

import re
from collections.abc import Sequence

from icl.core.records import Demonstration, Example, Message, Prompt
from icl.prompts.task import Task
from icl.prompts.template import fill


class Renderer:
    def __init__(self, task: Task, *, chat: bool = False) -> None:
        self.task = task
        self.chat = chat
        words = list(task.labels.values())
        one_starts_another = any(a != b and b.startswith(a) for a in words for b in words)
        blank = self._question(Example("", dict.fromkeys(task.inputs, "")))
        self._gap = "" if chat or blank.endswith("\n") else " "
        # "card" would share in the probability of "card fee", so such choices include what ends an answer.
        self._full_stop = "." if one_starts_another and chat else ""
        next_word = re.split(r"\W", blank)[0]
        ending = task.separator + next_word if one_starts_another and not chat else ""
        self.choices = [self._answer(label) + ending for label in task.labels]

    def render(self, demonstrations: Sequence[Demonstration], query: Example) -> Prompt:
        questions = [self._question(shown.example) for shown in demonstrations] + [self._question(query)]
        answers = [self._answer(shown.output) for shown in demonstrations]
        if self.task.instruction:
            # In the first user turn, because some chat templates have no system role.
            questions[0] = self.task.instruction.strip() + self.task.separator + questions[0]
        if not self.chat:
            return self.task.separator.join(q + a for q, a in zip(questions, [*answers, ""], strict=True))
        messages = [Message(role="user", content=questions[0])]
        for answer, question in zip(answers, questions[1:], strict=True):
            messages += [Message(role="assistant", content=answer), Message(role="user", content=question)]
        return messages

    def _question(self, example: Example) -> str:
        if self.task.template:
            return fill(self.task.template, example.fields).rstrip(" ")
        lines = [f"{name[:1].upper()}{name[1:]}: {value}" for name, value in example.fields.items()]
        return "\n".join([*lines, "Label:" if self.task.labels else "Answer:"])

    def _answer(self, output: str) -> str:
        return self._gap + self.task.labels.get(output, output) + self._full_stop
