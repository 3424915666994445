"""Multiple choice: the output is one of the choices that each example brings."""

import re
from collections.abc import Sequence
from functools import cached_property
from string import ascii_uppercase as LETTERS
from typing import TYPE_CHECKING

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example, normalize_name
from icl.data.numbers import without_decimals
from icl.tasks.outputs.base import OutputType
from icl.tasks.outputs.json_text import as_json, read_list
from icl.tasks.outputs.label_parsing import LabelParser

if TYPE_CHECKING:
    from icl.tasks.task import Task


class MultipleChoice(OutputType):
    """Handles questions that each bring their own choices. The output is stored as the right choice's text.

    `task.choices` names the columns: one that holds a JSON list, or one for each choice. `choices(example)`
    gives the texts in them. A model that generates sees the choices with letters, and writes a letter.
    Otherwise the prompt does not list them, and each text is scored as its continuation.
    """

    #: A data set may also give the right choice by its text, the default. `choices` then selects this type.
    formats = ("position", "letter")
    is_closed = True
    editor = "choice"
    reminder = "Reply with only the letter of the best choice, and nothing else."
    holdout_metric = "accuracy"

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        if not task.choices:
            raise ValueError(f"output_as: {task.output_as} needs choices")
        # The column with the JSON list, or None if each choice has a column.
        self._list_input = task.choices[0] if len(task.choices) == 1 else None
        if self._list_input:
            self.placeholder_inputs[self._list_input] = '["x", "y"]'

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        return "choices" if task.choices else super().requested_by(task)

    def normalize_inputs(self, fields: dict[str, str]) -> dict[str, str]:
        choices = self.choices(Example("", fields))
        if not 2 <= len(choices) <= len(LETTERS):
            raise IclError(f"a question needs 2 to {len(LETTERS)} choices, and has {len(choices)}.")
        if not all(choices):
            raise IclError("a choice is empty. Only the last ones may be.")
        if self._list_input:
            return fields | {self._list_input: as_json(choices)}
        return fields

    def choices(self, example: Example) -> list[str]:
        if self._list_input:
            return read_list(example.fields[self._list_input])
        cells = [example.fields[name] for name in self.task.choices]
        # A question may have fewer choices than the table has columns.
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        return cells

    def read_cell(self, cell: str, example: Example) -> str:
        given_as = self.task.output_as
        if choice := _find_choice(cell, self.choices(example), given_as):
            return choice
        raise IclError(
            f"{cell!r:.60} is not the {given_as} of a choice. The task's `output_as` says whether the "
            "right one is given by its text, letter, or position from 0."
        )

    def read_annotation(self, answer: str, example: Example) -> str:
        """Reads a choice's letter or its text, whatever the task's `output_as` is."""
        choices = self.choices(example)
        is_letter = re.fullmatch("[A-Za-z]", answer) and answer not in choices
        given_as = "letter" if is_letter else "text"
        if choice := _find_choice(answer, choices, given_as):
            return choice
        raise IclError(
            f"{answer!r:.60} is not the {given_as} of a choice. Give a choice's letter or its text."
        )

    def format_question(self, example: Example, *, generating: bool) -> str:
        if not generating:
            return super().format_question(example, generating=False)
        lettered = (f"{letter}. {text}" for letter, text in zip(LETTERS, self.choices(example), strict=False))
        return "\n".join(
            [self._format_inputs(example, cue=None), *lettered, "The letter of the best choice:"]
        )

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        return LETTERS[self.choices(demo.example).index(demo.output)] if generating else str(demo.output)

    def candidates(self, example: Example) -> list[str]:
        return self.choices(example)

    def verbalize_candidates(self, example: Example, *, generating: bool) -> list[str]:
        choices = self.choices(example)
        return list(LETTERS[: len(choices)]) if generating else choices

    def parse_answer(self, answer: str, query: Example | None, *, cut_off: bool) -> str | None:
        by_letter = dict(zip(LETTERS, self.choices(self._require_query(query)), strict=False))
        # A letter with its own choice, as in "B. Paris" or "(B) Paris", is that letter.
        for letter, text in by_letter.items():
            spelt_out = rf"(?<!\w)\(?{letter}\**(?:[.):]| -)\**\s*{re.escape(text.rstrip('.'))}(?!\w)"
            answer = re.sub(spelt_out, letter, answer, flags=re.IGNORECASE)
        # Reasons for and against each choice in turn.
        is_review = len(set(re.findall(r"^\W{0,3}([A-Z])\b", answer, re.MULTILINE)) & by_letter.keys()) > 1
        # "C. It is not A" denies another letter.
        denial = r"\b(?:not(?! (?!\1)[A-Z]\b)|no|too|wrong|incorrect)\b"
        denies_first = re.match(rf"\W{{0,3}}([A-Z])\W[^.\n]*{denial}", answer)
        names_a_choice = any(len(text) > 2 and text.lower() in answer.lower() for text in by_letter.values())
        if is_review or denies_first or (names_a_choice and "\n" not in answer[:3]):
            # So that the first letter is no opening clause.
            answer = f"Choices. {answer}"
        return by_letter.get(self._parser.parse(answer, cut_off=cut_off) or "")

    @cached_property
    def _parser(self) -> LabelParser:
        cues, example_starts = self._prompt_cues()
        return LabelParser(
            dict(zip(LETTERS, LETTERS, strict=True)), [*cues, "letter", "option"], example_starts
        )


def _find_choice(value: str, choices: Sequence[str], given_as: str) -> str | None:
    """Returns the choice that `value` names by its "text", "letter" or "position", or else None."""
    names: Sequence[str]
    if given_as == "position":
        names = [str(position) for position in range(len(choices))]
    elif given_as == "letter":
        names = LETTERS[: len(choices)]
    elif value in choices:
        # An exact match comes first, since two choices may differ only in letter case.
        return value
    else:
        names = choices
    by_name = dict(zip(map(normalize_name, names), choices, strict=False))
    return by_name.get(normalize_name(value)) or by_name.get(without_decimals(value))
