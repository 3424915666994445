"""The pool: the unlabelled texts that examples are picked from, with their vectors and neighbour graph."""

import heapq
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from icl.core.hashing import digest
from icl.core.records import Example
from icl.embedding.embedder import Embedder
from icl.embedding.features import Features
from icl.embedding.geometry import CentredVectors, Vectors, centre, pool_mean
from icl.embedding.graph import Indices, VoteGraph, is_large, nearest_neighbours
from icl.embedding.sample import MAX_SAMPLE_ROWS, PoolSample, vector_features
from icl.embedding.space import EmbeddingSpace, Smoother

#: How many of the pool's texts `smooth` finds neighbours among, and how many `calibrate` asks a model about.
MAX_ANCHORS = 10_000
MAX_CALIBRATION_INPUTS = 64


class Pool:
    """A pool of vectors, which are centred on the `mean` and of unit length.

    Rows with equal `keys` are copies, and `first_copy[i]` is the first row with row i's key. All copies count
    in the mean and the graph, but only the first can be picked.
    """

    def __init__(self, raw: Vectors, keys: Iterable[Hashable], mean: Vectors | None = None) -> None:
        self.mean = pool_mean(raw) if mean is None else mean
        self._raw_vectors = raw
        self.first_copy = _first_copies(keys)

    @cached_property
    def vectors(self) -> Vectors:
        vectors = centre(self._raw_vectors, self.mean)
        del self._raw_vectors
        return vectors

    def vectors_of(self, rows: Indices | slice) -> Vectors:
        """The same as `vectors[rows]`, without keeping a second copy of a large pool."""
        return (
            self.vectors[rows] if "vectors" in self.__dict__ else centre(self._raw_vectors[rows], self.mean)
        )

    @classmethod
    def of_vectors(cls, raw: Vectors) -> Self:
        """A pool in which rows with equal vectors are copies."""
        # Rows can be equal only if their sums are, which spares hashing nearly all of them.
        _, group, sizes = np.unique(raw.sum(axis=1), return_inverse=True, return_counts=True)
        shares_sum = (sizes[group] > 1).tolist()
        # Adding 0 turns -0.0 into 0.0.
        return cls(
            raw, ((raw[row] + 0).tobytes() if shared else row for row, shared in enumerate(shares_sum))
        )

    def __len__(self) -> int:
        return len(self.first_copy)

    @property
    def distinct_rows(self) -> int:
        return int((self.first_copy == np.arange(len(self))).sum())

    def graph(self, k: int) -> VoteGraph:
        if k not in self._graphs:
            is_uncopied = is_large(len(self)) and "vectors" not in self.__dict__
            vectors = CentredVectors(self._raw_vectors, self.mean) if is_uncopied else self.vectors
            self._graphs[k] = VoteGraph(nearest_neighbours(vectors, k, self.first_copy))
        return self._graphs[k]

    def features(self, rows: Indices) -> Features:
        """The views of these rows that kernels are computed on."""
        return vector_features(self.vectors_of(rows))

    @cached_property
    def _graphs(self) -> dict[int, VoteGraph]:
        return {}


class TextPool(Pool):
    """A pool of examples. Each part is computed when it is first used.

    Fitting needs only `space`, `smoother`, `sample` and `calibration_inputs`. A bank stores those, so that
    it can be shipped without its pool.
    """

    def __init__(self, examples: Sequence[Example], embedder: Embedder) -> None:
        self._examples = examples
        self.embedder = embedder

    @property
    def examples(self) -> Sequence[Example]:
        return self._examples

    @cached_property
    def mean(self) -> Vectors:  # type: ignore[override]
        return pool_mean(self._raw_vectors)

    @cached_property
    def first_copy(self) -> Indices:  # type: ignore[override]
        return _first_copies(example.key for example in self.examples)

    @cached_property
    def space(self) -> EmbeddingSpace:
        """Embeds any example in the way that `vectors` were made."""
        return self.caching_space

    @property
    def caching_space(self) -> EmbeddingSpace:
        """For the pool's own texts. A serving bank's `space` is for queries, and bypasses the cache."""
        return EmbeddingSpace(self.embedder, self.mean)

    @cached_property
    def smoother(self) -> Smoother:
        return self._fit_smoother()

    @cached_property
    def calibration_inputs(self) -> Sequence[Example]:
        return self._sampled_examples[:MAX_CALIBRATION_INPUTS]

    @cached_property
    def sample(self) -> PoolSample:
        return self._make_sample()

    def features(self, rows: Indices) -> Features:
        return self.sample.features_of([self.examples[row] for row in rows], self.space)

    def _make_sample(self) -> PoolSample:
        return PoolSample.of(self._sampled_examples[:MAX_SAMPLE_ROWS], self.caching_space)

    def _fit_smoother(self) -> Smoother:
        return Smoother.over(self.caching_space.embed(self._sampled_examples))

    @cached_property
    def _sampled_examples(self) -> list[Example]:
        return sample_by_hash(self.examples)

    @cached_property
    def _raw_vectors(self) -> Vectors:  # type: ignore[override]
        return self.embedder.embed([example.text for example in self.examples])


def sample_by_hash(examples: Sequence[Example]) -> list[Example]:
    """Samples the distinct texts with the lowest hashes, so that the order of the rows does not matter."""
    first_by_text = {example.key: example for example in reversed(examples)}
    return [first_by_text[key] for key in heapq.nsmallest(MAX_ANCHORS, first_by_text, key=digest)]


def _first_copies(keys: Iterable[Hashable]) -> Indices:
    first_row: dict[Hashable, int] = {}
    return np.array([first_row.setdefault(key, row) for row, key in enumerate(keys)], dtype=np.intp)
