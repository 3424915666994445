"""Centres and normalises vectors, and finds the largest of their cosines."""

import numpy as np
from numpy.typing import NDArray

from icl.core.numerics import allocate, blocks

Vectors = NDArray[np.float32]


def pool_mean(vectors: Vectors) -> Vectors:
    mean: Vectors = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    return mean


def spread(vectors: Vectors) -> float:
    """The root of their mean squared distance from their mean, or 1 if all are equal."""
    return float(np.sqrt(vectors.var(axis=0).sum())) or 1.0


def centre(vectors: Vectors, mean: Vectors) -> Vectors:
    """Subtract `mean` from each vector and L2-normalise it, in blocks to bound memory.

    A vector that equals the mean becomes zero, so its cosine to everything is 0.
    """
    centred = allocate(len(vectors), len(mean), np.float32)
    for rows in blocks(*centred.shape):
        l2_normalize(np.subtract(vectors[rows], mean, out=centred[rows], dtype=np.float32), out=centred[rows])
    return centred


class CentredVectors:
    """Stands in for `centre(raw, mean)`, which would be a second copy of a large pool."""

    def __init__(self, raw: Vectors, mean: Vectors) -> None:
        self._raw, self._mean, self.shape = raw, mean, raw.shape
        self._norms = np.concatenate([_norms(raw[rows] - mean) for rows in blocks(*raw.shape)])

    def __len__(self) -> int:
        return len(self._raw)

    def __getitem__(self, rows: NDArray[np.intp] | slice) -> Vectors:
        centred: Vectors = self._raw[rows] - self._mean
        centred /= self._norms[rows, None]
        return centred

    def __matmul__(self, columns: Vectors) -> Vectors:
        # Transposed, so that each column's products lie together.
        products: Vectors = columns.T @ self._raw.T
        products -= (self._mean @ columns)[:, None]
        products /= self._norms
        return products.T


def l2_normalize(vectors: Vectors, out: Vectors | None = None) -> Vectors:
    """Scale each row to unit length. A row of zeros stays zero."""
    scaled: Vectors = np.divide(vectors, _norms(vectors)[:, None], out=out)
    return scaled


def _norms(vectors: Vectors) -> Vectors:
    """1 for a row of zeros."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.where(norms > 0, norms, 1)


def largest(similarities: Vectors, k: int) -> NDArray[np.intp]:
    """Return the columns of each row's k largest values, in index order. Ties go to the lower index.

    Partitioning whole rows of cosines would cost more than computing them.
    """
    row_count, column_count = similarities.shape
    # Shortlist first: split each row into groups. At least k values reach the k-th largest group maximum, so
    # no smaller value can be in the top k.
    groups = min(column_count, 3 * k)
    maxima = (
        similarities[:, : column_count - column_count % groups].reshape(row_count, -1, groups).max(axis=1)
    )
    flat_indices = np.flatnonzero(similarities >= _kth_largest(maxima, k))
    # Pack each row's shortlist to the left of a narrow matrix, and pad it with -inf.
    row_starts = column_count * np.arange(row_count + 1)
    counts = np.diff(flat_indices.searchsorted(row_starts))
    filled = np.arange(counts.max()) < counts[:, None]
    shortlist = np.full(filled.shape, -np.inf, dtype=np.float32)
    shortlist[filled] = similarities.take(flat_indices)

    threshold = _kth_largest(shortlist, k)
    kept = shortlist >= threshold
    if np.count_nonzero(kept) > row_count * k:
        # Too many tie at the threshold. Keep the first of them, as far as each row has room.
        above, tied = shortlist > threshold, shortlist == threshold
        kept = above | (tied & (tied.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
    columns: NDArray[np.intp] = flat_indices[kept[filled]].reshape(row_count, k) - row_starts[:-1, None]
    return columns


def _kth_largest(values: Vectors, k: int) -> Vectors:
    return np.partition(values, -k, axis=1)[:, -k, None]
