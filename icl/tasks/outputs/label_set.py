"""What classes and tags share: a fixed set of labels, each with a name and a word for prompts."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from icl.core.errors import IclError, suggest
from icl.core.records import normalize_name
from icl.data.numbers import is_same_number, without_decimals
from icl.data.rows import NO_CLASS
from icl.tasks.outputs.base import OutputType

if TYPE_CHECKING:
    from icl.tasks.task import Task


class LabelSet(OutputType):
    """A label is stored by its name. Prompts show its word, which is the name unless the task gives one."""

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        labels = task.classes
        for kind, names in ("labels", labels), ("label words", labels.values()):
            if len(set(map(normalize_name, names)) - {""}) < len(labels):
                raise ValueError(f"the {kind} must be non-empty and differ by more than letter case")
        self._by_spelling = {normalize_name(alias): label for alias, label in task.aliases.items()}
        self._by_spelling |= {normalize_name(word): label for label, word in labels.items()}
        self._by_spelling |= {normalize_name(label): label for label in labels}

    def find_class(self, name: str) -> str | None:
        spelling = normalize_name(name)
        return self._by_spelling.get(spelling) or self._by_spelling.get(without_decimals(spelling))

    def is_skip(self, answer: str) -> bool:
        return normalize_name(answer) in ("[skip]", "skip") and not self.find_class(answer)

    def is_unlabelled(self, cell: str) -> bool:
        return without_decimals(cell) == str(NO_CLASS) and not self.find_class(cell)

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
