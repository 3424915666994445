"""The schemas of a bank's JSON files, and reading and writing them.

An example's `fields` are its input texts, by column name. A `place` is a file or a line, for messages.
"""

import json
import re
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from icl.core.errors import IclError, validating
from icl.core.files import reading, stored_bytes, write_atomic, write_json
from icl.core.records import Example
from icl.embedding.record import EmbedderRecord
from icl.learners.inference_options import ALL_OFF, InferenceOptions
from icl.retrieval.registry import DEFAULT_RETRIEVER
from icl.tasks.task import StoredTask, Task

#: The version of the bank format that is written. `migrations` reads the older ones.
FORMAT = 4
#: After so long on one person's page, a text may be given to someone else.
RESERVED_SECONDS = 30 * 60
_SPACE = re.compile(r"\s*")

StoredLabel = str | list[str] | dict[str, Any]


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PoolRecord(Stored):
    """The pool's source and size. `name` is for people, and `digest` is in the names of the pool's files."""

    name: str
    digest: str = Field(pattern=r"^[0-9a-f]{12}$")
    rows: int
    id_column: str | None
    label_column: str | None
    #: The one that the user named for a model's confidence.
    confidence_column: str | None = None
    #: The columns that are kept for people.
    keep: list[str] = []


class StoredPart(Stored):
    """A method or a model, with its settings. `icl.bank.defaults` decides what of it may be used."""

    name: str
    settings: dict[str, Any] = {}
    #: The settings that the user must give again.
    unsaved: list[str] = []


class StoredMethod(StoredPart):
    #: The model that it asks.
    model: StoredPart | None = None


class Manifest(Stored):
    """The content of bank.json."""

    format: int
    #: Tells the bank from a later one in the same folder. Its copies share it.
    id: str = ""
    task: StoredTask
    embedder: EmbedderRecord
    pool: PoolRecord
    #: The model whose labels the pool's column holds, and that of any later pool.
    pool_labels_by: str | None = None
    pipeline: InferenceOptions = ALL_OFF
    #: The retriever of prompts that name none.
    retrieval: str | dict[str, Any] = DEFAULT_RETRIEVER
    #: Those of calls that name none. Only a bank that was started from a run has its own.
    method: StoredMethod | None = None
    model: StoredPart | None = None


class Item(Stored):
    """A stored example."""

    id: str
    fields: dict[str, str]
    kept: dict[str, str] = Field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        return Example(self.id, self.fields).key

    def example(self, task: Task, place: object) -> Example:
        if self.fields.keys() != set(task.inputs):
            raise IclError(
                f"{place}: it has the inputs {list(self.fields)}, but the task in bank.json has "
                f"{list(task.inputs)}. A bank's inputs cannot change."
            )
        return Example(self.id, {name: self.fields[name] for name in task.inputs}, kept=self.kept)


def item_keys(example: Example) -> dict[str, Any]:
    """The example as an `Item` stores it."""
    keys = {"id": example.id, "fields": dict(example.fields)}
    return keys | {"kept": dict(example.kept)} if example.kept else keys


class RoundRecord(Stored):
    """The content of rounds/NNN.json: one batch of examples that was offered for labelling.

    `remaining` counts the picks that the method makes only once these are labelled. `assigned` has the ids
    for each annotator. `time` tells apart the rounds of two copies of a bank, which may have the same picks.
    `reused_names` are the normalised names that had passed to another class, each with that class's id.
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
    #: Of a hold-out: the picked texts that join it, by `Example.key`, and how many items picks had left over.
    #: None in a round from before there was a reserve.
    joining: list[str] = []
    leftovers: int | None = None
    reused_names: dict[str, str] = {}
    time: str = ""


class Shown(Item):
    """An entry of shown.json: the text on an annotator's page, kept so that a restart changes nothing."""

    since: float
    holdout: bool
    #: The digest of the pool that it was picked from.
    pool: str
    #: Whether someone else had labelled it already.
    is_second_opinion: bool = False
    suggestion: StoredLabel | None = None

    @property
    def is_reserved(self) -> bool:
        return time.time() - self.since < RESERVED_SECONDS


SHOWN_FILE = TypeAdapter(dict[str, Shown])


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
    content = record.model_dump(mode="json", fallback=repr)
    write_atomic(path, json.dumps(content, ensure_ascii=False) + "\n")


def read_document(path: Path) -> Any:
    content, *others = _read_documents(path)
    if others:
        raise IclError(f"{path} is damaged: it holds more than one JSON value.")
    return content


def write_manifest(path: Path, manifest: Manifest) -> None:
    write_json(path, manifest.model_dump(mode="json"))
