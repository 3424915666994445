"""Texts to vectors, each text embedded once."""

import copy
from collections.abc import Sequence
from functools import cached_property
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


class Embedder:
    """`name` is a sentence-transformers model (hub id or folder), or an Encoder as `my_module:MyClass`."""

    def __init__(self, name: str = DEFAULT_EMBEDDER) -> None:
        self._cache = Cache("embeddings")
        self._carried: dict[str, Vectors] = {}
        name = self.name = name.removeprefix("hf:")
        is_class = ":" in name and not Path(name).is_dir()
        self._class: type[Encoder] | None = find_class(name, {}, "embedder") if is_class else None
        self.identity = class_identity(self._class) if self._class else checkpoint_revision(name)

    def embed(self, texts: Sequence[str]) -> Vectors:
        if self._carried:
            return np.array([self._carried[text] for text in texts], dtype=np.float32)
        keys = [digest(self.identity, text) for text in texts]
        text_of = dict(zip(keys, texts, strict=True))
        stored = self._cache.get(text_of)
        # By length, so that batches need little padding.
        missing = sorted(text_of.keys() - stored.keys(), key=lambda key: (len(text_of[key]), key))
        with progress.bar("Embedding", len(missing)) as advance:
            for start in range(0, len(missing), TEXTS_PER_SAVE):
                batch = missing[start : start + TEXTS_PER_SAVE]
                vectors = np.asarray(self._encoder.encode([text_of[key] for key in batch]), dtype="<f4")
                if vectors.ndim != 2 or len(vectors) != len(batch) or not np.isfinite(vectors).all():
                    raise IclError(f"The embedder {self.name} did not give one finite vector per text.")
                fresh = {key: vector.tobytes() for key, vector in zip(batch, vectors, strict=True)}
                self._cache.put(fresh)
                stored |= fresh
                advance(len(batch))
        return np.array([np.frombuffer(stored[key], dtype="<f4") for key in keys], dtype=np.float32)

    def knowing(self, texts: Sequence[str]) -> Self:
        """A copy that carries these texts' vectors, for a machine without the model or the cache."""
        other = copy.copy(self)
        other.__dict__.pop("_encoder", None)
        other._class = None
        other._carried = dict(zip(texts, self.embed(texts), strict=True))
        return other

    @cached_property
    def _encoder(self) -> Encoder:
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
