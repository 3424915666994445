"""Texts to vectors, each text embedded once."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from icl.core import progress
from icl.core.arrays import allocate, blocks
from icl.core.cache import Cache
from icl.core.checkpoints import checkpoint_revision, hub_revision, require_unchanged
from icl.core.errors import IclError, first_line, require_extra
from icl.core.hashing import digest
from icl.core.names import construct, find_class
from icl.core.user_code import class_identity
from icl.retrieval.geometry import Vectors

DEFAULT_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
TEXTS_PER_SHARD = 256
TEXTS_PER_RAY_SHARD = 2048
TEXTS_PER_LOOKUP = 8192
#: So few are done sooner here than a cluster's workers load the model.
MOST_LOCAL_TEXTS = 4096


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
        self._ray: str | None = None
        # A list, so that copies share what any of them loads.
        self._loaded: list[Encoder] = []
        name = self.name = name.removeprefix("hf:")
        self._class: type[Encoder] | None = find_class(name, {}, "embedder") if names_class(name) else None
        self.identity = class_identity(self._class) if self._class else checkpoint_revision(name, revision)

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Each shard is cached as it is done, so a run that is stopped goes on from there."""
        first: dict[str, int] = {}
        sources = np.array([first.setdefault(text, row) for row, text in enumerate(texts)], dtype=np.intp)
        found: Vectors | None = None
        for text, vector in self._vectors(list(first)):
            found = allocate(len(texts), len(vector), np.float32) if found is None else found
            if len(vector) != found.shape[1]:
                raise IclError(f"The embedder {self.name} gave vectors of different lengths.")
            found[first[text]] = vector
        if found is None:
            return np.empty(0, np.float32)
        copies = np.flatnonzero(sources != np.arange(len(texts)))
        for part in blocks(len(copies), found.shape[1]):
            found[copies[part]] = found[sources[copies[part]]]
        return found

    def on(self, ray: str | None) -> Self:
        """A copy that shares large amounts of work over the Ray cluster at this address."""
        if ray is not None:
            require_extra("ray", "Embedding on Ray")
        other = copy.copy(self)
        other._ray = ray
        return other

    def key(self, text: str) -> str:
        return digest(self.identity, text)

    def carrying(self, vectors: Mapping[str, Vectors]) -> Self:
        """A copy that knows these texts' vectors, and neither reads nor fills the cache."""
        other = copy.copy(self)
        other._cache, other._carried, other._ray = None, vectors, None
        return other

    def portable(self, texts: Sequence[str]) -> Self:
        """A copy for these texts alone, to send to a machine without the model."""
        other = self.carrying(dict(zip(texts, self.embed(texts), strict=True)))
        other._class, other._loaded = None, []
        return other

    def _vectors(self, texts: list[str]) -> Iterator[tuple[str, Vectors]]:
        yield from ((text, self._carried[text]) for text in texts if text in self._carried)
        missing = []
        for part in _shards([text for text in texts if text not in self._carried], TEXTS_PER_LOOKUP):
            keys = {text: self.key(text) for text in part}
            stored = self._cache.get(keys.values()) if self._cache else {}
            yield from (
                (text, np.frombuffer(stored[key], "<f4")) for text, key in keys.items() if key in stored
            )
            missing += [(len(text), key, text) for text, key in keys.items() if key not in stored]
        # By length, so that batches need little padding.
        ordered = [text for *_, text in sorted(missing)]
        with progress.bar("Embedding", len(ordered)) as advance:
            for shard, vectors in self._encode_shards(ordered):
                pairs = list(zip(shard, vectors, strict=True))
                if self._cache:
                    self._cache.put({self.key(text): vector.tobytes() for text, vector in pairs})
                yield from pairs
                advance(len(shard))

    def _encode_shards(self, texts: list[str]) -> Iterator[tuple[list[str], Vectors]]:
        if self._ray is None or len(texts) <= MOST_LOCAL_TEXTS:
            return ((shard, self._encode(shard)) for shard in _shards(texts, TEXTS_PER_SHARD))

        from icl.retrieval.remote import encode_on_ray

        unloaded = self.carrying({})
        unloaded._loaded = []
        return encode_on_ray(self._ray, unloaded._encode, self._class, _shards(texts, TEXTS_PER_RAY_SHARD))

    def _encode(self, texts: list[str]) -> Vectors:
        vectors = np.asarray(self._encoder.encode(texts), dtype="<f4")
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise IclError(f"The embedder {self.name} did not give one finite vector per text.")
        return vectors

    @property
    def _encoder(self) -> Encoder:
        if not self._loaded:
            self._loaded.append(self._load())
        return self._loaded[0]

    def _load(self) -> Encoder:
        if self._class is not None:
            return construct(f"Embedder {self.name}", self._class)

        from sentence_transformers import SentenceTransformer

        require_unchanged(self.name, self.identity)
        try:
            encoder: Encoder = SentenceTransformer(self.name, revision=hub_revision(self.name, self.identity))
            encoder.encode(["a", "a b"])
        except Exception as error:  # Each format of weights has errors of its own.
            raise IclError(f"The embedder {self.name} cannot be used: {first_line(error)}") from None
        return encoder


def _shards(texts: list[str], size: int) -> list[list[str]]:
    return [texts[start : start + size] for start in range(0, len(texts), size)]
