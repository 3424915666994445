"""`rerank`: the nearest demonstrations, in the order of a cross-encoder."""

import struct
import threading
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import PositiveInt, validate_call

from icl.core.cache import Cache
from icl.core.checkpoints import checkpoint_revision, hub_revision
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest
from icl.core.installation import require_library
from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.retrieval.retriever import Candidates
from icl.retrieval.retrievers.plain import Reordering

DEFAULT_CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_LOCK = threading.Lock()


class RerankRetriever(Reordering):
    """`model` is a sentence-transformers cross-encoder's id or folder. Its scores are cached."""

    @validate_call
    def __init__(self, *, model: str = DEFAULT_CROSS_ENCODER, nearest: PositiveInt = 30) -> None:
        self.model, self.nearest = model, nearest
        self.model_identity = checkpoint_revision(model)

    def _reorder(
        self, candidates: Candidates, query: Example, vector: Vectors, positions: list[int]
    ) -> list[int]:
        texts = [candidates.demonstrations[position].example.text for position in positions]
        keys = [digest(self.model_identity, query.text, text) for text in texts]
        cache = Cache("reranking")
        stored = cache.get(keys)
        if missing := {
            key: (query.text, text) for key, text in zip(keys, texts, strict=True) if key not in stored
        }:
            with _LOCK:
                scores = _load(self.model, self.model_identity).predict(
                    list(missing.values()), show_progress_bar=False
                )
            if np.shape(scores) != (len(missing),):
                raise IclError(
                    f"{self.model} does not give one score for a pair of texts, so it cannot rerank."
                )
            new = {key: struct.pack("<f", score) for key, score in zip(missing, scores, strict=True)}
            cache.put(new)
            stored |= new
        by_position = {
            position: struct.unpack("<f", stored[key]) for position, key in zip(positions, keys, strict=True)
        }
        return sorted(positions, key=by_position.__getitem__, reverse=True)


@lru_cache(maxsize=1)
def _load(name: str, revision: str) -> Any:
    require_library("sentence_transformers")
    from sentence_transformers import CrossEncoder

    try:
        return CrossEncoder(name, revision=hub_revision(name, revision))
    except (OSError, ValueError) as error:
        raise IclError(f"The cross-encoder {name} cannot be loaded: {first_line(error)}") from None
