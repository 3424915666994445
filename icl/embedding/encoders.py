"""Finds the embedder that a spec names."""

import inspect
import os
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from icl.core.checkpoints import checkpoint_revision, hub_revision, require_unchanged
from icl.core.errors import IclError, first_line
from icl.core.files import folder_or_name, user_path
from icl.core.identity import class_identity
from icl.core.installation import require_library
from icl.core.registry import construct, find_class
from icl.core.tokenization import FastTokenizer
from icl.embedding.encoder_source import Encoder, EncoderSource
from icl.embedding.given_vectors import GivenVectors, VectorFile
from icl.embedding.model_files import ModelFiles
from icl.embedding.onnx_encoder import OnnxModel

DEFAULT_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
LIGHT_EMBEDDER = "onnx:Xenova/all-MiniLM-L6-v2"


#: A hub id or folder of sentence-transformers, `onnx:ID`, `openai:NAME`, `vectors:FILE`, `my_module:MyClass`,
#: a mapping from texts to their vectors, or any object with `encode`.
EncoderSpec = str | Path | Mapping[str, Any] | Encoder
SCHEMES = "onnx:", "openai:", "vectors:"


class _Checkpoint(EncoderSource):
    is_sentence_transformer = True

    def __init__(self, name: str, revision: str | None, recorded: Mapping[str, Any] | None) -> None:
        self.name = name
        self.identity = self._revision = checkpoint_revision(name, revision)
        self._files = ModelFiles(name, self._revision)
        self._recorded = recorded

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        # A bank that has recorded nothing pooled its prompt, whatever the model says.
        pooled = (
            self._files.pools_prompt() if self._recorded is None else self._recorded.get("pools_prompt", True)
        )
        return {} if pooled else {"pools_prompt": False}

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
            f"Or use a model in ONNX form, such as {LIGHT_EMBEDDER}: "
            "`icl init --embedder` takes it, and `icl embedder` moves a bank to its own model's.",
        )
        from sentence_transformers import SentenceTransformer

        from icl.engines.devices import is_faster_with_onednn, use_onednn

        require_unchanged(self.name, self._revision)
        try:
            encoder: Encoder = SentenceTransformer(
                self.name, revision=hub_revision(self.name, self._revision)
            )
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
        library = sys.modules.get("sentence_transformers")
        self.is_sentence_transformer = library is not None and isinstance(
            encoder, library.SentenceTransformer
        )

    @property
    def pools_prompt(self) -> bool:
        layers = self._encoder if self.is_sentence_transformer else ()
        return all(getattr(layer, "include_prompt", True) for layer in layers)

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


def find_encoder(
    spec: EncoderSpec,
    revision: str | None = None,
    folder: Path = Path(),
    settings: Mapping[str, Any] | None = None,
) -> EncoderSource:
    """Returns the source of the encoder that `spec` names. A relative path is taken from `folder`.

    `revision` and `settings` are those that a bank has recorded.
    """
    if isinstance(spec, str) and spec.startswith(SCHEMES):
        scheme, _, name = spec.partition(":")
        if not name.strip():
            raise IclError(f"The embedder {spec} needs a name after the colon, as in {LIGHT_EMBEDDER}.")
        if scheme == "onnx":
            return OnnxModel(folder_or_name(name, folder), revision, settings or {})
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
    return _UserObject(cast(Encoder, spec))


def names_class(name: str) -> bool:
    """Whether an embedder's name is `my_module:MyClass`, and not a hub id or a folder."""
    return ":" in name.removeprefix("hf:") and not name.startswith(SCHEMES) and not Path(name).is_dir()
