"""The exact k-nearest-neighbour graph, in memory that grows with N and not with its square."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from icl.retrieval.embedder import Vectors

Indices = NDArray[np.intp]

BLOCK_CELLS = 2**25
# Few enough similarities to stay in the processor's cache while they are ranked.
RANKING_CELLS = 2**19
MAX_THREADS = 8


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
        parts = [block[offset : offset + ranking_rows] for offset in range(0, len(block), ranking_rows)]
        with ThreadPoolExecutor(min(len(parts), os.cpu_count() or 1, MAX_THREADS)) as threads:
            ranked = list(threads.map(partial(_largest, k=k), parts))
        np.concatenate(ranked, out=neighbours[start : start + len(block)], casting="same_kind")
    return neighbours


def nearest_cosines(vectors: Vectors, targets: Vectors) -> Vectors:
    """Each vector's largest cosine to a target."""
    rows = max(1, BLOCK_CELLS // len(targets))
    blocks = (vectors[start : start + rows] @ targets.T for start in range(0, len(vectors), rows))
    return np.concatenate([block.max(axis=1) for block in blocks])


def _largest(similarities: Vectors, k: int) -> Indices:
    """The columns of each row's k largest. Ranking whole rows would cost more than computing them."""
    rows, size = similarities.shape
    # k groups each hold a value of at least the k-th largest group maximum, so nothing below it counts.
    groups = min(size, 3 * k)
    maxima = similarities[:, : size - size % groups].reshape(rows, -1, groups).max(axis=1)
    cells = np.flatnonzero(similarities >= _kth_largest(maxima, k))
    row_starts = size * np.arange(rows + 1)
    counts = np.diff(cells.searchsorted(row_starts))
    filled = np.arange(counts.max()) < counts[:, None]
    shortlist = np.full(filled.shape, -np.inf, dtype=np.float32)
    shortlist[filled] = similarities.take(cells)

    threshold = _kth_largest(shortlist, k)
    kept = shortlist >= threshold
    if np.count_nonzero(kept) > rows * k:
        above, tied = shortlist > threshold, shortlist == threshold
        kept = above | (tied & (tied.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
    columns: Indices = cells[kept[filled]].reshape(rows, k) - row_starts[:-1, None]
    return columns


def _kth_largest(values: Vectors, k: int) -> Vectors:
    return np.partition(values, -k, axis=1)[:, -k, None]
