"""Multiple choice: the output is one of the choices that each example brings."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import TYPE_CHECKING

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example, normalize_name
from icl.data.numbers import without_decimals
from icl.tasks.outputs.base import OutputType
from icl.tasks.outputs.json_cells import as_json, read_list
from icl.tasks.outputs.label_parsing import parse_label

if TYPE_CHECKING:
    from icl.tasks.task import Task


class MultipleChoice(OutputType):
    """A choice is stored as its text. A model that generates sees the choices with letters, and writes one.

    The task's `choices` names one input that holds a JSON list, or one input for each choice.
    """

    formats = ("position", "letter")
    is_closed = True

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        if not task.choices:
            raise ValueError(f"output_as: {task.output_as} needs choices")
        self._list_input = task.choices[0] if len(task.choices) == 1 else None

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        return "choices" if task.choices else super().requested_by(task)

    @property
    def text_inputs(self) -> Sequence[str]:
        return [name for name in self.task.inputs if name not in self.task.choices]

    @property
    def placeholder_inputs(self) -> dict[str, str]:
        return {self._list_input: '["x", "y"]'} if self._list_input else {}

    def normalize_inputs(self, fields: dict[str, str]) -> dict[str, str]:
        choices = self.choices(Example("", fields))
        if not 2 <= len(choices) <= len(LETTERS):
            raise IclError(f"a question needs 2 to {len(LETTERS)} choices, and has {len(choices)}.")
        if not all(choices):
            raise IclError("a choice is empty. Only the last ones may be.")
        return fields | {self._list_input: as_json(choices)} if self._list_input else fields

    def choices(self, example: Example) -> list[str]:
        if self._list_input:
            return read_list(example.fields[self._list_input])
        cells = [example.fields[name] for name in self.task.choices]
        # A question may have fewer choices than the table has columns.
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        return cells

    def read_cell(self, cell: str, example: Example) -> str:
        return self._find_choice(cell, example, self.task.output_as)

    def read_annotation(self, answer: str, example: Example) -> str:
        """A person gives a choice's letter or its text."""
        is_letter = re.fullmatch("[A-Za-z]", answer) and answer not in self.choices(example)
        return self._find_choice(answer, example, "letter" if is_letter else "text")

    def format_question(self, example: Example, *, generating: bool) -> str:
        if not generating:
            return super().format_question(example, generating=False)
        lettered = (f"{letter}. {text}" for letter, text in zip(LETTERS, self.choices(example), strict=False))
        return "\n".join(
            [self._format_inputs(example, cue=None), *lettered, "The letter of the best choice:"]
        )

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        return LETTERS[self.choices(demo.example).index(demo.output)] if generating else demo.output

    def candidates(self, example: Example) -> list[str]:
        return self.choices(example)

    def verbalize_candidates(self, example: Example, *, generating: bool) -> list[str]:
        choices = self.choices(example)
        return list(LETTERS[: len(choices)]) if generating else choices

    def parse_answer(self, answer: str, query: Example | None) -> str | None:
        choices = self.choices(self._require_query(query))
        leading_letter = re.match(r"\W*([A-Z])[.):]", answer)
        letters = {letter: letter for letter in LETTERS[: len(choices)]}
        letter = parse_label(leading_letter[1] if leading_letter else answer, letters)
        return choices[LETTERS.index(letter)] if letter else None

    @property
    def holdout_metric(self) -> str:
        return "accuracy"

    def _find_choice(self, value: str, example: Example, given_as: str) -> str:
        """The choice whose text, letter or position is `value`."""
        choices = self.choices(example)
        if given_as == "text" and value in choices:
            return value
        names = {"position": map(str, range(len(choices))), "letter": LETTERS}.get(given_as, choices)
        by_name = dict(zip(map(normalize_name, names), choices, strict=False))
        if choice := by_name.get(normalize_name(value)) or by_name.get(without_decimals(value)):
            return choice
        raise IclError(
            f"{value!r:.60} is not the {given_as} of a choice. The task's `output_as` says whether the "
            "right one is given by its text, letter, or position from 0."
        )
