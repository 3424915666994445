"""Finds the embedder that a spec names."""

import inspect
import os
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from icl.core.checkpoints import checkpoint_revision, load_pinned, require_unchanged
from icl.core.errors import IclError, first_line, validating
from icl.core.files import folder_or_name, user_path
from icl.core.identity import class_identity
from icl.core.installation import require_library
from icl.core.registry import construct, find_class
from icl.core.tokenization import FastTokenizer
from icl.embedding.encoder_source import Encoder, EncoderSource, Reading
from icl.embedding.geometry import Vectors
from icl.embedding.given_vectors import GivenVectors, VectorFile
from icl.embedding.joined import SEPARATOR, JoinedModels
from icl.embedding.middle_layers import appending_layers, usual_layers
from icl.embedding.model_files import ModelFiles
from icl.embedding.onnx_encoder import OnnxModel

#: The first is better at tone and form, and the second at fine topics.
DEFAULT_EMBEDDER = "intfloat/e5-small-v2 + sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LIGHT_EMBEDDER = "onnx:Xenova/all-MiniLM-L6-v2"


#: A hub id or folder of sentence-transformers, `onnx:ID`, several of those joined by ` + `, `openai:NAME`,
#: `vectors:FILE`, `my_module:MyClass`, a mapping from texts to their vectors, or any object with `encode`.
EncoderSpec = str | Path | Mapping[str, Any] | Encoder
SCHEMES = "onnx:", "openai:", "vectors:"
_PARTS = TypeAdapter(list[dict[str, Any]])


class _TorchModel(EncoderSource):
    """A `SentenceTransformer`."""

    is_sentence_transformer = True

    def _read_as(self, recorded: Mapping[str, Any] | None, config: Mapping[str, Any]) -> None:
        with validating(f"The embedder {self.name}"):
            usual = {"whole_text": True} | usual_layers(config)
            self.reading = Reading.model_validate(usual if recorded is None else recorded)

    def _encode_windows(self, encoder: Any, texts: list[str], prompt: str, **options: Any) -> Vectors:
        if not self.reading.layers:
            return super()._encode_windows(encoder, texts, prompt)
        with appending_layers(encoder, self.reading.layers):
            return super()._encode_windows(encoder, texts, prompt, truncate_dim=sys.maxsize)


class _Checkpoint(_TorchModel):
    def __init__(self, name: str, revision: str | None, recorded: Mapping[str, Any] | None) -> None:
        self.name = name
        self.identity = self._revision = checkpoint_revision(name, revision)
        self._files = ModelFiles(name, self._revision)
        self._recorded = recorded
        self._read_as(recorded, self._files.transformer_config() if recorded is None else {})

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        # A bank that has recorded nothing pooled its prompt, whatever the model says.
        pooled = (
            self._files.pools_prompt() if self._recorded is None else self._recorded.get("pools_prompt", True)
        )
        return {**super().settings, **({} if pooled else {"pools_prompt": False})}

    @cached_property
    def checkpoint(self) -> tuple[str, str] | None:
        return (self.name, self._revision) if self._files.transformer_config() else None

    def default_prompt(self) -> str:
        return self._files.default_prompt()

    def usual_prompt(self) -> str:
        return self._files.prompt()

    @cached_property
    def window(self) -> int | None:
        return None if "StaticEmbedding" in self._files.modules() else self._files.window()

    @cached_property
    def tokenizer(self) -> FastTokenizer | None:
        return self._files.tokenizer()

    def load(self) -> Encoder:
        require_library(
            "sentence_transformers",
            f"Or start a bank with `--embedder {LIGHT_EMBEDDER}`. "
            "Any bank's saved model runs here too: export it in a full install.",
        )
        from sentence_transformers import SentenceTransformer

        from icl.engines.devices import is_faster_with_onednn, use_onednn

        require_unchanged(self.name, self._revision)
        try:
            encoder: Encoder = load_pinned(SentenceTransformer, self.name, self._revision)
            if is_faster_with_onednn(encoder):
                use_onednn(encoder)
            # Some models load, and fail only when they must pad a batch.
            encoder.encode(["a", "a b"])
        except Exception as error:  # Each format of weights has errors of its own.
            raise IclError(f"The embedder {self.name} cannot be used: {first_line(error)}") from None
        return encoder


class _UserClass(EncoderSource):
    def __init__(self, name: str) -> None:
        self.name = name
        self.user_class = self._class = find_class(name, {}, "embedder")
        self.identity = class_identity(self._class)

    def load(self) -> Encoder:
        encoder: Encoder = construct(f"Embedder {self.name}", self._class)
        return encoder


class _UserObject(EncoderSource):
    def __init__(self, encoder: Encoder) -> None:
        self.name = type(encoder).__name__
        self.user_class = type(encoder)
        self._encoder: Any = encoder

    def load(self) -> Encoder:
        return cast(Encoder, self._encoder)

    @cached_property
    def window(self) -> int | None:
        window = getattr(self._encoder, "max_seq_length", None)
        return window if isinstance(window, int) else None

    @cached_property
    def tokenizer(self) -> FastTokenizer | None:
        inner = getattr(getattr(self._encoder, "tokenizer", None), "backend_tokenizer", None)
        return FastTokenizer(inner.to_str()) if inner else None


class _UserModel(_UserObject, _TorchModel):
    def __init__(self, model: Any, recorded: Mapping[str, Any] | None) -> None:
        super().__init__(model)
        config = getattr(getattr(model[0], "auto_model", None), "config", None)
        # Flash attention runs all texts as one row, which the mask does not describe.
        has_rows = config is not None and "flash" not in str(config._attn_implementation)
        self._read_as(recorded, config.to_dict() if config and has_rows else {})

    @property
    def pools_prompt(self) -> bool:
        return all(getattr(layer, "include_prompt", True) for layer in self._encoder)

    def default_prompt(self) -> str:
        return self._encoder.prompts.get(self._encoder.default_prompt_name) or ""


def find_encoder(
    spec: EncoderSpec,
    revision: str | None = None,
    folder: Path = Path(),
    settings: Mapping[str, Any] | None = None,
) -> EncoderSource:
    """Returns the source of the encoder that `spec` names. A relative path is taken from `folder`.

    `revision` and `settings` are those that a bank has recorded.
    """
    if isinstance(spec, str) and len(names := part_names(spec, folder)) > 1:
        return _join(names, revision, folder, settings)
    if isinstance(spec, str) and spec.startswith(SCHEMES):
        scheme, _, name = spec.partition(":")
        if not name.strip():
            raise IclError(f"The embedder {spec} needs a name after the colon, as in {LIGHT_EMBEDDER}.")
        if scheme == "onnx":
            return OnnxModel(folder_or_name(name, folder), revision, settings)
        if scheme == "vectors":
            return VectorFile((folder / user_path(name)).absolute())
        from icl.embedding.server_encoder import EmbeddingServer

        return EmbeddingServer(name)
    if isinstance(spec, str | os.PathLike):
        name = folder_or_name(os.fspath(spec).removeprefix("hf:"), folder)
        return _UserClass(name) if names_class(name) else _Checkpoint(name, revision, settings)
    if isinstance(spec, Mapping) and not hasattr(spec, "encode"):
        return GivenVectors(spec)
    if inspect.isclass(spec):
        raise IclError(f"The embedder is the class {spec.__name__}. Pass an instance: {spec.__name__}().")
    if isinstance(spec, bytes) or not callable(getattr(spec, "encode", None)):
        raise IclError(
            f"An embedder is a model's name, or an object with a method encode(texts). Got {spec!r:.60}."
        )
    library = sys.modules.get("sentence_transformers")
    if library and isinstance(spec, library.SentenceTransformer):
        return _UserModel(spec, settings)
    return _UserObject(cast(Encoder, spec))


def part_names(spec: str, folder: Path = Path()) -> list[str]:
    """The models that a spec joins, or just the spec."""
    if SEPARATOR not in spec or spec.startswith(("openai:", "vectors:")):
        return [spec]
    is_folder = (folder / user_path(spec.removeprefix("onnx:"))).is_dir()
    return [spec] if is_folder else [name.strip() for name in spec.split(SEPARATOR)]


def _join(
    names: list[str], revision: str | None, folder: Path, settings: Mapping[str, Any] | None
) -> JoinedModels:
    if any(not name or names_class(name) or name.startswith(("openai:", "vectors:")) for name in names):
        raise IclError(
            f"Only hub ids, folders and onnx: models can be joined by +. Got {SEPARATOR.join(names)!r}."
        )
    revisions = dict(enumerate(revision.split("+") if revision else ()))
    with validating("The embedder's settings"):
        recorded = dict(enumerate(_PARTS.validate_python((settings or {}).get("parts", []))))
    parts, prompts = [], []
    for number, name in enumerate(names):
        own = None if settings is None else recorded.get(number, {})
        prompt = own.pop("prompt", None) if own else None
        part = find_encoder(name, revisions.get(number), folder, own)
        if number:
            part.reading = Reading(whole_text=part.reading.whole_text)
        parts.append(part)
        prompts.append(part.usual_prompt() if prompt is None else str(prompt) or part.missing_prompt())
    return JoinedModels(parts, prompts)


def names_class(name: str) -> bool:
    """Whether an embedder's name is `my_module:MyClass`, and not a hub id or a folder."""
    if len(part_names(name)) > 1:
        return False
    return ":" in name.removeprefix("hf:") and not name.startswith(SCHEMES) and not Path(name).is_dir()
