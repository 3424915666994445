"""The retrievers of Su et al. (2022): by similarity, at random, and one fixed set."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from icl.core.hashing import generator
from icl.core.records import Example
from icl.embedding.approximate import can_use_faiss
from icl.embedding.geometry import Vectors, largest
from icl.retrieval.retriever import Candidates, Retriever

#: The first search is for this many rows, and each later one for FETCH_GROWTH times as many.
FIRST_FETCH = 64
FETCH_GROWTH = 4
# Above the rounding error of a float32 inner product of unit vectors.
ROUNDING_MARGIN = 1e-5


class SimilarityIndex:
    """An exact inner-product index over vectors of about unit length, with FAISS where it can be used."""

    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors
        self._index = None
        if can_use_faiss():
            import faiss

            self._index = faiss.IndexFlatIP(vectors.shape[1])
            self._index.add(vectors)

    def ranked(self, query: Vectors) -> Iterator[int]:
        """Yield every row, most similar first, searching lazily. Ties go to the lower index."""
        size = len(self._vectors)
        yielded = 0
        fetch = FIRST_FETCH
        while yielded < size:
            fetch = min(fetch, size)  # Beyond the size, FAISS pads with -1.
            rows = self._nearest(query, fetch)
            # Rank again in float64: FAISS orders ties arbitrarily, and its rounding depends on a row's
            # position.
            cosines = (self._vectors[rows].astype(np.float64) * query).sum(axis=1)
            order = rows[np.lexsort((rows, -cosines))]
            # Rows close to the lowest cosine may tie with unfetched rows, so they wait for the next fetch.
            settled = size if fetch == size else int((cosines > cosines.min() + ROUNDING_MARGIN).sum())
            yield from order[yielded:settled].tolist()
            yielded = max(yielded, settled)
            fetch *= FETCH_GROWTH

    def _nearest(self, query: Vectors, count: int) -> NDArray[np.intp]:
        if self._index is None:
            return np.asarray(largest((self._vectors @ query)[None], count)[0])
        return np.asarray(self._index.search(query[None], count)[1][0])


class SimilarRetriever(Retriever):
    """Ranks the demonstrations by their cosine to the query, the highest first."""

    def prepare(self, candidates: Candidates) -> None:
        self._vectors = candidates.embed([demo.example for demo in candidates.demonstrations])
        self._index = SimilarityIndex(self._vectors)

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        return map(self._index.ranked, candidates.embed(queries))


class RandomRetriever(Retriever):
    """Ranks the demonstrations in a new random order for each query."""

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        # Seeded by the query's text and not by its position, so that its batch does not matter.
        count = len(candidates.demonstrations)
        return (generator(candidates.seed, "retrieval", query.key).permutation(count) for query in queries)


class FixedRetriever(Retriever):
    """Gives every query the same random demonstrations, as many as fit into a prompt."""

    def prepare(self, candidates: Candidates) -> None:
        order = generator(candidates.seed, "retrieval").permutation(len(candidates.demonstrations))
        self._positions = candidates.fitting(order.tolist())

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        return [self._positions] * len(queries)
