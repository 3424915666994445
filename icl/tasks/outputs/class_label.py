"""Classification: the output is one of the task's `labels`."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from icl.core.errors import IclError, suggest
from icl.core.records import Demonstration, Example, normalize_name
from icl.data.numbers import is_same_number, parse_fraction, without_decimals
from icl.metrics.scores import MACRO_F1, macro_f1
from icl.tasks.outputs.base import CorpusMetric, OutputType
from icl.tasks.outputs.label_parsing import parse_label

if TYPE_CHECKING:
    from icl.tasks.task import Task


class ClassLabel(OutputType):
    """Handles a fixed set of classes.

    A class is stored by its name. Prompts show its word, which is the name unless the task gives one.
    """

    is_closed = True
    has_classes = True

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        labels = task.labels
        if len(labels) < 2:
            raise ValueError(
                "threshold needs two labels"
                if task.threshold
                else "labels: a classification task needs at least two"
            )
        if task.threshold and len(labels) > 2:
            raise ValueError("threshold needs two labels")
        for kind, names in ("labels", labels), ("label words", labels.values()):
            if len(set(map(normalize_name, names)) - {""}) < len(labels):
                raise ValueError(f"the {kind} must be non-empty and differ by more than letter case")
        self._by_spelling = {normalize_name(word): label for label, word in labels.items()}
        self._by_spelling |= {normalize_name(label): label for label in labels}
        # If a class is itself a number, reading numbers as positions would be a guess.
        has_numbers = any(re.fullmatch(r"[-+]?[\d.]+", spelling) for spelling in self._by_spelling)
        self._by_position = {} if has_numbers else {str(index): label for index, label in enumerate(labels)}

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        if task.labels:
            return "labels"
        return "threshold" if task.threshold else None

    def read_cell(self, cell: str, example: Example) -> str:
        if label := self.find_class(cell):
            return label
        fraction = parse_fraction(cell)
        if self.task.threshold and fraction is not None:
            below, above = self.task.labels
            return above if fraction >= self.task.threshold else below
        if label := self._by_position.get(without_decimals(cell)):
            return label
        raise IclError(f"{cell!r:.60} is not a label of {self.task.name}. {suggest(cell, self.task.labels)}")

    def read_annotation(self, answer: str, example: Example) -> str:
        """Reads a class's name or word, never its position: a person's 1 may be the first or second."""
        if label := self.find_class(answer):
            return label
        for label in self.task.labels:
            if is_same_number(label, answer):
                raise IclError(
                    f"a spreadsheet may have made {answer!r} of {label!r}. Format the column as text."
                )
        raise IclError(
            f"{answer!r:.60} is not a class. {suggest(answer, self.task.labels)} (To add a class, "
            "use --new-class.)"
        )

    def find_class(self, name: str) -> str | None:
        spelling = normalize_name(name)
        return self._by_spelling.get(spelling) or self._by_spelling.get(without_decimals(spelling))

    def is_class_position(self, cell: str) -> bool:
        return not self.task.threshold and without_decimals(cell) in self._by_position

    def is_skip(self, answer: str) -> bool:
        return normalize_name(answer) in ("[skip]", "skip") and not self.find_class(answer)

    def check_stored(self, output: str) -> None:
        if output not in self.task.labels:
            raise IclError(f"the class {output!r} is not in bank.json. Put it back.")

    def with_classes(self, names: Sequence[str]) -> "Task":
        new = {name.strip(): name.strip() for name in names if not self.find_class(name)}
        return self.task.updated("The new class", labels=self.task.labels | new) if new else self.task

    def default_instruction(self, *, generating: bool) -> str:
        # A model that writes its answer cannot know the labels unless it is told.
        return (
            f"Answer with one of these labels: {', '.join(self.task.labels.values())}." if generating else ""
        )

    def format_question(self, example: Example, *, generating: bool) -> str:
        return self._format_inputs(example, cue="Label:")

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        return self.task.labels[demo.output]

    def candidates(self, example: Example) -> list[str]:
        return list(self.task.labels)

    def verbalize_candidates(self, example: Example, *, generating: bool) -> list[str]:
        return list(self.task.labels.values())

    def parse_answer(self, answer: str, query: Example | None) -> str | None:
        return parse_label(answer, self.task.labels)

    @property
    def holdout_metric(self) -> str:
        return "accuracy"

    @property
    def corpus_metrics(self) -> Mapping[str, CorpusMetric]:
        return {MACRO_F1: macro_f1}

    def wrong_output(self, right: str) -> str:
        labels = list(self.task.labels)
        return labels[labels.index(right) - 1]

    def identity_group(self, identity: str, gold: str) -> str:
        """Makes a group of each pair of an identity and a class, as WILDS does."""
        return f"{identity}, {gold}"
