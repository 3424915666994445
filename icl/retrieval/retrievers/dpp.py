"""`dpp`: greedy MAP of a determinantal point process, as in Ye et al. (2023) without their training."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt, validate_call

from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.retrieval.retriever import Candidates
from icl.retrieval.retrievers.plain import Reordering

#: Keeps the kernel invertible where vectors repeat, or outnumber their dimensions.
JITTER = 1e-6


class DppRetriever(Reordering):
    """Greedily maximises `relevance · Σ cos to the query + log det(cosines among those taken)`."""

    @validate_call
    def __init__(
        self,
        *,
        relevance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 3.0,
        nearest: PositiveInt = 100,
    ) -> None:
        self.relevance, self.nearest = relevance, nearest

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
