"""Renders demonstrations and a query as one text or as chat messages, and reads the reply."""

import copy
import re
from collections.abc import Sequence
from typing import Self

from icl.core.reasoning import without_reasoning
from icl.core.records import Demonstration, Example, Message, Output, Prompt, normalize_name
from icl.tasks.loading import is_built_in
from icl.tasks.task import Task


class Renderer:
    """Words the prompts of one task, and the answers that a model scores after them.

    `generating` is whether the model writes its answer. Otherwise the possible answers are scored. With
    `reminding`, the query comes after a reminder of the form that an answer must have. `ends_answers`
    is whether the model itself scores the end of each answer.
    """

    def __init__(
        self,
        task: Task,
        *,
        chat: bool = False,
        generating: bool = False,
        reminding: bool = False,
        ends_answers: bool = False,
    ) -> None:
        self.task = task
        self.chat = chat
        self._output_type = task.output_type
        self._generating = generating
        self._instruction = _instruction(task, generating=generating)
        #: The few classes that it lists and scores. Empty if that is all of them.
        self.listed: tuple[str, ...] = ()
        self._reminder = task.output_type.reminder if reminding else ""
        self._answer_prefix = "" if chat or self.question(task.placeholder).endswith("\n") else " "

        words = task.classes.values() if task.output_type.is_closed else ()
        #: Whether each choice is scored with what ends an answer. That is needed where one label starts
        #: another, or "card" would get the probability of "card fee" as well.
        self.choices_have_ending = any(a != b and b.startswith(a) for a in words for b in words)
        self._answer_suffix = self._choice_suffix = ""
        if ends_answers:
            self.choices_have_ending = task.output_type.has_classes
        elif self.choices_have_ending and chat:
            self._answer_suffix = self._choice_suffix = "."
        elif self.choices_have_ending:
            self._choice_suffix = self._start_of_next_example()

    def listing(self, classes: Sequence[str]) -> Self:
        """A copy whose instruction lists only these classes, in this order."""
        task, other = self.task, copy.copy(self)
        shorter = task.updated(
            classes={name: task.classes[name] for name in classes},
            descriptions={name: task.descriptions[name] for name in classes if name in task.descriptions},
            aliases={},
        )
        other.listed, other._instruction = tuple(classes), _instruction(shorter, generating=True)
        other._reminder = self._reminder and shorter.output_type.reminder
        return other

    def render(self, demonstrations: Sequence[Demonstration], query: Example) -> Prompt:
        questions = [self.question(demo.example) for demo in demonstrations] + [self.question(query)]
        answers = [self._answer(demo) for demo in demonstrations]
        if self._reminder:
            questions[-1] = self._reminder + self.task.separator + questions[-1]
        if self._instruction:
            # In the first user turn, because some chat templates have no system role.
            questions[0] = self._instruction + self.task.separator + questions[0]
        if not self.chat:
            return self.task.separator.join(q + a for q, a in zip(questions, [*answers, ""], strict=True))
        messages = [Message(role="user", content=questions[0])]
        for answer, question in zip(answers, questions[1:], strict=True):
            messages += [Message(role="assistant", content=answer), Message(role="user", content=question)]
        return messages

    def choices(self, query: Example) -> list[str]:
        """The continuations of the prompt that a model scores: one for each possible output."""
        words = [self.task.classes[name] for name in self.listed if self._output_type.is_closed]
        answers = words or self._output_type.verbalize_candidates(query, generating=False)
        return [self._answer_prefix + answer + self._choice_suffix for answer in answers]

    def shown(self, demo: Demonstration) -> str:
        """One demonstration as plain text, up to where the next example starts."""
        return self.question(demo.example) + self._answer(demo) + self.task.separator

    def question(self, example: Example) -> str:
        return self._output_type.format_question(example, generating=self._generating)

    def _answer(self, demo: Demonstration) -> str:
        answer = self._output_type.verbalize(demo, generating=self._generating)
        return self._answer_prefix + answer + self._answer_suffix

    def _start_of_next_example(self) -> str:
        """Returns the separator with the next example's first word.

        At the very end of a text, the separator alone would be tokenised differently.
        """
        separator = self.task.separator
        opening = (self.task.template or self.question(self.task.placeholder)).partition("{")[0]
        if first_word := re.match(r"\s*(\w+|\S+)", opening):
            return separator + first_word[0]
        return separator.rstrip() or separator[0]


def _instruction(task: Task, *, generating: bool) -> str:
    """The task's own, and the classes' descriptions.

    The default one comes between, if a model must write labels or fields that the task's own omits.
    """
    own, default = task.instruction.strip(), task.output_type.default_instruction(generating=generating)
    spelt = normalize_name(own)
    names_all = all(
        re.search(rf"(?<![a-z0-9]){re.escape(normalize_name(word))}(?![a-z0-9])", spelt)
        for word in (*task.classes.values(), *task.output_type.form_fields)
    )
    opening = own if own and (names_all or is_built_in(task)) else f"{own}\n{default}".strip()
    descriptions = [
        f"{word}: {task.descriptions[label]}"
        for label, word in task.classes.items()
        if label in task.descriptions
    ]
    return "\n".join([opening, *descriptions]).strip()


def as_text(prompt: Prompt) -> str:
    """The prompt for people to read, with each chat message under its role."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in prompt)


def parse_reply(
    task: Task, reply: str, query: Example | None = None, *, cut_off: bool = False
) -> Output | None:
    """The output, or None if the reply is invalid. Choices and dialogue states need the `query`."""
    return task.output_type.parse_answer(without_reasoning(reply), query, cut_off=cut_off)
