"""Classification: the output is one of the task's `classes`. Tags share its `LabelSet`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING

from icl.core.errors import IclError, suggest
from icl.core.records import Demonstration, Example, Output, normalize_name
from icl.data.numbers import is_same_number, parse_fraction, parse_number, parse_truth, without_decimals
from icl.data.rows import NO_CLASS, NumberCell
from icl.metrics.scores import MACRO_F1, macro_f1
from icl.tasks.outputs.base import CorpusMetric, OutputType
from icl.tasks.outputs.json_text import as_list
from icl.tasks.outputs.label_parsing import LabelParser

if TYPE_CHECKING:
    from icl.tasks.task import Task

_YES_AND_NO = [
    ("yes", "no"), ("y", "n"), ("true", "false"), ("t", "f"), ("ja", "nein"), ("ja", "nee"), ("oui", "non"),
    ("sí", "no"), ("si", "no"), ("sì", "no"), ("sim", "não"), ("wahr", "falsch"), ("vrai", "faux"),
    ("да", "нет"), ("是", "否"),
]  # fmt: skip
#: Data sets give the first of each a 1, as a rule.
_OPPOSITES = [
    ("positive", "negative"), ("pos", "neg"), ("spam", "ham"), ("present", "absent"), ("pass", "fail"),
    ("good", "bad"), ("on", "off"), ("accept", "reject"), ("accepted", "rejected"),
]  # fmt: skip
_NEGATION = r"(?:not?n?|un|in|im|ir|dis|nicht|keine?)[ _-]?"
#: A task with more classes is no question of yes or no.
_MAX_POLAR_CLASSES = 4


class LabelSet(OutputType):
    """A label is stored by its name. Prompts show its word, which is the name unless the task gives one."""

    has_labels = True

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        labels = task.classes
        for kind, names in ("labels", labels), ("label words", labels.values()):
            if len(set(map(normalize_name, names)) - {""}) < len(labels):
                raise ValueError(f"the {kind} must be non-empty and differ by more than letter case")
        self._by_spelling = {normalize_name(alias): label for alias, label in task.aliases.items()}
        self._by_spelling |= {normalize_name(word): label for label, word in labels.items()}
        self._by_spelling |= {normalize_name(label): label for label in labels}
        self._listed = ", ".join(labels.values())

    def in_current_names(self, output: Output) -> Output:
        is_former = isinstance(output, str) and output not in self.task.classes
        return (self.find_class(output) if is_former else None) or output

    def find_class(self, name: str) -> str | None:
        spelling = normalize_name(name)
        return self._by_spelling.get(spelling) or self._by_spelling.get(without_decimals(spelling))

    def is_skip(self, answer: str) -> bool:
        return normalize_name(answer) in ("[skip]", "skip") and not self.find_class(answer)

    def is_unlabelled(self, cell: str) -> bool:
        return without_decimals(cell) == str(NO_CLASS) and not self.find_class(cell)

    def require_one_class(self, number: str) -> None:
        if len(twins := self._by_number.get(parse_number(number), [])) > 1:
            raise IclError(
                f"{number} may be {' or '.join(map(repr, twins))}, which are one number to a spreadsheet. "
                "Give the labels as text in XLSX or JSON, or give these classes names that are not numbers."
            )

    @cached_property
    def _by_number(self) -> dict[float | None, list[str]]:
        by_number: dict[float | None, list[str]] = {}
        for label in self.task.classes:
            if (number := parse_number(label)) is not None:
                by_number.setdefault(number, []).append(label)
        return by_number

    def _unknown(self, names: Iterable[str]) -> list[str]:
        """Without what a spreadsheet may have made of a class's name, which `_require_label` refuses."""
        return [
            name
            for name in names
            if not (self.find_class(name) or any(is_same_number(label, name) for label in self.task.classes))
        ]

    def _require_label(self, answer: str, kind: str) -> str:
        """Reads a label's name or word, never its position: a person's 1 may be the first or second."""
        if label := self.find_class(answer):
            return label
        for label in self.task.classes:
            if is_same_number(label, answer):
                raise IclError(
                    f"a spreadsheet may have made {answer!r} of {label!r}. Format the column as text."
                )
        raise IclError(
            f"{answer!r:.60} is not a {kind}. {suggest(answer, self.task.classes)} (To add a {kind}, "
            "use --new-class.)"
        )


class ClassLabel(LabelSet):
    """Handles a fixed set of classes, of which each example has one."""

    is_closed = True
    has_classes = True
    min_classes = 2
    editor = "class"
    holdout_metric = "accuracy"

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        labels = task.classes
        if task.threshold and len(labels) != 2:
            raise ValueError("threshold needs two classes")
        if len(labels) < 2 and not task.open_classes:
            raise ValueError("classes: a classification task needs at least two")
        self.reminder = f"Reply with only one of these labels, and nothing else: {self._listed}."
        # If a class is itself a number, reading numbers as positions would be ambiguous.
        has_numbers = any(re.fullmatch(r"[-+]?[\d.]+", spelling) for spelling in self._by_spelling)
        # So it would if classes come and go, or if 1 and 0 mean yes and no.
        self._yes_and_no = _yes_and_no(labels) if len(labels) == 2 else None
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
        # A number in a list is an annotation tool's own id.
        by_position = self._by_position.get(without_decimals(cell))
        cell = self._unwrapped(cell)
        if label := self.find_class(cell):
            return label
        fraction = parse_fraction(cell)
        if self.task.threshold and fraction is not None:
            below, above = self.task.classes
            return above if fraction >= self.task.threshold else below
        if label := self._by_truth(cell) or by_position:
            return label
        raise IclError(f"{cell!r:.60} is not a label of {self.task.name}. {suggest(cell, self.task.classes)}")

    def read_annotation(self, answer: str, example: Example) -> str:
        if isinstance(answer, NumberCell):
            self.require_one_class(answer)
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
        return f"Answer with one of these labels: {self._listed}." if generating and self._listed else ""

    def format_question(self, example: Example, *, generating: bool) -> str:
        return self._format_inputs(example, cue="Label:")

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        return self.task.classes[demo.output]

    def candidates(self, example: Example) -> list[str]:
        return list(self.task.classes)

    def verbalize_candidates(self, example: Example, *, generating: bool) -> list[str]:
        return list(self.task.classes.values())

    def parse_answer(self, answer: str, query: Example | None, *, cut_off: bool) -> str | None:
        return self._parser.parse(answer, cut_off=cut_off)

    @cached_property
    def _parser(self) -> LabelParser:
        return LabelParser(self.task.classes, *self._prompt_cues())

    @property
    def corpus_metrics(self) -> Mapping[str, CorpusMetric]:
        return {MACRO_F1: macro_f1}

    def wrong_output(self, right: str) -> str:
        labels = list(self.task.classes)
        return labels[labels.index(right) - 1]

    def identity_group(self, identity: str, gold: str) -> str:
        """Makes a group of each pair of an identity and a class, as WILDS does."""
        return f"{identity}, {gold}"


def _yes_and_no(labels: Iterable[str]) -> tuple[str, str] | None:
    """The classes that say just that, in some language. For them, 1 and 0 are no positions."""
    return next((pair for pair, spelt in _pairs(labels) if spelt in _YES_AND_NO), None)


def opposites(labels: Iterable[str]) -> tuple[str, str] | None:
    """A class and its opposite, such as `toxic` and `not toxic`."""
    for pair, (one, other) in _pairs(labels):
        if (one, other) in (*_YES_AND_NO, *_OPPOSITES) or re.fullmatch(_NEGATION + re.escape(one), other):
            return pair
    return None


def _pairs(labels: Iterable[str]) -> list[tuple[tuple[str, str], tuple[str, str]]]:
    classes = list(labels)
    pairs = permutations(classes, 2) if len(classes) <= _MAX_POLAR_CLASSES else ()
    return [((one, other), (normalize_name(one), normalize_name(other))) for one, other in pairs]
