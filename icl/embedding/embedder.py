"""Embeds texts, each of them only once."""

import copy
import hashlib
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from icl.core import progress
from icl.core.cache import Cache
from icl.core.errors import IclError, require_extra
from icl.core.gpus import loaded_embedders
from icl.core.hashing import digest
from icl.core.numerics import allocate, blocks
from icl.core.spending import describe_spending
from icl.embedding.encoder_source import Encoder, EncoderSource
from icl.embedding.encoders import DEFAULT_EMBEDDER, EncoderSpec, find_encoder
from icl.embedding.geometry import Vectors
from icl.embedding.turns import ENCODER_TURNS

#: A shard is the texts that are embedded, and then cached, together.
TEXTS_PER_SHARD = 256
TEXTS_PER_RAY_SHARD = 2048
TEXTS_PER_LOOKUP = 8192
#: Up to this many texts are embedded here, in less time than a cluster's workers take to load the model.
MAX_LOCAL_TEXTS = 4096
#: A query may be embedded for the model, and again to see how like the pool it is.
RECENT_TEXTS = 1024
_MEMORY_LOCK = threading.Lock()


class _MemoryCache:
    """Stands in for the cache on the disk. With a `size`, it keeps only so many of the newest entries.

    What it lacks is looked up in `fallback`, which it never makes or writes to.
    """

    def __init__(self, size: int | None = None, fallback: Cache | None = None) -> None:
        self._entries: dict[str, bytes] = {}
        self._size = size
        self._fallback = fallback

    def get(self, keys: Collection[str]) -> dict[str, bytes]:
        found = {key: value for key in keys if (value := self._entries.get(key)) is not None}
        with suppress(IclError, OSError):
            if self._fallback and len(found) < len(keys) and self._fallback.path.exists():
                found |= self._fallback.get(key for key in keys if key not in found)
        return found

    def put(self, entries: Mapping[str, bytes]) -> None:
        with _MEMORY_LOCK:
            self._entries |= entries
            if self._size and len(self._entries) > 2 * self._size:
                self._entries = dict(list(self._entries.items())[-self._size :])


class _LoadedEncoder:
    encoder: Encoder | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Another process loads the encoder itself."""
        return _LoadedEncoder, ()

    def unload(self) -> None:
        with ENCODER_TURNS.turn():
            self.encoder = None


class Embedder:
    """An encoder with a cache of its vectors. The encoder is loaded when the first new text needs it."""

    def __init__(
        self,
        spec: EncoderSpec | EncoderSource = DEFAULT_EMBEDDER,
        revision: str | None = None,
        folder: Path = Path(),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.source = (
            spec if isinstance(spec, EncoderSource) else find_encoder(spec, revision, folder, settings)
        )
        self.name = self.source.name
        #: What its vectors are cached under. Without a `prompt`, that is its source's identity.
        self.identity = self.source.identity
        self.prompt = ""
        # Vectors that were cached without layers keep their keys.
        self._reading_key = list(self.source.reading.model_dump(exclude_defaults=True).values())
        self._cache: Cache | _MemoryCache | None = Cache("embeddings") if self.identity else _MemoryCache()
        self._known: Mapping[str, Vectors] = {}
        self._ray: str | None = None
        # Copies share the encoder that any of them loads.
        self._loaded = _LoadedEncoder()

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Returns each text's vector, not yet centred."""
        return self._rows(texts, without=self.source.reading.layer_columns)

    def embed_with_layers(self, texts: Sequence[str]) -> Vectors:
        """The same, and after each vector the states of any middle layers. See `Reading.split`."""
        return self._rows(texts, without=0)

    def load(self) -> Encoder:
        with ENCODER_TURNS.turn():
            if self._loaded.encoder is None:
                self._loaded.encoder = self.source.load()
                loaded_embedders.add(self._loaded)
            return self._loaded.encoder

    def key(self, text: str) -> str:
        """Returns the cache key of the text's vector."""
        return digest(self.identity, *self._reading_key, text)

    def vectors_digest(self, texts: Sequence[str]) -> str:
        """A hash of these texts' vectors, which stands in for the identity that an object lacks."""
        return hashlib.sha256(self.embed(texts).data).hexdigest()[:32]

    def identified_as(self, identity: str, texts_to_keep: Sequence[str] = ()) -> Self:
        """Returns a copy that caches on the disk under `identity`, and caches `texts_to_keep` there now.

        The caller must have checked that the identity belongs to this encoder.
        """
        other = copy.copy(self)
        other.identity = identity
        other._cache = Cache("embeddings")
        for shard in _shards(list(texts_to_keep), TEXTS_PER_LOOKUP):
            other._store(shard, self.embed_with_layers(shard))
        return other

    def with_prompt(self, prompt: str) -> Self:
        """A copy that puts this before each text. It must be made before anything is embedded."""
        other = copy.copy(self)
        if prompt:
            unpooled = [] if self.source.pools_prompt else ["unpooled"]
            other.prompt, other.identity = prompt, self.identity and digest(self.identity, prompt, *unpooled)
        return other

    def with_usual_prompt(self) -> Self:
        """A copy that puts before each text what its model wants there, such as E5's "query: "."""
        return self.with_prompt(self.source.usual_prompt())

    def for_serving(self, known: Mapping[str, Vectors], *, read_cache: bool = False) -> Self:
        """A copy that has these texts' vectors, and remembers only the latest others, in memory.

        With `read_cache` it also uses the vectors that are cached on the disk, but adds none.
        """
        other = self.without_cache(known)
        fallback = Cache("embeddings") if read_cache and self.identity else None
        other._cache = _MemoryCache(RECENT_TEXTS, fallback)
        return other

    def on_ray(self, address: str | None) -> Self:
        """A copy that shares large amounts of work over the Ray cluster at this address, if one is given."""
        if address is not None:
            require_extra("ray", "Embedding on Ray")
        other = copy.copy(self)
        other._ray = address
        return other

    def without_cache(self, known: Mapping[str, Vectors]) -> Self:
        """A copy that has these texts' vectors, and embeds any other text each time."""
        other = copy.copy(self)
        other._cache = None
        other._known = known
        other._ray = None
        return other

    def frozen(self, texts: Sequence[str]) -> Self:
        """A copy with these texts' vectors and no encoder, to send to a machine that lacks the model."""
        other = self.without_cache(dict(zip(texts, self.embed_with_layers(texts), strict=True)))
        other.source = EncoderSource()
        other.source.reading = self.source.reading
        with suppress(IclError):
            other.source.checkpoint = self.source.checkpoint
        other._loaded = _LoadedEncoder()
        return other

    def _rows(self, texts: Sequence[str], without: int) -> Vectors:
        """Leaves out the last so many columns. Shards are cached as they are done, so a stop loses little."""
        first_row: dict[str, int] = {}
        sources = np.array([first_row.setdefault(text, row) for row, text in enumerate(texts)], dtype=np.intp)
        result: Vectors | None = None
        for text, row in self._vectors(list(first_row)):
            vector = row[: len(row) - without]
            if result is None:
                result = allocate(len(texts), len(vector), np.float32)
            if len(vector) != result.shape[1]:
                raise IclError(f"The embedder {self.name} gave vectors of different lengths.")
            result[first_row[text]] = vector
        if result is None:
            return np.empty(0, np.float32)
        copies = np.flatnonzero(sources != np.arange(len(texts)))
        for part in blocks(len(copies), result.shape[1]):
            result[copies[part]] = result[sources[copies[part]]]
        return result

    def _vectors(self, texts: list[str]) -> Iterator[tuple[str, Vectors]]:
        """Each text with its vector, in any order: the known ones, the cached ones, and then new ones."""
        yield from ((text, self._known[text]) for text in texts if text in self._known)
        missing = []
        for part in _shards([text for text in texts if text not in self._known], TEXTS_PER_LOOKUP):
            keys = {text: self.key(text) for text in part}
            cached = self._cache.get(keys.values()) if self._cache else {}
            for text, key in keys.items():
                if key in cached:
                    yield text, np.frombuffer(cached[key], "<f4")
                else:
                    missing.append((len(text), key, text))
        # By length, so that batches need little padding.
        ordered = [text for *_, text in sorted(missing)]
        with progress.bar("Embedding", len(ordered)) as advance:
            for shard, vectors in self._encode_shards(ordered):
                self._store(shard, vectors)
                yield from zip(shard, vectors, strict=True)
                advance(len(shard))
        tracker = self.source.cost_tracker
        if tracker and tracker.usage.requests and len(ordered) > TEXTS_PER_SHARD:
            progress.log(f"Embedding so far: {describe_spending(tracker.summary())}")

    def _store(self, texts: list[str], vectors: Vectors) -> None:
        if self._cache:
            pairs = zip(texts, vectors, strict=True)
            self._cache.put({self.key(text): vector.tobytes() for text, vector in pairs})

    def _encode_shards(self, texts: list[str]) -> Iterator[tuple[list[str], Vectors]]:
        # A server's requests are sent from here, where their cost is counted. They need no turn.
        if self.source.cost_tracker:
            shards = _shards(texts, TEXTS_PER_SHARD)
            return ((shard, self.source.encode(self.load(), shard, self.prompt)) for shard in shards)
        if self._ray is None or len(texts) <= MAX_LOCAL_TEXTS:
            return ((shard, self._encode(shard)) for shard in ENCODER_TURNS.split(texts, TEXTS_PER_SHARD))
        from icl.core.cluster import encode_on_ray

        remote = self.without_cache({})
        shards = _shards(texts, TEXTS_PER_RAY_SHARD)
        return encode_on_ray(self._ray, remote._encode, self.source.user_class, shards)

    def _encode(self, texts: list[str]) -> Vectors:
        with ENCODER_TURNS.turn(texts):
            return self.source.encode(self.load(), texts, self.prompt)


def _shards(texts: list[str], size: int) -> list[list[str]]:
    return [texts[start : start + size] for start in range(0, len(texts), size)]
