"""The order in which demonstrations are offered to the packer."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from icl.core.hashing import generator
from icl.core.records import Example
from icl.retrieval.index import SimilarityIndex
from icl.retrieval.space import EmbeddingSpace

RetrievalMode = Literal["similar", "random", "fixed"]

RETRIEVAL_MODES: dict[RetrievalMode, str] = {
    "similar": "The demonstrations nearest to the query, the nearest last",
    "random": "A fresh random draw for each query",
    "fixed": "One random draw, the same for every query",
}


class Retriever:
    def __init__(
        self, mode: RetrievalMode, examples: Sequence[Example], space: EmbeddingSpace, seed: int
    ) -> None:
        self._mode = mode
        self._size = len(examples)
        self._space = space
        self._seed = seed
        self._index = SimilarityIndex(space.embed(examples)) if mode == "similar" and examples else None

    def orders(self, queries: Sequence[Example]) -> Iterator[Iterable[int]]:
        """For each query, positions among the examples, the most wanted first."""
        if self._index is not None:
            return map(self._index.ranked, self._space.embed(queries))
        if self._mode == "random":
            # Drawn from the query's text, not its position, so that its batch does not matter.
            return (generator(self._seed, "retrieval", q.key).permutation(self._size) for q in queries)
        return (range(self._size) for _ in queries)
