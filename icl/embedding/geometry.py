"""Centres and normalises embedding vectors."""

import numpy as np
from numpy.typing import NDArray

from icl.core.arrays import allocate, blocks

Vectors = NDArray[np.float32]


def pool_mean(vectors: Vectors) -> Vectors:
    mean: Vectors = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    return mean


def centre(vectors: Vectors, mean: Vectors) -> Vectors:
    """Subtract `mean` from each vector and L2-normalise it, in blocks to bound memory.

    A vector that equals the mean becomes zero, so its cosine to everything is 0.
    """
    centred = allocate(len(vectors), len(mean), np.float32)
    for rows in blocks(*centred.shape):
        l2_normalize(np.subtract(vectors[rows], mean, out=centred[rows], dtype=np.float32), out=centred[rows])
    return centred


def l2_normalize(vectors: Vectors, out: Vectors | None = None) -> Vectors:
    """Scale each row to unit length. A row of zeros stays zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    scaled: Vectors = np.divide(vectors, np.where(norms > 0, norms, 1)[:, None], out=out)
    return scaled
