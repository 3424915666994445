"""A task: its columns, its classes and its wording."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from numbers import Number
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from icl.core import limits
from icl.core.errors import IclError, located, suggest, validating
from icl.core.numerics import plain_numbers
from icl.core.records import Example, Output, normalize_name, normalize_text
from icl.data.rows import cell_text, is_missing
from icl.tasks.outputs.base import OutputType
from icl.tasks.outputs.json_schema import check_size
from icl.tasks.outputs.registry import find_output_type
from icl.tasks.sources import DataSources
from icl.tasks.template import check_template, replaced

#: The text, for a task with one input. Otherwise a mapping of the inputs, such as a DataFrame's row.
Query = str | Mapping[str, Any] | Example

# Pydantic's models have a deprecated method of that name.
warnings.filterwarnings("ignore", 'Field name "schema" in "Task"')


class Task(BaseModel):
    """What is to be predicted from what, and how a prompt words it. The arguments are a task file's keys.

    Args:
        name: What reports and messages call the task.
        description: A line about it, for people.
        inputs: The input columns.
        output: The output column.
        classes: A list of the classes, or a mapping from each class to its word in prompts.
        descriptions: A sentence about each class, or about some, by its name. `hybrid` learns from them, and
            prompts list them.
        open_classes: Whether a bank adds any new class that a label names. It may then start with none.
        aliases: Other names that tables may have for a class, such as its former ones, each with that class.
        multi_label: Whether the `classes` are tags, of which an example has any number.
        schema: A JSON Schema, as a dict. Each output is then an object that follows it.
        instruction: The text that opens every prompt.
        template: A Jinja template that shows every input, and ends where the answer starts.
        separator: What stands between two examples in a prompt.
        shorten: The input to cut if a query alone is too long for the context.
        max_new_tokens: The longest reply, when a model generates. Tags and a schema raise its default.
        choices: For multiple choice, the input with a JSON list of choices, or one input for each choice.
        state: For dialogues, the input that holds the previous state.
        output_as: How the output column is written: "text", "letter", "position", "answers" or "sql".
        threshold: With two classes, the number in the output column from which a row has the second.
        replace: Texts to replace in the inputs, such as markup.
        matching: How free text is compared with the gold output: "strict", "squad" or "rouge_l".
        unit: The column that names a row's dialogue or author.
        order: The column that numbers a dialogue's turns.
        groups: A column whose values each get a score of their own.
        identities: Columns that are true or false, each of which makes groups.
        data: The rows that a study uses by default.

    Raises:
        IclError: If an argument is unknown or wrong, or if two do not go together.

    Examples:
        >>> icl.Task(classes={"neg": "bad", "pos": "good"}, template="{{ text }} It was").classes
        {'neg': 'bad', 'pos': 'good'}
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = "task"
    description: str = ""
    inputs: tuple[str, ...] = Field(("text",), min_length=1)
    output: str = "label"
    classes: dict[str, str] = {}
    descriptions: dict[str, str] = {}
    open_classes: bool = False
    aliases: dict[str, str] = {}
    multi_label: bool = False
    schema: dict[str, Any] | None = None  # type: ignore[assignment]
    instruction: str = ""
    template: str = ""
    separator: str = Field("\n\n", min_length=1)
    shorten: str | None = None
    max_new_tokens: PositiveInt = 32
    choices: tuple[str, ...] = ()
    state: str | None = None
    output_as: str = "text"
    threshold: float | None = Field(None, gt=0, le=1)
    replace: dict[str, str] = {}
    matching: Literal["strict", "squad", "rouge_l"] = "strict"
    unit: str | None = None
    order: str | None = None
    groups: str | None = None
    identities: tuple[str, ...] = ()
    data: DataSources | None = None

    def __init__(self, /, **keys: Any) -> None:
        with validating("The task", TASK_KEYS):
            super().__init__(**plain_numbers(keys))

    # Tells pydantic not to call it from `model_validate`, whose callers name the file in their own errors.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def __repr_args__(self) -> Any:
        """The name, and the keys that differ from their defaults."""
        return ({"name": self.name} | self.model_dump(exclude_defaults=True, exclude={"data"})).items()

    @field_validator("inputs", "choices", "identities", mode="before")
    @classmethod
    def _allow_single_column(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("classes", mode="before")
    @classmethod
    def _map_labels_to_words(cls, value: Any) -> object:
        if isinstance(value, Mapping):
            return {_number_as_text(label): _number_as_text(word) for label, word in value.items()}
        if not isinstance(value, list | tuple | range) and not hasattr(value, "tolist"):
            return value
        # `frame["label"].unique()` holds NaN if some rows have no label.
        labels = [_number_as_text(label) for label in value if not is_missing(label)]
        if not all(isinstance(label, str) for label in labels) or len(set(labels)) < len(labels):
            raise ValueError("list each class once, as plain text")
        return {label: label for label in labels}

    @field_validator("descriptions", mode="before")
    @classmethod
    def _key_descriptions_by_label(cls, value: Any, context: ValidationInfo) -> object:
        """As in a table, a class may be given by its name or its word, in any letter case."""
        if not isinstance(value, Mapping):
            return value
        labels = context.data.get("classes", {})
        by_spelling = {normalize_name(word): label for label, word in labels.items()}
        by_spelling |= {normalize_name(label): label for label in labels}
        descriptions = {}
        for key, text in value.items():
            spelling = str(_number_as_text(key))
            label = by_spelling.get(normalize_name(spelling))
            if label is None:
                raise ValueError(
                    f"{spelling!r} is not one of the classes. {suggest(spelling, labels)}".strip()
                )
            if label in descriptions:
                raise ValueError(f"{label!r} is described twice")
            if not is_missing(text) and str(text).strip():
                descriptions[label] = normalize_text(text) if isinstance(text, str) else text
        return descriptions

    @field_validator("schema")
    @classmethod
    def _as_plain_json(cls, value: dict[str, Any] | None) -> object:
        """A copy, so that later changes to the caller's dict do not reach the task."""
        check_size(value, "it", limits.SCHEMA_DEPTH)
        return json.loads(json.dumps(value, default=str, allow_nan=False))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if normalize_name(self.output) in map(normalize_name, self.inputs):
            raise ValueError(
                f"the output column {self.output!r} is also an input, which gives the answer away"
            )
        for name in filter(None, (self.shorten, self.state, *self.choices)):
            if name not in self.inputs:
                raise ValueError(f"{name!r} is not among the inputs")
        if unknown := set(self.aliases.values()) - self.classes.keys():
            raise ValueError(f"aliases: {min(unknown)!r} is not one of the classes")
        if self.shorten and self.shorten in (self.state, *self.choices):
            raise ValueError("shorten: a state or a choice cannot be cut")
        # Finding the output type also checks the keys that belong to it.
        usual_max_new_tokens = self.output_type.usual_max_new_tokens
        if usual_max_new_tokens and "max_new_tokens" not in self.model_fields_set:
            self.__dict__["max_new_tokens"] = usual_max_new_tokens
        if self.template:
            check_template(self.template, self.inputs, self.choices)
        return self

    def serialize(self) -> dict[str, Any]:
        """The task as banks, runs and saved models store it. There, the classes have the key `labels`."""
        keys = self.model_dump(mode="json", exclude={"data"})
        return {"labels" if key == "classes" else key: value for key, value in keys.items()}

    @classmethod
    def deserialize(cls, stored: Mapping[str, Any]) -> Self:
        return cls.model_validate({"classes" if key == "labels" else key: stored[key] for key in stored})

    @cached_property
    def output_type(self) -> OutputType:
        """Everything that depends on the kind of task."""
        return find_output_type(self)

    @property
    def placeholder(self) -> Example:
        """About the shortest query there can be, for measuring what a prompt takes besides its texts."""
        return Example("", dict(self.output_type.placeholder_inputs))

    @property
    def scored_unit(self) -> str | None:
        """The column, such as an author's id, whose values each get a score of their own.

        It is None for dialogues: their `unit` only groups the turns.
        """
        return None if self.output_type.feedback_input else self.unit

    def updated(self, subject: str = "The task", /, **changes: object) -> Self:
        """Returns a copy with these keys changed, and checks it. An error message starts with `subject`."""
        with validating(subject):
            return self.model_validate(dict(self.model_dump(exclude={"data"}), data=self.data, **changes))

    def normalize_inputs(self, cells: Mapping[str, str], place: str) -> dict[str, str]:
        """The inputs among the cells, checked and in one spelling. An error names the `place`."""
        fields = {name: cells[name] for name in self.inputs}
        limits.check_texts(fields.values(), place)
        for name, (old, new) in product(self.inputs, self.replace.items()):
            if old in fields[name]:
                fields[name] = re.sub(" +", " ", replaced(fields[name], old, new, place)).strip()
        if not any(fields.values()):
            return fields
        with located(place):
            return self.output_type.normalize_inputs(fields)

    def example(self, query: Query) -> Example:
        """The query as an example. A missing value, such as None or NaN, is an empty text."""
        if isinstance(query, Example):
            return query
        is_single_text = len(self.inputs) == 1 and (isinstance(query, str) or is_missing(query))
        values: Any = {self.inputs[0]: query} if is_single_text else query
        if not hasattr(values, "keys") or not all(name in values for name in self.inputs):
            raise IclError(
                f"A query of {self.name} needs text for: {', '.join(self.inputs)}. Got {query!r:.80}."
            )
        cells = {name: values[name] for name in self.inputs}
        texts = {
            name: str(cell) if isinstance(cell, str) else cell_text(cell) for name, cell in cells.items()
        }
        return Example("", self.normalize_inputs(texts, "The query"))

    def example_scores(self, outputs: Sequence[Output | None], golds: Sequence[Output]) -> list[float]:
        """How right each output is, from 0 to 1. A missing output (invalid, refused or too long) scores 0."""
        score = self.output_type.score
        return [
            0.0 if output is None else score(output, gold)
            for output, gold in zip(outputs, golds, strict=True)
        ]


TASK_KEYS = tuple(Task.model_fields)
#: The keys that only say how a task is put to a model. Of `classes`, that is their words.
WORDING_KEYS = frozenset(
    {"instruction", "template", "separator", "classes", "descriptions", "shorten", "max_new_tokens"}
)
#: A task as a field of a stored file.
StoredTask = Annotated[
    Task,
    BeforeValidator(lambda task: Task.deserialize(task) if isinstance(task, Mapping) else task),
    PlainSerializer(Task.serialize),
]


def _number_as_text(label: object) -> object:
    """A class may be given as a number or a truth value, and is spelt as it would be in a table."""
    label = plain_numbers(label)
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return cell_text(label) if isinstance(label, Number) else label
