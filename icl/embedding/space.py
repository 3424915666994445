"""The space in which cosines are taken: embeddings centred on the pool's mean, and of unit length.

Smoothing moves vectors towards their neighbours in the pool, which sharpens its clusters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.numerics import allocate, blocks
from icl.core.records import Example
from icl.core.serialization import Array
from icl.embedding.embedder import Embedder
from icl.embedding.geometry import Vectors, centre, l2_normalize

#: The weight of a vector itself. The rest goes to its neighbours.
SELF_WEIGHT = 0.3
MAX_NEIGHBOURS = 15
#: A small pool gets fewer neighbours, since fewer of its rows share a row's class.
ROWS_PER_NEIGHBOUR = 50
#: A neighbour's weight rises from 0 to 1 over this range of cosine, so rounding and ties change nothing.
RAMP = 0.01


def neighbour_count(rows: int) -> int:
    """Return the number of neighbours to smooth over in a pool of this size."""
    return min(MAX_NEIGHBOURS, rows // ROWS_PER_NEIGHBOUR)


def smooth_over_graph(vectors: Vectors, neighbours: NDArray[np.int32]) -> Vectors:
    """Smooth a pool's vectors x over its neighbour graph.

    Starting from z = x, it does two rounds of z = normalize(0.3 x + 0.7 normalize(sum of the neighbours' z)).
    """
    size, width = vectors.shape
    k = neighbours.shape[1]
    current = vectors
    for _ in range(2):
        updated = allocate(size, width, np.float32)
        for rows in blocks(size, width):
            nearest = neighbours[rows]
            row_starts = np.arange(len(nearest) + 1) * k
            ones = np.ones(nearest.size, dtype=np.float32)
            adjacency = csr_array((ones, nearest.ravel(), row_starts), shape=(len(nearest), size))
            updated[rows] = _mix(vectors[rows], l2_normalize(adjacency @ current))
        current = updated
    return current


@dataclass(frozen=True, eq=False)
class Smoother:
    """Applies the smoothing of `smooth_over_graph` to any vector, including one outside the pool.

    Neighbours are found among `anchors`, a sample of the pool. `pulls` are the anchors after one round of
    smoothing, so averaging them gives the second round.
    """

    anchors: Array
    pulls: Array

    @classmethod
    def over(cls, anchors: Vectors) -> Self:
        """Build a smoother from the anchors alone."""
        return cls(anchors, cls(anchors, anchors)(anchors))

    @classmethod
    def stored(cls, arrays: Mapping[str, Vectors], width: int) -> Self:
        """Rebuild a smoother from its saved arrays. Raise ValueError if they are not valid."""
        if arrays.keys() != {"anchors", "pulls"} or not all(
            array.shape[1:] == (width,) and len(array) == len(arrays["anchors"]) and np.isfinite(array).all()
            for array in arrays.values()
        ):
            raise ValueError("these are not the arrays of a smoother")
        return cls(**arrays)

    def strength(self, labels: int) -> float:
        """Return how strongly to smooth, from 0 to 1, given the number of labels.

        It fades to 0, since smoothing only blurs once every neighbourhood can have its own label.
        """
        k = neighbour_count(len(self.anchors))
        return max(0.0, 1 - labels * k / len(self.anchors)) if k else 0.0

    def __call__(self, vectors: Vectors) -> Vectors:
        k = neighbour_count(len(self.anchors))
        if not k:
            return vectors
        smoothed = np.empty_like(vectors)
        for rows in blocks(len(vectors), len(self.anchors)):
            cosines = vectors[rows] @ self.anchors.T
            # The k + 1 nearest, with the farthest in column 0. Its cosine is where the ramp starts.
            nearest = np.argpartition(cosines, -k - 1, axis=1)[:, -k - 1 :]
            top_cosines = np.take_along_axis(cosines, nearest, axis=1)
            weights = np.minimum((top_cosines - top_cosines[:, :1]) / RAMP, 1)
            means = l2_normalize(np.einsum("ik,ikj->ij", weights, self.pulls[nearest]))
            # If all neighbours tie, their weights are only rounding noise, so their effect is scaled down.
            smoothed[rows] = _mix(vectors[rows], means * np.minimum(weights.sum(axis=1, keepdims=True), 1))
        return smoothed


@dataclass(frozen=True, eq=False)
class Smoothing:
    """Moves vectors part of the way to their smoothed form. `strength` is from 0 to 1."""

    smoother: Smoother
    strength: float

    def __call__(self, vectors: Vectors) -> Vectors:
        return l2_normalize((1 - self.strength) * vectors + self.strength * self.smoother(vectors))


def _mix(vectors: Vectors, neighbour_means: Vectors) -> Vectors:
    return l2_normalize(SELF_WEIGHT * vectors + (1 - SELF_WEIGHT) * neighbour_means)


@dataclass(frozen=True, eq=False)
class EmbeddingSpace:
    """Turns examples into vectors.

    The mean is the pool's and never a batch's, so a query gets the same vector alone or among others.
    """

    embedder: Embedder
    mean: Vectors
    smoothing: Smoothing | None = None

    def embed(self, examples: Sequence[Example]) -> Vectors:
        return self.embed_texts([example.text for example in examples])

    def embed_with_layers(self, examples: Sequence[Example]) -> tuple[Vectors, Vectors]:
        """The vectors, which are not smoothed, and the states of any middle layers."""
        reading = self.embedder.source.reading
        rows = self.embedder.embed_with_layers([example.text for example in examples])
        vectors, layers = reading.split(rows.reshape(len(examples), len(self.mean) + reading.layer_columns))
        return centre(vectors, self.mean), layers

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        vectors = centre(self.embedder.embed(texts).reshape(len(texts), len(self.mean)), self.mean)
        return self.smoothing(vectors) if self.smoothing else vectors
