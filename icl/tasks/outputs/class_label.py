"""Classification: the output is one of the task's `labels`."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from icl.core.errors import IclError, suggest
from icl.core.records import Demonstration, Example, Output
from icl.data.numbers import parse_fraction, parse_truth, without_decimals
from icl.metrics.scores import MACRO_F1, macro_f1
from icl.tasks.outputs.base import CorpusMetric
from icl.tasks.outputs.json_cells import as_list
from icl.tasks.outputs.label_parsing import LabelParser
from icl.tasks.outputs.label_set import LabelSet
from icl.tasks.outputs.polarity import yes_and_no

if TYPE_CHECKING:
    from icl.tasks.task import Task


class ClassLabel(LabelSet):
    """Handles a fixed set of classes, of which each example has one."""

    is_closed = True
    has_classes = True

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        labels = task.classes
        if len(labels) < 2 and (task.threshold or not task.open_classes):
            raise ValueError(
                "threshold needs two classes"
                if task.threshold
                else "classes: a classification task needs at least two"
            )
        if task.threshold and len(labels) > 2:
            raise ValueError("threshold needs two classes")
        # If a class is itself a number, reading numbers as positions would be a guess.
        has_numbers = any(re.fullmatch(r"[-+]?[\d.]+", spelling) for spelling in self._by_spelling)
        # So it would if classes come and go, or if 1 and 0 mean yes and no.
        self._yes_and_no = yes_and_no(labels) if len(labels) == 2 else None
        has_positions = not (has_numbers or task.open_classes or task.aliases or self._yes_and_no)
        self._by_position = {str(index): label for index, label in enumerate(labels)} if has_positions else {}

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        if (task.classes or task.open_classes) and not task.multi_label:
            return "classes" if task.classes else "open_classes"
        return "threshold" if task.threshold else None

    def labels_in(self, output: Output) -> Sequence[str]:
        return [output]

    def read_cell(self, cell: str, example: Example) -> str:
        cell = self._unwrapped(cell)
        if label := self.find_class(cell):
            return label
        fraction = parse_fraction(cell)
        if self.task.threshold and fraction is not None:
            below, above = self.task.classes
            return above if fraction >= self.task.threshold else below
        if label := self._by_truth(cell) or self._by_position.get(without_decimals(cell)):
            return label
        raise IclError(f"{cell!r:.60} is not a label of {self.task.name}. {suggest(cell, self.task.classes)}")

    def read_annotation(self, answer: str, example: Example) -> str:
        answer = self._unwrapped(answer)
        # A person's 1 may also mean the first class.
        by_truth = None if answer[:1].isdecimal() else self._by_truth(answer)
        return self.find_class(answer) or by_truth or self._require_label(answer, "class")

    def unknown_classes(self, cell: str) -> list[str]:
        name = self._unwrapped(cell)
        return [] if self._by_truth(name) else self._unknown([name])

    def is_unlabelled(self, cell: str) -> bool:
        return super().is_unlabelled(cell) or (cell == "[]" and not self.find_class(cell))

    def _by_truth(self, cell: str) -> str | None:
        truth = parse_truth(cell)
        return None if truth is None or not self._yes_and_no else self._yes_and_no[not truth]

    def _unwrapped(self, cell: str) -> str:
        """Annotation tools write a class as a list of one."""
        names = None if self.find_class(cell) or not cell.startswith(("[", "{")) else as_list(cell)
        if names and len(set(names)) > 1:
            raise IclError(f"it has several labels ({', '.join(names):.80}). For tags, use --multi-label.")
        return names[0] if names else cell

    def is_class_position(self, cell: str) -> bool:
        return not self.task.threshold and without_decimals(cell) in self._by_position

    def check_stored(self, output: Output) -> None:
        if not isinstance(output, str) or output not in self.task.classes:
            raise IclError(f"the class {output!r} is not in bank.json. Put it back.")

    def default_instruction(self, *, generating: bool) -> str:
        # A model that writes its answer cannot know the labels unless it is told.
        return (
            f"Answer with one of these labels: {', '.join(self.task.classes.values())}."
            if generating and self.task.classes
            else ""
        )

    @property
    def reminder(self) -> str:
        return (
            f"Reply with only one of these labels, and nothing else: {', '.join(self.task.classes.values())}."
        )

    def format_question(self, example: Example, *, generating: bool) -> str:
        return self._format_inputs(example, cue="Label:")

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        return self.task.classes[demo.output]

    def candidates(self, example: Example) -> list[str]:
        return list(self.task.classes)

    def verbalize_candidates(self, example: Example, *, generating: bool) -> list[str]:
        return list(self.task.classes.values())

    def parse_answer(self, answer: str, query: Example | None) -> str | None:
        return self._parser.parse(answer)

    def parse_cut_off(self, answer: str, query: Example | None) -> str | None:
        return self._parser.parse(answer, cut_off=True)

    @cached_property
    def _parser(self) -> LabelParser:
        return LabelParser(self.task.classes, *self._prompt_cues())

    @property
    def holdout_metric(self) -> str:
        return "accuracy"

    @property
    def corpus_metrics(self) -> Mapping[str, CorpusMetric]:
        return {MACRO_F1: macro_f1}

    def wrong_output(self, right: str) -> str:
        labels = list(self.task.classes)
        return labels[labels.index(right) - 1]

    def identity_group(self, identity: str, gold: str) -> str:
        """Makes a group of each pair of an identity and a class, as WILDS does."""
        return f"{identity}, {gold}"
