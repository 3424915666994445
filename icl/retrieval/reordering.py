"""Retrievers that put the nearest demonstrations into an order of their own: `mmr`, `dpp` and `rerank`."""

import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from icl.core.cache import Cache
from icl.core.checkpoints import checkpoint_revision, load_pinned
from icl.core.errors import IclError, first_line
from icl.core.hashing import digest
from icl.core.installation import require_library
from icl.core.records import Example
from icl.core.registry import with_settings
from icl.embedding.geometry import Vectors
from icl.retrieval.plain import SimilarRetriever
from icl.retrieval.retriever import Candidates

#: Keeps the kernel of `dpp` invertible where vectors repeat, or outnumber their dimensions.
JITTER = 1e-6

DEFAULT_CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_LOCK = threading.Lock()


class Reordering(SimilarRetriever):
    """Puts the `nearest` demonstrations into an order of its own. The others follow by their cosine."""

    nearest: int

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        for query, vector in zip(queries, candidates.embed(queries), strict=True):
            by_cosine = self._index.ranked(vector)
            nearest = list(islice(by_cosine, self.nearest))
            yield chain(self._reorder(candidates, query, vector, nearest), by_cosine)

    def _reorder(
        self, candidates: Candidates, query: Example, vector: Vectors, positions: list[int]
    ) -> Iterable[int]:
        raise NotImplementedError


@with_settings
class MmrRetriever(Reordering):
    """Maximal marginal relevance (Carbonell and Goldstein, 1998).

    It takes in turn the best `(1 - diversity) · cos to the query - diversity · cos to the nearest taken`.
    """

    diversity: Annotated[float, Field(ge=0, le=1)] = 0.3
    nearest: PositiveInt = 100

    def _reorder(
        self, candidates: Candidates, query: Example, vector: Vectors, positions: list[int]
    ) -> Iterator[int]:
        vectors = self._vectors[positions].astype(np.float64)
        relevance = (1 - self.diversity) * (vectors @ vector)
        redundancy = np.full(len(positions), -1.0)
        for _ in positions:
            best = int((relevance - self.diversity * redundancy).argmax())
            yield positions[best]
            relevance[best] = -np.inf
            redundancy = np.maximum(redundancy, vectors @ vectors[best])


@with_settings
class DppRetriever(Reordering):
    """A determinantal point process, as in Ye et al. (2023) without their training.

    It greedily maximises `relevance · Σ cos to the query + log det(cosines among those taken)`.
    """

    relevance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 3.0
    nearest: PositiveInt = 100

    def _reorder(
        self, candidates: Candidates, query: Example, vector: Vectors, positions: list[int]
    ) -> Iterator[int]:
        vectors = self._vectors[positions].astype(np.float64)
        quality = self.relevance * (vectors @ vector)
        # What the taken leave unexplained of each, and the rows of the Cholesky factor so far.
        variances = np.einsum("ij,ij->i", vectors, vectors) + JITTER
        factor = np.zeros((0, len(positions)))
        for _ in positions:
            best = int((quality + np.log(np.maximum(variances, JITTER))).argmax())
            yield positions[best]
            quality[best] = -np.inf
            row = (vectors @ vectors[best] - factor[:, best] @ factor) / np.sqrt(max(variances[best], JITTER))
            factor, variances = np.vstack([factor, row]), variances - row**2


@with_settings
class RerankRetriever(Reordering):
    """`model` is a sentence-transformers cross-encoder's id or folder. Its scores are cached."""

    model: str = DEFAULT_CROSS_ENCODER
    nearest: PositiveInt = 30

    def __post_init__(self) -> None:
        self.model_identity = checkpoint_revision(self.model)

    def _reorder(
        self, candidates: Candidates, query: Example, vector: Vectors, positions: list[int]
    ) -> list[int]:
        texts = [candidates.demonstrations[position].example.text for position in positions]
        keys = [digest(self.model_identity, query.text, text) for text in texts]
        cache = Cache("reranking")
        stored = cache.get(keys)
        if missing := {key: text for key, text in zip(keys, texts, strict=True) if key not in stored}:
            pairs = [(query.text, text) for text in missing.values()]
            with _LOCK:
                scores = _load(self.model, self.model_identity).predict(pairs, show_progress_bar=False)
            if np.shape(scores) != (len(missing),):
                raise IclError(
                    f"{self.model} does not give one score for a pair of texts, so it cannot rerank."
                )
            new = {key: struct.pack("<f", score) for key, score in zip(missing, scores, strict=True)}
            cache.put(new)
            stored |= new
        scores = np.frombuffer(b"".join(stored[key] for key in keys), "<f4")
        return [positions[rank] for rank in np.argsort(-scores, kind="stable")]


@lru_cache(maxsize=1)
def _load(name: str, revision: str) -> Any:
    require_library("sentence_transformers")
    from sentence_transformers import CrossEncoder

    try:
        return load_pinned(CrossEncoder, name, revision)
    except (OSError, ValueError) as error:
        raise IclError(f"The cross-encoder {name} cannot be loaded: {first_line(error)}") from None
