"""Demonstrations and a query as one text, or as chat messages."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

from icl.core.records import Demonstration, Example, Message, Prompt
from icl.tasks.task import Task
from icl.tasks.template import fill


class Renderer:
    def __init__(self, task: Task, *, chat: bool = False, generating: bool = False) -> None:
        self.task = task
        self.chat = chat
        words = list(task.labels.values())
        # A model that writes its answer cannot know the labels unless it is told.
        listing = f"Answer with one of these labels: {', '.join(words)}." if generating and words else ""
        self._instruction = task.instruction.strip() or listing
        self._lettered = generating and bool(task.choices)
        self._gap = "" if chat or self._question(task.placeholder).endswith("\n") else " "
        #: "card" would share in the probability of "card fee", so such choices include what ends an answer.
        self.choices_end = any(a != b and b.startswith(a) for a in words for b in words)
        self._full_stop = "." if self.choices_end and chat else ""
        ending = self._start_of_next_example() if self.choices_end and not chat else ""
        self._labels = [self._gap + word + self._full_stop + ending for word in words]

    def choices(self, query: Example) -> list[str]:
        """The continuations to score."""
        return self._labels or [self._gap + option for option in self.task.options(query)]

    def _start_of_next_example(self) -> str:
        """A blank line is tokenised differently at the end of a text than before a word."""
        opening = (self.task.template or self._question(self.task.placeholder)).partition("{")[0]
        word = re.match(r"\s*(\w+|\S+)", opening)
        return (
            self.task.separator + word[0] if word else self.task.separator.rstrip() or self.task.separator[0]
        )

    def render(self, demonstrations: Sequence[Demonstration], query: Example) -> Prompt:
        questions = [self._question(demo.example) for demo in demonstrations] + [self._question(query)]
        answers = [self._answer(demo) for demo in demonstrations]
        if self._instruction:
            # In the first user turn, because some chat templates have no system role.
            questions[0] = self._instruction + self.task.separator + questions[0]
        if not self.chat:
            return self.task.separator.join(q + a for q, a in zip(questions, [*answers, ""], strict=True))
        messages = [Message(role="user", content=questions[0])]
        for answer, question in zip(answers, questions[1:], strict=True):
            messages += [Message(role="assistant", content=answer), Message(role="user", content=question)]
        return messages

    def _question(self, example: Example) -> str:
        task = self.task
        if task.template:
            question = fill(task.template, example.fields).rstrip(" ")
        else:
            demo = {name: value for name, value in example.fields.items() if name not in task.choices}
            lines = [f"{name[:1].upper()}{name[1:]}: {value}" for name, value in demo.items()]
            cue = [] if self._lettered else ["Label:" if task.labels else "Answer:"]
            question = "\n".join(lines + cue)
        if not self._lettered:
            return question
        options = (
            f"{letter}. {option}" for letter, option in zip(LETTERS, task.options(example), strict=False)
        )
        return "\n".join([question, *options, "The letter of the best choice:"])

    def _answer(self, demo: Demonstration) -> str:
        if self._lettered:
            return self._gap + LETTERS[self.task.options(demo.example).index(demo.output)]
        return self._gap + self.task.verbalize(demo) + self._full_stop


def as_text(prompt: Prompt) -> str:
    """For people to read."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in prompt)
