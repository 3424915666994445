"""The schemas of a bank's JSON files, and reading and writing them.

An example's `fields` are its input texts, by column name. A `place` is a file or a line, for messages.
"""

import json
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from icl.bank.log.events import (
    AddClasses,
    Answer,
    ClassChange,
    DescribeClass,
    Event,
    HoldOut,
    Label,
    RenameClass,
    Reopen,
    Skip,
)
from icl.core.errors import IclError, validating
from icl.core.files import reading, stored_bytes, write_atomic, write_json
from icl.core.records import Example
from icl.embedding.record import EmbedderRecord
from icl.learners.inference_options import ALL_OFF, InferenceOptions
from icl.tasks.task import StoredTask, Task

#: The version of the bank format that is written. Older ones can be read too.
FORMAT = 3
_SPACE = re.compile(r"\s*")


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PoolRecord(_Stored):
    """The pool's source and size. `name` is for people, and `digest` is in the names of the pool's files."""

    name: str
    digest: str = Field(pattern=r"^[0-9a-f]{12}$")
    rows: int
    id_column: str | None
    label_column: str | None
    #: The columns that are kept for people.
    keep: list[str] = []


class Defaults(_Stored):
    """The method and model of a call that names none. A bank is data, so it cannot name any other."""

    method: Literal["auto", "adaptive"] = "auto"
    model: Literal["knn", "hybrid"] = "knn"


class Manifest(_Stored):
    """The content of bank.json.

    Format 1 has no `pipeline`, so all of those options are off. Formats 1 and 2 have no `defaults`.
    """

    format: int
    task: StoredTask
    embedder: EmbedderRecord
    pool: PoolRecord
    pipeline: InferenceOptions = ALL_OFF
    defaults: Defaults = Defaults()


class Item(_Stored):
    """A stored example."""

    id: str
    fields: dict[str, str]
    kept: dict[str, str] = {}

    def example(self, task: Task, place: object) -> Example:
        if self.fields.keys() != set(task.inputs):
            raise IclError(
                f"{place}: it has the inputs {list(self.fields)}, but the task in bank.json has "
                f"{list(task.inputs)}. A bank's inputs cannot change."
            )
        return Example(self.id, {name: self.fields[name] for name in task.inputs}, kept=self.kept)


class AnswerLine(Item):
    """A line of labels.jsonl: a label, a skip, or with neither, an answer that is taken back."""

    label: str | list[str] | dict[str, Any] | None
    skipped: bool = False
    holdout: bool = False
    holdout_pool: str | None = None
    annotator: str | None = None
    ruling: bool = False
    #: For a skip that withdraws no label.
    keeps_labels: bool = False
    suggestion: str | list[str] | dict[str, Any] | None = None
    time: str = ""

    @classmethod
    def of(cls, answer: Answer, *, holdout: bool = False, holdout_pool: str | None = None) -> Self:
        return cls(
            **item_keys(answer.example),
            label=answer.label if isinstance(answer, Label) else None,
            skipped=isinstance(answer, Skip),
            holdout=holdout,
            holdout_pool=holdout_pool,
            annotator=answer.annotator,
            ruling=isinstance(answer, Label) and answer.is_ruling,
            keeps_labels=isinstance(answer, Skip) and not answer.withdraws,
            suggestion=answer.suggestion if isinstance(answer, Label) else None,
        )

    @property
    def needs_newest_format(self) -> bool:
        return bool(self.kept or self.annotator or self.ruling or self.keeps_labels)

    def events(self, task: Task, place: str) -> list[Event]:
        example, name = self.example(task, place), self.annotator
        answer: Answer = Skip(example, name, not self.keeps_labels) if self.skipped else Reopen(example, name)
        if self.label is not None:
            answer = Label(example, self.label, name, self.ruling, self.suggestion)
        return [HoldOut(example, self.holdout_pool), answer] if self.holdout else [answer]


class ClassLine(_Stored):
    """A line of labels.jsonl that changes the classes. In bank.json, two copies' changes could not merge."""

    add_classes: tuple[str, ...] | None = None
    rename_class: tuple[str, str] | None = None
    describe_class: tuple[str, str] | None = None
    time: str = ""

    @classmethod
    def of(cls, change: ClassChange) -> Self:
        if isinstance(change, AddClasses):
            return cls(add_classes=change.names)
        if isinstance(change, RenameClass):
            return cls(rename_class=(change.name, change.new_name))
        return cls(describe_class=(change.name, change.description))

    @property
    def needs_newest_format(self) -> bool:
        return True

    def events(self, task: Task, place: str) -> list[Event]:
        if self.rename_class:
            return [RenameClass(*self.rename_class)]
        return [
            DescribeClass(*self.describe_class) if self.describe_class else AddClasses(self.add_classes or ())
        ]


LogLine = AnswerLine | ClassLine


def item_keys(example: Example) -> dict[str, Any]:
    """The example as an `Item` stores it."""
    keys = {"id": example.id, "fields": dict(example.fields)}
    return keys | {"kept": dict(example.kept)} if example.kept else keys


class RoundRecord(_Stored):
    """The content of rounds/NNN.json: one batch of examples that was offered for labelling.

    `remaining` counts the picks that the method makes only once these are labelled. `assigned` has the ids
    for each annotator. `time` tells apart the rounds of two copies of a bank, which may have the same picks.
    """

    method: str
    settings: dict[str, object] = {}
    model: str | None = None
    seed: int
    pool: str
    holdout: bool = False
    remaining: int = 0
    items: list[Item]
    assigned: dict[str, list[str]] = {}
    time: str = ""


def _read_documents(path: Path) -> list[Any]:
    with reading(path):
        text = stored_bytes(path).decode("utf-8-sig").strip()
    documents: list[Any] = []
    end = 0
    while end < len(text) or not documents:
        try:
            document, end = json.JSONDecoder().raw_decode(text, end)
        except (ValueError, RecursionError) as error:
            raise IclError(f"{path} is damaged: {error}.{merge_advice(text)}") from None
        documents.append(document)
        space = _SPACE.match(text, end)
        end = space.end() if space else end
    return documents


def merge_advice(text: str) -> str:
    """What to do, if git has left a conflict in the text."""
    if not re.search(r"^<{7} ", text, re.MULTILINE):
        return ""
    return " It has git's conflict marks. Abort that merge, and use `icl merge BANK OTHER_COPY`."


def read_rounds(path: Path) -> list[RoundRecord]:
    """A file has several rounds if git has merged two copies that each made one with its number."""
    with validating(path):
        return list(map(RoundRecord.model_validate, _read_documents(path)))


def write_round(path: Path, record: RoundRecord) -> None:
    """On a single line, so that git can keep the rounds of both copies."""
    content = record.model_dump(mode="json", exclude_defaults=True, fallback=repr)
    usual: dict[str, Any] = {"settings": {}, "model": None, "holdout": False, "remaining": 0}
    write_atomic(path, json.dumps(usual | content, ensure_ascii=False) + "\n")


def read_manifest(bank: Path) -> Manifest:
    path = bank / "bank.json"
    content, *others = _read_documents(path)
    if others:
        raise IclError(f"{path} is damaged: it holds more than one JSON value.")
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise IclError(
            f"{bank} has bank format {version}, and this icl-kit reads up to {FORMAT}. Upgrade icl-kit."
        )
    with validating(path):
        return Manifest.model_validate(content)


def write_manifest(bank: Path, manifest: Manifest) -> None:
    content = manifest.model_dump(mode="json")
    # A bank of an older format stays as it is.
    for key in {"pipeline", "defaults"} - manifest.model_fields_set:
        del content[key]
    for part, key in ("embedder", "prompt"), ("embedder", "settings"), ("pool", "keep"):
        if not content[part][key]:
            del content[part][key]
    write_json(bank / "bank.json", content)
