"""Text that a model generates: answers, summaries and SQL queries."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example
from icl.metrics.matching import MATCHERS, is_mostly_latin
from icl.metrics.sql import Databases
from icl.tasks.outputs.base import OutputType, Verifier
from icl.tasks.outputs.json_text import as_json, looks_like_json, read_list

if TYPE_CHECKING:
    from icl.tasks.task import Task

#: Group 2 is the code in a Markdown fence, or in backticks that open the reply. The closing mark may have
#: been cut off.
_CODE_FENCE = re.compile(r"(```|^`)(?:sql\w*\b)?(.*?)(?:\1|$)", re.DOTALL | re.IGNORECASE)


class FreeText(OutputType):
    """Handles any text as the output. The task's `matching` says how it is compared with the gold one.

    With `output_as: answers` the gold output is a JSON list of accepted answers, and prompts show the first.
    """

    formats = ("answers",)

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        self._has_several_answers = task.output_as == "answers"
        if task.matching == "rouge_l":
            self.holdout_metric = "rouge_l"

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        return "matching" if task.matching != "strict" else super().requested_by(task)

    def read_cell(self, cell: str, example: Example) -> str:
        if not self._has_several_answers:
            return cell
        return as_json(read_list(cell) if looks_like_json(cell) else [cell])

    def verbalize(self, demo: Demonstration, *, generating: bool) -> str:
        return self._accepted_answers(demo.output)[0]

    def parse_answer(self, answer: str, query: Example | None, *, cut_off: bool) -> str | None:
        # A chat model may repeat the cue that the prompt ends with: its last words, such as "Summary:".
        if cue := re.search(r"[\w ]+:$", self.task.template.rstrip() or "Answer:"):
            answer = answer.removeprefix(cue[0].strip()).strip()
        return answer or None

    def score(self, output: str, gold: str) -> float:
        match = MATCHERS[self.task.matching]
        return float(max(match(output, answer) for answer in self._accepted_answers(gold)))

    def reference(self, gold: str) -> str | list[str]:
        return read_list(gold) if self._has_several_answers else gold

    def right_output(self, gold: str) -> str:
        return self._accepted_answers(gold)[0]

    def metric_warnings(self, texts: Sequence[str]) -> list[str]:
        if self.task.matching == "rouge_l" and not is_mostly_latin(texts):
            return ["ROUGE-L drops every letter outside a to z, and so says little of texts like these."]
        return []

    def _accepted_answers(self, gold: str) -> list[str]:
        return read_list(gold) if self._has_several_answers else [gold]


class Sql(FreeText):
    """Handles SQL queries. A study runs them, but a bank has no databases, and so compares their text."""

    formats = ("sql",)
    needs_verifier = True

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        return "output_as: sql" if task.output_as == "sql" else None

    def parse_answer(self, answer: str, query: Example | None, *, cut_off: bool) -> str | None:
        text = super().parse_answer(answer, query, cut_off=cut_off) or ""
        fenced = _CODE_FENCE.search(text)
        return (fenced[2].strip() if fenced else text) or None

    @property
    def metric(self) -> str:
        return "test_suite_accuracy"

    def verifier(self, databases: Path | None, default: Path | None) -> Verifier:
        if (path := databases or default) is None:
            raise IclError("SQL is run on SQLite databases. Say where they are, with `data.databases`.")
        return Databases(path)
