"""`mmr`: maximal marginal relevance (Carbonell and Goldstein, 1998)."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt, validate_call

from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.retrieval.retriever import Candidates
from icl.retrieval.retrievers.plain import Reordering


class MmrRetriever(Reordering):
    """Takes in turn the best `(1 - diversity) · cos to the query - diversity · cos to the nearest taken`."""

    @validate_call
    def __init__(
        self, *, diversity: Annotated[float, Field(ge=0, le=1)] = 0.3, nearest: PositiveInt = 100
    ) -> None:
        self.diversity, self.nearest = diversity, nearest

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
