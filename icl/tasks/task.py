"""A task: its columns, its labels and its wording, read from one YAML file."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from icl.core import limits
from icl.core.errors import IclError, located, notify, suggest, validating
from icl.core.files import user_path
from icl.core.records import Demonstration, Example, normalize_name
from icl.core.yaml_reader import read_yaml
from icl.tasks.outputs.json_cells import as_json, change_between, is_structured, read_list, read_state
from icl.tasks.sources import DataSources
from icl.tasks.template import check_template, replaced

BUILT_IN = Path(__file__).parent / "built_in"


def without_decimals(text: str) -> str:
    """A column of whole numbers with gaps is saved as 1.0, 2.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def fraction(cell: str) -> float | None:
    """A share from 0 to 1, or a truth value. None if the cell is neither."""
    spelt = {"true": "1", "yes": "1", "false": "0", "no": "0"}.get(cell.casefold(), cell.replace(",", "."))
    with suppress(ValueError):
        if 0 <= float(spelt) <= 1:
            return float(spelt)
    return None


class Task(BaseModel):
    """`labels` maps each label to its word in prompts. Without labels or choices the output is generated."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    description: str = ""
    inputs: tuple[str, ...] = Field(("text",), min_length=1)
    output: str = "label"
    labels: dict[str, str] = {}
    instruction: str = ""
    template: str = ""
    separator: str = Field("\n\n", min_length=1)
    shorten: str | None = None
    max_new_tokens: PositiveInt = 32
    choices: tuple[str, ...] = ()
    state: str | None = None
    output_as: Literal["text", "position", "letter", "answers", "sql"] = "text"
    threshold: float | None = Field(None, gt=0, le=1)
    replace: dict[str, str] = {}
    matching: Literal["strict", "squad", "rouge_l"] = "strict"
    unit: str | None = None
    order: str | None = None
    groups: str | None = None
    identities: tuple[str, ...] = ()
    data: DataSources | None = None

    @field_validator("inputs", "choices", "identities", mode="before")
    @classmethod
    def _list_single_input(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("labels", mode="before")
    @classmethod
    def _words_default_to_labels(cls, value: object) -> object:
        if not isinstance(value, list | tuple):
            return value
        if not all(isinstance(label, str) for label in value) or len(set(value)) < len(value):
            raise ValueError("list each label once, as plain text")
        return {label: label for label in value}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.labels) == 1:
            raise ValueError("labels: a classification task needs at least two")
        for kind, names in ("labels", self.labels), ("label words", self.labels.values()):
            if len(set(map(normalize_name, names)) - {""}) < len(self.labels):
                raise ValueError(f"the {kind} must be non-empty and differ by more than letter case")
        if normalize_name(self.output) in map(normalize_name, self.inputs):
            raise ValueError(
                f"the output column {self.output!r} is also an input, which gives the answer away"
            )
        for name in filter(None, (self.shorten, self.state, *self.choices)):
            if name not in self.inputs:
                raise ValueError(f"{name!r} is not among the inputs")
        if self.shorten and self.shorten in (self.state, *self.choices):
            raise ValueError("shorten: a state or a choice cannot be cut")
        self._check_kind()
        if self.template:
            check_template(self.template, self.inputs, optional=self.choices)
        return self

    def _check_kind(self) -> None:
        kinds = {
            "labels": self.labels,
            "choices": self.choices,
            "state": self.state,
            "output_as: sql": self.output_as == "sql",
            "output_as: answers, or matching": self.output_as == "answers" or self.matching != "strict",
        }
        if len(given := [name for name, value in kinds.items() if value]) > 1:
            raise ValueError(f"`{given[0]}` and `{given[1]}` do not go together")
        if self.output_as in ("position", "letter") and not self.choices:
            raise ValueError(f"output_as: {self.output_as} needs choices")
        if self.threshold and len(self.labels) != 2:
            raise ValueError("threshold needs two labels")
        if self.state and not self.unit:
            raise ValueError("state needs `unit`, the column that names the dialogue")

    @property
    def is_closed(self) -> bool:
        """Whether the output is one of a few that are known, and so can be scored without generating."""
        return bool(self.labels or self.choices)

    @property
    def matcher(self) -> str:
        """How an output is compared with the right one."""
        return "same" if self.is_closed or self.state else self.matching

    @property
    def metric(self) -> str:
        """The name of the mean of those comparisons."""
        if self.state or self.output_as == "sql":
            return "joint_goal_accuracy" if self.state else "test_suite_accuracy"
        return {"same": "accuracy", "rouge_l": "rouge_l"}.get(self.matcher, "exact_match")

    @cached_property
    def _labels_by_spelling(self) -> dict[str, str]:
        spellings = {normalize_name(word): label for label, word in self.labels.items()}
        return spellings | {normalize_name(label): label for label in self.labels}

    @cached_property
    def _labels_by_position(self) -> dict[str, str]:
        # Where a label is itself a number, reading numbers as positions would be a guess.
        if any(re.fullmatch(r"[-+]?[\d.]+", spelling) for spelling in self._labels_by_spelling):
            return {}
        return {str(position): label for position, label in enumerate(self.labels)}

    @property
    def placeholder(self) -> Example:
        """About the shortest query there can be."""
        listed = {self.choices[0]: '["x", "y"]'} if len(self.choices) == 1 else {}
        return Example(
            "", dict.fromkeys(self.inputs, "x") | listed | ({self.state: "{}"} if self.state else {})
        )

    def normalize_inputs(self, fields: Mapping[str, str], place: str) -> dict[str, str]:
        """The inputs among `fields`, checked, and in one spelling."""
        tidied = {name: fields[name] for name in self.inputs}
        limits.check_texts(tidied.values(), place)
        for name, (old, new) in product(self.inputs, self.replace.items()):
            if old in tidied[name]:
                tidied[name] = re.sub(" +", " ", replaced(tidied[name], old, new, place)).strip()
        if (self.state or self.choices) and any(tidied.values()):
            with located(place):
                if self.state:
                    tidied[self.state] = as_json(read_state(tidied[self.state]))
                elif not 2 <= len(options := self.options(Example("", tidied))) <= len(LETTERS):
                    raise IclError(f"a question needs 2 to {len(LETTERS)} choices, and has {len(options)}.")
                elif not all(options):
                    raise IclError("a choice is empty. Only the last ones may be.")
                elif len(self.choices) == 1:
                    tidied[self.choices[0]] = as_json(options)
        return tidied

    def options(self, example: Example) -> list[str]:
        """A multiple-choice question's choices: one input that lists them, or an input for each."""
        cells = [example.fields[name] for name in self.choices]
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        return read_list(cells[0]) if len(cells) == 1 else cells

    def outputs(self, example: Example) -> list[str]:
        """What a closed task's output for this example can be: the labels, or its choices."""
        return list(self.labels) or self.options(example)

    def accepted(self, output: str) -> list[str]:
        """The outputs that are right, where `output` is the stored one."""
        return read_list(output) if self.output_as == "answers" else [output]

    def verbalize(self, demo: Demonstration) -> str:
        """A demonstration's output as a prompt shows it."""
        if self.state:
            return as_json(
                change_between(read_state(demo.example.fields[self.state]), read_state(demo.output))
            )
        return self.labels.get(demo.output) or self.accepted(demo.output)[0]

    def find_label(self, value: str) -> str | None:
        """The label that `value` spells, by name or by its word."""
        key = normalize_name(value)
        return self._labels_by_spelling.get(key) or self._labels_by_spelling.get(without_decimals(key))

    def is_position(self, value: str) -> bool:
        return not self.threshold and without_decimals(value) in self._labels_by_position

    def explain_positions(self, column: str) -> None:
        meanings = ", ".join(f"{position} is {label}" for position, label in enumerate(self.labels))
        notify(f"Numbers in the column {column!r} are read by the task's order of labels: {meanings}.")

    def read_output(self, value: str, place: str, example: Example | None = None) -> str:
        """The output that a cell stands for, as it is stored. A choice needs its `example`."""
        with located(place):
            if not value:
                raise IclError("the label is empty. Fill it in, or remove the row.")
            if self.labels:
                return self._read_label(value)
            return self.read_answer(value, example, self.output_as)

    def read_answer(self, value: str, example: Example | None, given_as: str) -> str:
        """For a task without labels."""
        if self.choices and example:
            options = self.options(example)
            names = {"position": map(str, range(len(options))), "letter": LETTERS}.get(given_as, options)
            if given_as == "text" and value in options:
                return value
            by_name = dict(zip(map(normalize_name, names), options, strict=False))
            if found := by_name.get(normalize_name(value)) or by_name.get(without_decimals(value)):
                return found
            raise IclError(
                f"{value!r:.60} is not the {given_as} of a choice. The task's `output_as` says whether the "
                "right one is given by its text, letter, or position from 0."
            )
        if self.output_as == "answers":
            return as_json(read_list(value) if is_structured(value) else [value])
        return as_json(read_state(value)) if self.state else value

    def _read_label(self, value: str) -> str:
        if label := self.find_label(value):
            return label
        if self.threshold and (share := fraction(value)) is not None:
            return list(self.labels)[share >= self.threshold]
        if label := self._labels_by_position.get(without_decimals(value)):
            return label
        raise IclError(f"{value!r:.60} is not a label of {self.name}. {suggest(value, self.labels)}")

    def example(self, query: str | Mapping[str, str] | Example) -> Example:
        """A query as an example: plain text for a task with one input, else a mapping of the inputs."""
        if isinstance(query, Example):
            return query
        fields = {self.inputs[0]: query} if isinstance(query, str) and len(self.inputs) == 1 else query
        if not isinstance(fields, Mapping) or not all(isinstance(fields.get(n), str) for n in self.inputs):
            raise IclError(
                f"A query of {self.name} needs text for: {', '.join(self.inputs)}. Got {query!r:.80}."
            )
        return Example("", self.normalize_inputs(fields, "The query"))


def built_in_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}


def find_task(name: str, folder: Path = Path()) -> Path:
    """The file of a built-in task, or of a user's, relative to `folder`."""
    built_in = built_in_tasks()
    path = built_in.get(name, folder / user_path(name))
    if not path.is_file():
        raise IclError(f"The task {name!r} is neither built in nor a file. {suggest(name, built_in)}")
    return path


def load_task(name: str | Path) -> Task:
    path = find_task(str(name))
    with validating(path, Task.model_fields):
        return Task.model_validate({"name": path.stem, **read_yaml(path, strings_only=True)})
