"""The unlabelled pool as selectors see it: vectors and their graph, and no labels."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from icl.core.arrays import blocks
from icl.core.records import Example
from icl.retrieval.embedder import Embedder
from icl.retrieval.geometry import Vectors, centre, pool_mean
from icl.retrieval.graph import nearest_neighbours
from icl.retrieval.space import EmbeddingSpace


class VoteGraph:
    """`votes_for[v]` are the points that v votes for; row u of `voters` marks those that vote for u."""

    def __init__(self, votes_for: np.typing.NDArray[np.int32]) -> None:
        self.votes_for = votes_for

    @cached_property
    def voters(self) -> csr_array:
        size, k = self.votes_for.shape
        starts = np.arange(size + 1, dtype=np.int32 if size * k < 2**31 else np.int64) * k
        marks = np.ones(size * k, dtype=np.int8)
        return csr_array((marks, self.votes_for.ravel(), starts), shape=(size, size)).T.tocsr()

    def received(self, weights: np.typing.NDArray[np.float64]) -> np.typing.NDArray[np.float64]:
        """For each point, the summed weights of its voters."""
        size, k = self.votes_for.shape
        # At once, SciPy would copy all the marks as float64.
        return np.concatenate([self.voters[rows] @ weights for rows in blocks(size, k)])

    def voters_of(self, point: int) -> np.typing.NDArray[np.int32]:
        voters: np.typing.NDArray[np.int32]
        voters = self.voters.indices[self.voters.indptr[point] : self.voters.indptr[point + 1]]
        return voters


class Pool:
    """Rows with equal `keys` are copies. All count towards the pool's shape; only the first can be picked."""

    def __init__(self, raw: Vectors, keys: Iterable[Hashable], mean: Vectors | None = None) -> None:
        self.mean = pool_mean(raw) if mean is None else mean
        self.vectors = centre(raw, self.mean)
        first: dict[Hashable, int] = {}
        self.first_copy = np.array(
            [first.setdefault(key, row) for row, key in enumerate(keys)], dtype=np.intp
        )
        self._graphs: dict[int, VoteGraph] = {}

    @classmethod
    def of_vectors(cls, raw: Vectors) -> Self:
        # Rows can be equal only if their sums are, which spares hashing nearly all of them.
        _, group, sizes = np.unique(raw.sum(axis=1), return_inverse=True, return_counts=True)
        suspects = (sizes[group] > 1).tolist()
        return cls(
            raw, ((raw[row] + 0).tobytes() if suspect else row for row, suspect in enumerate(suspects))
        )

    def __len__(self) -> int:
        return len(self.vectors)

    def graph(self, k: int) -> VoteGraph:
        if k not in self._graphs:
            self._graphs[k] = VoteGraph(nearest_neighbours(self.vectors, k, self.first_copy))
        return self._graphs[k]


class TextPool(Pool):
    def __init__(self, examples: Sequence[Example], embedder: Embedder, mean: Vectors | None = None) -> None:
        raw = embedder.embed([example.text for example in examples])
        super().__init__(raw, (example.key for example in examples), mean)
        self.examples = examples
        self.space = EmbeddingSpace(embedder, self.mean).surveying(examples)
