"""The space in which cosines are taken: centred on the pool's mean, then of unit length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from icl.core.records import Example
from icl.retrieval.embedder import Embedder, Vectors


def pool_mean(vectors: Vectors) -> Vectors:
    mean: Vectors = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    return mean


def centre(vectors: Vectors, mean: Vectors) -> Vectors:
    """A vector that equals the mean stays zero: its cosine to everything is 0."""
    centred = vectors - mean
    return unit(centred, out=centred)


def unit(vectors: Vectors, out: Vectors | None = None) -> Vectors:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    scaled: Vectors = np.divide(vectors, np.where(norms > 0, norms, 1)[:, None], out=out)
    return scaled


@dataclass(frozen=True, eq=False)
class Space:
    """The mean is the pool's, never a batch's, so a query gets the same vector alone or among others."""

    embedder: Embedder
    mean: Vectors

    def embed(self, examples: Sequence[Example]) -> Vectors:
        raw = self.embedder.embed([example.text for example in examples])
        return centre(raw.reshape(len(examples), len(self.mean)), self.mean)
