"""What a bank or a saved model records about its embedder, and how it recognises that embedder again."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from icl.core.errors import IclError
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import EncoderSource, are_same_vectors
from icl.embedding.encoders import names_class, part_names
from icl.embedding.geometry import Vectors

#: Starts the recorded name of an embedder that was a Python object.
OBJECT_PREFIX = "object:"

#: What holds a record.
Owner = Literal["bank", "model", "run"]
_OPENING_CALLS = {"bank": "icl.Bank.open", "model": "icl.Predictor.load", "run": "icl.Bank.create"}


class EmbedderRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    revision: str
    #: What the embedder wants before each text.
    prompt: str = ""
    settings: dict[str, JsonValue] = {}

    @property
    def reads_layers(self) -> bool:
        parts = self.settings.get("parts")
        first = parts[0] if isinstance(parts, list) and parts else self.settings
        return isinstance(first, dict) and "layers" in first

    @property
    def paths(self) -> list[Path]:
        """Where each of its models would be, if it were a folder."""
        return [Path(name.removeprefix("onnx:")) for name in part_names(self.name)]


def record_of(embedder: Embedder) -> EmbedderRecord:
    """A Python object has no revision."""
    source = embedder.source
    name, revision = (
        (embedder.name, source.revision) if source.identity else (OBJECT_PREFIX + embedder.name, "")
    )
    return EmbedderRecord(
        name=name, revision=revision, prompt=embedder.prompt, settings=dict(source.settings)
    )


def require_no_code(record: EmbedderRecord, owner: Owner) -> None:
    """Raises if the record names an embedder that only the caller may give."""
    if record.name.startswith(OBJECT_PREFIX):
        raise IclError(
            f"This {owner}'s embedder is a Python object, "
            f"of the class {record.name.removeprefix(OBJECT_PREFIX)}, "
            f"which a {owner} cannot store. Pass it again: {_OPENING_CALLS[owner]}(path, embedder=...). "
            "On the command line, name a class or model that gives the same vectors, with --embedder."
        )
    if names_class(record.name) or any(not one.is_absolute() and one.is_dir() for one in record.paths):
        raise IclError(
            f"The {owner} names the embedder {record.name!r}, but a {owner} is data and cannot run code. "
            "If you trust that embedder, name it yourself with --embedder (in Python, embedder=)."
        )


def require_same_vectors(
    embedder: Embedder, record: EmbedderRecord, owner: Owner, checks: Sequence[Mapping[str, Vectors]]
) -> None:
    """Raises unless there are `checks`, and the embedder returns each one's vectors for its texts.

    It gets a check's texts only if it has passed those before.
    """
    if not (
        checks and all(all(map(are_same_vectors, embedder.embed(list(one)), one.values())) for one in checks)
    ):
        name = record.name.removeprefix(OBJECT_PREFIX)
        raise IclError(f"{embedder.name} does not give the vectors of this {owner}'s embedder, {name}.")


def require_same_window(source: EncoderSource, window: int | None, owner: Owner) -> None:
    """The texts of the checks are short, and would not show that a longer one is cut elsewhere."""
    if window and source.window not in (None, window):
        raise IclError(f"{source.name} reads {source.window} tokens, and this {owner}'s reads {window}.")
