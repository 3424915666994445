"""`cached`: a block that is the same for every query, and then a few similar demonstrations.

A model with a prefix cache computes the block once, and a server bills it in full once.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, validate_call

from icl.core.hashing import generator
from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.retrieval.retriever import Candidates
from icl.retrieval.retrievers.plain import SimilarRetriever

#: The block is chosen among a sample of this many demonstrations, and has at most half as many.
MAX_COVERED = 2000
#: Unless it is set, this share of a prompt's demonstrations are similar ones, and at least this many.
SIMILAR_SHARE, MIN_SIMILAR = 0.1, 2


class CachedRetriever(SimilarRetriever):
    """The block covers the demonstrations. It takes the room that `similar` leave, up to `block`."""

    @validate_call
    def __init__(self, *, similar: NonNegativeInt | None = None, block: PositiveInt | None = None) -> None:
        self.similar, self.block = similar, block

    def prepare(self, candidates: Candidates) -> None:
        super().prepare(candidates)
        covered = np.sort(generator(0, "cached").permutation(len(self._vectors))[:MAX_COVERED])
        # Even if all would fit, some are left to stand next to the query.
        fitting = candidates.fitting(
            covered[covering_order(self._vectors[covered], MAX_COVERED // 2)].tolist()
        )
        usual = max(round(SIMILAR_SHARE * len(fitting)), MIN_SIMILAR)
        self._similar = usual if self.similar is None else self.similar
        self._block = list(fitting[: max(len(fitting) - self._similar, 0)][: self.block])

    def shared_block(self) -> Sequence[int]:
        return self._block

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        in_block = set(self._block)
        for by_cosine in super().rank(candidates, queries):
            yield chain(self._block, islice((row for row in by_cosine if row not in in_block), self._similar))


def covering_order(vectors: Vectors, count: int) -> list[int]:
    """Greedy facility location: each next row most raises the summed cosines to the nearest one so far."""
    cosines = vectors.astype(np.float64) @ vectors.T
    coverage = np.full(len(vectors), -1.0)
    # Gains only fall, so a row's last known gain bounds its present one.
    gains = (cosines + 1).sum(axis=1)
    order: list[int] = []
    while len(order) < min(count, len(vectors)):
        best = int(gains.argmax())
        gains[best] = np.maximum(cosines[best] - coverage, 0).sum()
        if gains.argmax() == best:
            order.append(best)
            coverage, gains[best] = np.maximum(coverage, cosines[best]), -1
    return order
