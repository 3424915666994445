"""The retrievers of Su et al. (2022): by similarity, at random, and one fixed set."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from icl.core.hashing import generator
from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.retrieval.index import SimilarityIndex
from icl.retrieval.retriever import Candidates, Retriever


class SimilarRetriever(Retriever):
    """Ranks the demonstrations by their cosine to the query, the highest first."""

    def prepare(self, candidates: Candidates) -> None:
        self._vectors = candidates.embed([demo.example for demo in candidates.demonstrations])
        self._index = SimilarityIndex(self._vectors)

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        return map(self._index.ranked, candidates.embed(queries))


class Reordering(SimilarRetriever):
    """Puts the `nearest` demonstrations into an order of its own. The others follow by their cosine."""

    nearest: int

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        for query, vector in zip(queries, candidates.embed(queries), strict=True):
            by_cosine = self._index.ranked(vector)
            yield chain(
                self._reorder(candidates, query, vector, list(islice(by_cosine, self.nearest))), by_cosine
            )

    def _reorder(
        self, candidates: Candidates, query: Example, vector: Vectors, positions: list[int]
    ) -> Iterable[int]:
        raise NotImplementedError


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
