"""What a bank's files hold."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field

from icl.core.errors import IclError, validating
from icl.core.files import reading, stored_bytes
from icl.core.records import Example
from icl.learners.inference_options import PLAIN, InferenceOptions
from icl.tasks.task import Task

FORMAT = 2


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class EmbedderRecord(_Stored):
    name: str
    revision: str


class PoolRecord(_Stored):
    """`name` is the source's file name, for people. `digest` names the bank's own copy."""

    name: str
    digest: str = Field(pattern=r"^[0-9a-f]{12}$")
    rows: int
    id_column: str | None
    label_column: str | None


class Manifest(_Stored):
    """bank.json. Format 1 has no `pipeline`, and is plain."""

    format: int
    task: Task
    embedder: EmbedderRecord
    pool: PoolRecord
    pipeline: InferenceOptions = PLAIN


class Item(_Stored):
    id: str
    fields: dict[str, str]

    def example(self, task: Task, place: object) -> Example:
        if self.fields.keys() != set(task.inputs):
            raise IclError(
                f"{place}: it has the inputs {list(self.fields)}, but the task in bank.json has "
                f"{list(task.inputs)}. A bank's inputs cannot change."
            )
        return Example(self.id, {name: self.fields[name] for name in task.inputs})


class LogLine(Item):
    """A line of labels.jsonl. Without a label it is a skip, or else takes back the text's earlier line."""

    label: str | None
    skipped: bool = False
    holdout: bool = False
    time: str = Field(default_factory=_now)


class RoundRecord(_Stored):
    """rounds/NNN.json. `remaining` counts the picks that the method makes only once these are labelled."""

    method: str
    settings: dict[str, object] = {}
    model: str | None = None
    seed: int
    pool: str
    holdout: bool = False
    remaining: int = 0
    items: list[Item]


Stored = TypeVar("Stored", bound=_Stored)


def read_stored(path: Path, kind: type[Stored]) -> Stored:
    with reading(path):
        text = stored_bytes(path).decode("utf-8-sig")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise IclError(f"{path} is damaged: {error}.") from None
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise IclError(
            f"{path.parent} has bank format {version}, and this icl-kit reads up to {FORMAT}. "
            "Upgrade icl-kit."
        )
    with validating(path):
        return kind.model_validate(content)
