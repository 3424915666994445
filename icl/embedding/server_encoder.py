"""`openai:` asks a server with OpenAI's embeddings API for the vectors."""

import os
from contextlib import nullcontext
from contextvars import Context
from functools import partial
from typing import Any

import numpy as np

from icl.core.cache import Cache
from icl.core.errors import IclError, validating
from icl.core.hashing import digest
from icl.core.spending import CostTracker, Price, active_trackers, billed_to, has_cost_limit, is_dry_run
from icl.embedding.encoder_source import PROBE, Encoder, EncoderSource, are_same_vectors
from icl.embedding.geometry import Vectors
from icl.engines.api.concurrent import as_they_finish
from icl.engines.api.errors import RejectedError
from icl.engines.api.transport import RateLimiter, Request, Transport

#: Text Embeddings Inference takes no more by default.
TEXTS_PER_REQUEST = 32
CONCURRENCY, RETRIES, TIMEOUT_SECONDS = 8, 12, 120


class EmbeddingServer(EncoderSource):
    """Its address and key come from the environment, so that no bank or study can send texts elsewhere."""

    is_pinned = False

    def __init__(self, model: str) -> None:
        self.name = f"openai:{model}"
        self._model = model
        self.identity = digest("openai", _transport().url, model)
        self.cost_tracker = CostTracker()

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """A tracker's lock cannot be sent to a worker."""
        return EmbeddingServer, (self._model,)

    def load(self) -> Encoder:
        assert self.cost_tracker
        encoder = _ServerEncoder(self._model, self.cost_tracker)
        (vector,), cache, key = encoder.encode([PROBE]), Cache("embeddings"), digest(self.identity, PROBE)
        cached = cache.get([key]).get(key)
        if cached is None:
            cache.put({key: vector.astype("<f4").tobytes()})
        elif not are_same_vectors(vector, np.frombuffer(cached, "<f4")):
            raise IclError(
                f"The server now gives other vectors for {self._model} than those in the cache, so it has "
                f"another model. Serve that under a new name, or delete {cache.path}."
            )
        return encoder


def _transport() -> Transport:
    with validating("ICL_EMBEDDING_PRICE, in dollars for a million tokens"):
        given = os.getenv("ICL_EMBEDDING_PRICE")
        price = Price.model_validate({"input": given, "output": 0}) if given else None
    key_variable = "ICL_EMBEDDING_KEY" if os.getenv("ICL_EMBEDDING_KEY") else "OPENAI_API_KEY"
    url, unlimited = os.getenv("ICL_EMBEDDING_URL"), RateLimiter(None, None)
    return Transport(url, key_variable, TIMEOUT_SECONDS, RETRIES, unlimited, price, CONCURRENCY)


class _ServerEncoder:
    def __init__(self, model: str, cost_tracker: CostTracker) -> None:
        self._model, self._cost_tracker = model, cost_tracker
        self._transport = _transport()

    def encode(self, texts: list[str], /) -> Vectors:
        if is_dry_run():
            # It needs the vectors to know what the prompts are.
            return Context().run(self.encode, texts)
        if has_cost_limit() and not os.getenv("ICL_EMBEDDING_PRICE"):
            raise IclError("A cost limit needs ICL_EMBEDDING_PRICE, in dollars for a million tokens.")
        is_on_record = any(tracker.is_saved for tracker in active_trackers())
        with nullcontext() if is_on_record else billed_to(self._cost_tracker):
            return self._ask_all(texts)

    def _ask_all(self, texts: list[str]) -> Vectors:
        parts = [
            texts[start : start + TEXTS_PER_REQUEST] for start in range(0, len(texts), TEXTS_PER_REQUEST)
        ]
        vectors: dict[int, Vectors] = {}
        for finished in as_they_finish(self._ask, parts, CONCURRENCY):
            vectors |= finished
        if len({part.shape[1] for part in vectors.values()}) > 1:
            raise IclError(f"The embedder openai:{self._model} gave vectors of different lengths.")
        return np.concatenate([vectors[position] for position in range(len(parts))])

    def _ask(self, texts: list[str]) -> Vectors:
        # Servers reject an empty text.
        body = {"model": self._model, "input": [text or " " for text in texts], "encoding_format": "float"}
        request = Request("/embeddings", body, " ".join(texts), max_output=0)
        try:
            return self._transport.complete(request, partial(_read_vectors, count=len(texts)))
        except RejectedError as error:
            if texts == [PROBE]:
                raise
            if len(texts) == 1:
                raise IclError(
                    f"The server rejects the text {texts[0]!r:.60}, of {len(texts[0]):,} characters. {error}"
                ) from None
        # The batch may be too long as a whole, or else this finds the text.
        return np.concatenate(
            [self._ask(half) for half in (texts[: len(texts) // 2], texts[len(texts) // 2 :])]
        )


def _read_vectors(reply: Any, count: int) -> Vectors:
    """Raises ValueError for a reply that is worth asking for again."""
    # Some servers leave out an index of 0, or every index.
    items = sorted(reply["data"], key=lambda item: item.get("index") or 0)
    vectors = np.array([item["embedding"] for item in items], np.float32)
    if vectors.ndim != 2 or len(vectors) != count or not np.isfinite(vectors).all():
        raise ValueError(f"the reply has not one finite vector for each of the {count} texts")
    return vectors
