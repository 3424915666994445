"""The exact k-nearest-neighbour graph, in memory that grows with N and not with its square."""

import numpy as np
from numpy.typing import NDArray

from icl.retrieval.embedder import Vectors

Indices = NDArray[np.intp]

BLOCK_CELLS = 2**25
# Few enough similarities to stay in the processor's cache while they are ranked.
RANKING_CELLS = 2**17


def nearest_neighbours(vectors: Vectors, k: int, first_copy: Indices) -> NDArray[np.int32]:
    """Row i holds the min(k, N - 1) points nearest to i, without i, in index order.

    `first_copy[i]` is the first row with i's content. Copies tie exactly, and ties go to the lower index.
    """
    size = len(vectors)
    k = min(k, size - 1)
    neighbours = np.empty((size, k), dtype=np.int32)
    if k == 0:
        return neighbours
    copies = np.flatnonzero(first_copy != np.arange(size))
    block_rows, ranking_rows = max(1, BLOCK_CELLS // size), max(1, RANKING_CELLS // size)
    for start in range(0, size, block_rows):
        block = vectors[start : start + block_rows] @ vectors.T
        block[:, copies] = block[:, first_copy[copies]]
        np.fill_diagonal(block[:, start:], -np.inf)
        for offset in range(0, len(block), ranking_rows):
            part = block[offset : offset + ranking_rows]
            neighbours[start + offset : start + offset + len(part)] = _largest(part, k)
    return neighbours


def _largest(similarities: Vectors, k: int) -> Indices:
    rows, size = similarities.shape
    threshold = np.partition(similarities, size - k, axis=1)[:, size - k, None]
    cells = np.flatnonzero(similarities >= threshold)
    if len(cells) > rows * k:
        above, tied = similarities > threshold, similarities == threshold
        places_left = k - above.sum(axis=1, keepdims=True)
        cells = np.flatnonzero(above | (tied & (tied.cumsum(axis=1) <= places_left)))
    return cells.reshape(rows, k) - size * np.arange(rows)[:, None]
