"""Text to SQL: the output is a query, which is right if it gives the gold query's rows."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from icl.core.errors import IclError
from icl.core.records import Example
from icl.metrics.sql import Databases
from icl.tasks.outputs.base import Verifier
from icl.tasks.outputs.free_text import FreeText

if TYPE_CHECKING:
    from icl.tasks.task import Task

#: Group 2 is the code in a Markdown fence, or in backticks that open the reply. The closing mark may have
#: been cut off.
_CODE_FENCE = re.compile(r"(```|^`)(?:sql\w*\b)?(.*?)(?:\1|$)", re.DOTALL | re.IGNORECASE)


class Sql(FreeText):
    """Handles SQL queries. A study runs them, but a bank has no databases, and so compares their text."""

    formats = ("sql",)
    needs_verifier = True

    @classmethod
    def requested_by(cls, task: "Task") -> str | None:
        return "output_as: sql" if task.output_as == "sql" else None

    def parse_answer(self, answer: str, query: Example | None) -> str | None:
        text = super().parse_answer(answer, query) or ""
        fenced = _CODE_FENCE.search(text)
        return (fenced[2].strip() if fenced else text) or None

    @property
    def metric(self) -> str:
        return "test_suite_accuracy"

    def verifier(self, databases: Path | None, default: Path | None) -> Verifier:
        if (path := databases or default) is None:
            raise IclError("SQL is run on SQLite databases. Say where they are, with `data.databases`.")
        return Databases(path)
