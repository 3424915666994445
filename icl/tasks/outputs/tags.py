"""Tags: the output is a list of any number of the task's `classes`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from icl.core.errors import IclError
from icl.core.records import Constraint, Demonstration, Example, Output, output_text
from icl.metrics.scores import MACRO_F1, Item, Sample, Values
from icl.tasks.outputs.base import NOTHING, CorpusMetric, ItemSet, says_nothing_applies
from icl.tasks.outputs.class_label import LabelSet
from icl.tasks.outputs.json_text import as_list, stated_json, without_escaped_underscores
from icl.tasks.outputs.reply_words import CUE

if TYPE_CHECKING:
    from icl.tasks.task import Task

#: From the one that is least likely to be part of a tag. The last is the Chinese and Japanese comma.
_SEPARATORS = ("\n", "[;\uff1b]", r"\|", "[,\uff0c\u3001]")
_TAGS_CUE = f"(?i:{CUE}s?|tags?|categories|classes)"


class Tags(LabelSet, ItemSet):
    """Handles tags. They are stored in the order of the task's labels, each once."""

    has_tags = True
    f1_name = "micro_f1"
    min_classes = 1
    empty_cell = "[]"
    sample_cell: ClassVar[object] = [""]
    editor = "tags"
    usual_max_new_tokens = 64

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        if not (task.classes or task.open_classes):
            raise ValueError("multi_label needs `classes`, the tags to choose from")
        self.sheet_advice += f", as in `{'; '.join(list(task.classes)[:2])}` or `{NOTHING}`"
        self.reminder = (
            f"Reply with only a JSON list, and nothing else. It may hold only these labels: {self._listed}."
        )

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        return "multi_label" if task.multi_label else None

    def labels_in(self, output: Output) -> Sequence[str]:
        return list(output)

    def in_current_names(self, output: Output) -> Output:
        if not isinstance(output, list):
            return output
        tags = list(map(super().in_current_names, output))
        known = [tag for tag in self.task.classes if tag in tags]
        return known + [tag for tag in tags if tag not in known]

    def read_cell(self, cell: str, example: Example) -> list[str]:
        """Reads a list, as JSON or Python writes it, or tags with a separator between them."""
        return self._in_order([self._require_label(name, "tag") for name in self._names_in(cell)])

    def unknown_classes(self, cell: str) -> list[str]:
        return self._unknown(self._names_in(cell))

    def _names_in(self, cell: str) -> list[str]:
        names = None if self.find_class(cell) else as_list(cell)
        if names is not None:
            return names
        # doccano's CSV files join tags with this sign.
        return cell.split("#") if all(map(self.find_class, cell.split("#"))) else self._split(cell)

    def check_stored(self, output: Output) -> None:
        if not isinstance(output, list):
            raise IclError(f"the label {output!r:.60} is not a list of tags, as the task in bank.json needs.")
        for tag in output:
            if not isinstance(tag, str) or tag not in self.task.classes:
                raise IclError(f"the tag {tag!r:.60} is not in bank.json. Put it back.")

    def default_instruction(self, *, generating: bool) -> str:
        return f"Answer with a JSON list of all these labels that apply, which may be empty: {self._listed}."

    def constraint(self, example: Example) -> Constraint:
        words = list(self.task.classes.values())
        tag = {"type": "string", "enum": words}
        return Constraint(schema={"type": "array", "items": tag, "maxItems": len(words)})

    def format_question(self, example: Example, *, generating: bool) -> str:
        return self._format_inputs(example, cue="Labels:")

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        return output_text([self.task.classes[tag] for tag in demo.output])

    def items(self, output: Output) -> Sequence[Item]:
        return [(tag, None) for tag in dict.fromkeys(output)]

    @property
    def corpus_metrics(self) -> Mapping[str, CorpusMetric]:
        return {**super().corpus_metrics, MACRO_F1: self._macro_f1}

    def wrong_output(self, right: Output) -> list[str]:
        return [tag for tag in self.task.classes if tag not in right]

    def _macro_f1(self, sample: Sample, outputs: Sequence[Any], golds: Sequence[Any]) -> Values:
        return self.item_counts(outputs, golds).macro_f1(sample)

    def parse_answer(self, answer: str, query: Example | None, *, cut_off: bool) -> list[str] | None:
        """Reads a JSON list, or an answer that is nothing but tags. One unknown tag makes it invalid."""
        answer = without_escaped_underscores(answer)
        names = stated_json(answer, cut_off=cut_off)
        if isinstance(names, dict):
            lists = [
                value
                for key, value in names.items()
                if re.fullmatch(_TAGS_CUE, key) or key == self.task.output
            ]
            names = lists[0] if len(lists) == 1 and not names.get("error") else None
        elif names is None and not cut_off:
            bare = re.sub(rf"\A{_TAGS_CUE} ?:|^- ", "", re.sub("[*`]", "", answer), flags=re.MULTILINE)
            bare = bare.strip().removesuffix(".")
            bare = bare[1:-1] if re.fullmatch(r"\[[^'\"\[\]]+\]", bare) else bare
            names = as_list(bare) or self._split(bare) if bare.strip("-") else None
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            return None
        # A model answers with the words that prompts show, so those come before the names.
        by_word = {word: tag for tag, word in self.task.classes.items()}
        tags = [by_word.get(name) or self.find_class(name) for name in names]
        return None if None in tags else self._in_order(tags)

    def _split(self, text: str) -> list[str]:
        """Splits at the separators, but keeps whole a tag that has one in its name."""
        if self.find_class(text):
            return [text]
        if says_nothing_applies(text):
            return []
        parts = [text]
        for separator in _SEPARATORS:
            parts = [
                piece
                for part in parts
                for piece in ([part] if self.find_class(part) else re.split(separator, part))
            ]
        # Separators alone are a slip, and not an empty list.
        return [part.strip() for part in parts if part.strip()] or [text]

    def _in_order(self, tags: Iterable[str | None]) -> list[str]:
        given = set(tags)
        return [tag for tag in self.task.classes if tag in given]
