"""A task: its columns, its labels and its wording, read from one YAML file."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from icl.core.errors import IclError, notify, suggest, validating
from icl.core.files import read_yaml
from icl.core.records import Example, text_key
from icl.prompts.template import check_template

BUILT_IN = Path(__file__).parent / "tasks"


def label_key(label: str) -> str:
    return text_key(label).casefold()


def _without_decimals(text: str) -> str:
    """A column of whole numbers with gaps is saved as 1.0, 2.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


class DataSources(BaseModel):
    """Where the rows are. `columns` maps the task's column names to the files'."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    train: str
    test: dict[str, str] = Field(min_length=1)
    columns: dict[str, str] = {}

    @field_validator("test", mode="before")
    @classmethod
    def _name_single_test_set(cls, value: object) -> object:
        return {"test": value} if isinstance(value, str) else value


class Task(BaseModel):
    """`labels` maps each label to its word in prompts. Without labels the output is free text."""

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
    data: DataSources | None = None

    @field_validator("inputs", mode="before")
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
            if len(set(map(label_key, names)) - {""}) < len(self.labels):
                raise ValueError(f"the {kind} must be non-empty and differ by more than letter case")
        if label_key(self.output) in map(label_key, self.inputs):
            raise ValueError(
                f"the output column {self.output!r} is also an input, which gives the answer away"
            )
        if self.shorten is not None and self.shorten not in self.inputs:
            raise ValueError(f"shorten: {self.shorten!r} is not among the inputs")
        if self.template:
            check_template(self.template, self.inputs)
        return self

    @cached_property
    def _labels_by_spelling(self) -> dict[str, str]:
        spellings = {label_key(word): label for label, word in self.labels.items()}
        return spellings | {label_key(label): label for label in self.labels}

    @cached_property
    def _labels_by_position(self) -> dict[str, str]:
        # Where a label is itself a number, reading numbers as positions would be a guess.
        if any(re.fullmatch(r"[-+]?[\d.]+", spelling) for spelling in self._labels_by_spelling):
            return {}
        return {str(position): label for position, label in enumerate(self.labels)}

    @property
    def placeholder(self) -> Example:
        """About the shortest query there can be."""
        return Example("", dict.fromkeys(self.inputs, "x"))

    def find_label(self, value: str) -> str | None:
        """The label that `value` spells, by name or by its word."""
        key = label_key(value)
        return self._labels_by_spelling.get(key) or self._labels_by_spelling.get(_without_decimals(key))

    def is_position(self, value: str) -> bool:
        return _without_decimals(value) in self._labels_by_position

    def explain_positions(self, column: str) -> None:
        meanings = ", ".join(f"{position} is {label}" for position, label in enumerate(self.labels))
        notify(f"Numbers in the column {column!r} are read by the task's order of labels: {meanings}.")

    def read_output(self, value: str, place: str) -> str:
        """The output that a cell stands for: a label, its word, or its position from 0."""
        if not value:
            raise IclError(f"{place}: the label is empty. Fill it in, or remove the row.")
        if not self.labels:
            return value
        if label := self.find_label(value) or self._labels_by_position.get(_without_decimals(value)):
            return label
        raise IclError(f"{place}: {value!r:.60} is not a label of {self.name}. {suggest(value, self.labels)}")

    def example(self, query: str | Mapping[str, str] | Example) -> Example:
        """A query as an example: plain text for a task with one input, else a mapping of the inputs."""
        if isinstance(query, Example):
            return query
        fields = {self.inputs[0]: query} if isinstance(query, str) and len(self.inputs) == 1 else query
        if not isinstance(fields, Mapping) or not all(isinstance(fields.get(n), str) for n in self.inputs):
            raise IclError(
                f"A query of {self.name} needs text for: {', '.join(self.inputs)}. Got {query!r:.80}."
            )
        return Example("", {name: fields[name] for name in self.inputs})


def built_in_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}


def find_task(name: str, folder: Path = Path()) -> Path:
    """The file of a built-in task, or of a user's, relative to `folder`."""
    built_in = built_in_tasks()
    path = built_in.get(name, folder / Path(name).expanduser())
    if not path.is_file():
        raise IclError(f"The task {name!r} is neither built in nor a file. {suggest(name, built_in)}")
    return path


def load_task(name: str | Path) -> Task:
    path = find_task(str(name))
    with validating(path, Task.model_fields):
        return Task.model_validate({"name": path.stem, **read_yaml(path, strings_only=True)})
