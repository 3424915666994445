"""Texts to vectors, each text embedded once."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from icl.core import progress
from icl.core.cache import Cache
from icl.core.checkpoints import checkpoint_revision
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest
from icl.core.names import class_identity, construct, find_class

Vectors = NDArray[np.float32]

DEFAULT_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
TEXTS_PER_SAVE = 256


class Encoder(Protocol):
    def encode(self, texts: list[str], /) -> Any:
        """One vector per text."""


def names_class(name: str) -> bool:
    return ":" in name.removeprefix("hf:") and not Path(name).is_dir()


class Embedder:
    """`name` is a sentence-transformers model (hub id or folder), or an Encoder as `my_module:MyClass`."""

    def __init__(self, name: str = DEFAULT_EMBEDDER, revision: str | None = None) -> None:
        self._cache: Cache | None = Cache("embeddings")
        self._carried: Mapping[str, Vectors] = {}
        # A list, so that copies share what any of them loads.
        self._loaded: list[Encoder] = []
        name = self.name = name.removeprefix("hf:")
        self._class: type[Encoder] | None = find_class(name, {}, "embedder") if names_class(name) else None
        self.identity = class_identity(self._class) if self._class else checkpoint_revision(name, revision)

    def embed(self, texts: Sequence[str]) -> Vectors:
        found = {text: self._carried[text] for text in texts if text in self._carried}
        keys = {text: self.key(text) for text in texts if text not in found}
        if self._cache and keys:
            stored = self._cache.get(keys.values())
            found |= {text: np.frombuffer(stored[key], "<f4") for text, key in keys.items() if key in stored}
        # By length, so that batches need little padding.
        missing = sorted(keys.keys() - found.keys(), key=lambda text: (len(text), keys[text]))
        with progress.bar("Embedding", len(missing)) as advance:
            for start in range(0, len(missing), TEXTS_PER_SAVE):
                batch = missing[start : start + TEXTS_PER_SAVE]
                vectors = np.asarray(self._encoder.encode(batch), dtype="<f4")
                if vectors.ndim != 2 or len(vectors) != len(batch) or not np.isfinite(vectors).all():
                    raise IclError(f"The embedder {self.name} did not give one finite vector per text.")
                found.update(zip(batch, vectors, strict=True))
                if self._cache:
                    self._cache.put({keys[text]: found[text].tobytes() for text in batch})
                advance(len(batch))
        return np.array([found[text] for text in texts], dtype=np.float32)

    def key(self, text: str) -> str:
        return digest(self.identity, text)

    def carrying(self, vectors: Mapping[str, Vectors]) -> Self:
        """A copy that knows these texts' vectors, and neither reads nor fills the cache."""
        other = copy.copy(self)
        other._cache, other._carried = None, vectors
        return other

    def portable(self, texts: Sequence[str]) -> Self:
        """A copy for these texts alone, to send to a machine without the model."""
        other = self.carrying(dict(zip(texts, self.embed(texts), strict=True)))
        other._class, other._loaded = None, []
        return other

    @property
    def _encoder(self) -> Encoder:
        if not self._loaded:
            self._loaded.append(self._load())
        return self._loaded[0]

    def _load(self) -> Encoder:
        if self._class is not None:
            return construct(f"Embedder {self.name}", self._class)

        from sentence_transformers import SentenceTransformer

        try:
            revision = None if Path(self.name).is_dir() else self.identity
            encoder: Encoder = SentenceTransformer(self.name, revision=revision)
            encoder.encode(["a", "a b"])
        except Exception as error:  # Each format of weights has errors of its own.
            raise IclError(f"The embedder {self.name} cannot be used: {first_line(error)}") from None
        return encoder
