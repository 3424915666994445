"""Builds the k-nearest-neighbour graph of a pool, in memory that is linear in its size."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.cache import cache_folder, make_room
from icl.core.errors import IclError
from icl.core.files import replacing
from icl.core.hashing import digest
from icl.core.installation import release
from icl.core.numerics import blocks
from icl.embedding import approximate
from icl.embedding.geometry import Vectors, largest

Indices = NDArray[np.intp]

#: A larger pool gets an approximate graph.
EXACT_ROWS = 30_000
#: The disk space for cached approximate graphs.
CACHE_BYTES = 4 * 2**30
#: The size of one block of the similarity matrix, which bounds memory.
COSINES_AT_ONCE = 2**25
# Few enough similarities to stay in the processor's cache while they are ranked.
RANKING_CELLS = 2**19
MAX_THREADS = 8


class VoteGraph:
    """Each point votes for its k nearest neighbours. Row v of `votes_for` lists those of v."""

    def __init__(self, votes_for: NDArray[np.int32]) -> None:
        self.votes_for = votes_for

    @cached_property
    def voters(self) -> csr_array:
        """The reverse graph: row u marks the points that vote for u."""
        size, k = self.votes_for.shape
        starts = np.arange(size + 1, dtype=np.int32 if size * k < 2**31 else np.int64) * k
        marks = np.ones(size * k, dtype=np.int8)
        return csr_array((marks, self.votes_for.ravel(), starts), shape=(size, size)).T.tocsr()

    def received(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each point, the summed weights of its voters."""
        size, k = self.votes_for.shape
        # In blocks, since SciPy copies the marks as float64 to multiply them.
        return np.concatenate([self.voters[rows] @ weights for rows in blocks(size, k)])

    def voters_of(self, point: int) -> NDArray[np.int32]:
        start, end = self.voters.indptr[point : point + 2]
        voters: NDArray[np.int32] = self.voters.indices[start:end]
        return voters


def nearest_neighbours(vectors: approximate.PoolVectors, k: int, first_copy: Indices) -> NDArray[np.int32]:
    """Return each row's neighbours: row i has the min(k, N - 1) nearest rows other than i, in index order.

    `first_copy[i]` is the first row with the same content as row i.
    """
    if is_large(len(vectors)):
        return _cached_approximation(vectors, k)
    return _exact_neighbours(vectors[:], k, first_copy)


def is_large(rows: int) -> bool:
    """Return whether a pool is too large to compare all pairs of its rows."""
    return rows > EXACT_ROWS


def _cached_approximation(vectors: approximate.PoolVectors, k: int) -> NDArray[np.int32]:
    """Load the approximate graph from the cache folder, or build it and save it there."""
    content = hashlib.sha256()
    for rows in blocks(*vectors.shape):
        content.update(np.ascontiguousarray(vectors[rows]).data)
    key = digest(release(), content.hexdigest(), vectors.shape, k, approximate.SEARCHED_ROWS)
    path = cache_folder() / "graphs" / f"{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        os.utime(path)
        return np.asarray(np.load(path, mmap_mode="r"))
    neighbours = approximate.approximate_neighbours(vectors, k, approximate.best_search())
    # If the disk is full, the graph is still returned.
    with suppress(IclError), replacing(path) as temporary, temporary.open("wb") as file:
        np.save(file, neighbours)
    make_room(path, CACHE_BYTES)
    return neighbours


def _exact_neighbours(vectors: Vectors, k: int, first_copy: Indices) -> NDArray[np.int32]:
    """Compare all pairs, block by block. Duplicates tie exactly, and ties go to the lower index."""
    size = len(vectors)
    k = min(k, size - 1)
    neighbours = np.empty((size, k), dtype=np.int32)
    if k == 0:
        return neighbours
    copies = np.flatnonzero(first_copy != np.arange(size))
    block_rows = max(1, COSINES_AT_ONCE // size)
    ranking_rows = max(1, RANKING_CELLS // size)
    for start in range(0, size, block_rows):
        block = vectors[start : start + block_rows] @ vectors.T
        block[:, copies] = block[:, first_copy[copies]]
        np.fill_diagonal(block[:, start:], -np.inf)
        parts = [block[offset : offset + ranking_rows] for offset in range(0, len(block), ranking_rows)]
        with ThreadPoolExecutor(min(len(parts), os.cpu_count() or 1, MAX_THREADS)) as threads:
            ranked = list(threads.map(partial(largest, k=k), parts))
        np.concatenate(ranked, out=neighbours[start : start + len(block)], casting="same_kind")
    return neighbours


def nearest_cosines(vectors: Vectors, targets: Vectors) -> Vectors:
    """Return each vector's largest cosine similarity to any target."""
    return np.concatenate(
        [(vectors[rows] @ targets.T).max(axis=1) for rows in blocks(len(vectors), len(targets))]
    )
