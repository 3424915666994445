"""Builds an approximate nearest-neighbour graph for a large pool.

FAISS k-means partitions the pool, and each cluster's members search only the rows near its centroid.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icl.core import progress
from icl.core.arrays import allocate, blocks
from icl.core.hashing import generator
from icl.retrieval.geometry import Vectors
from icl.retrieval.ranking import largest

#: A function of (queries, targets, k) that returns the rows of the k nearest targets to each query.
Search = Callable[[Vectors, Vectors, int], NDArray[np.int64]]

#: How many rows each row is compared with. Fixing it keeps the time nearly linear in the size of the pool.
SEARCHED_ROWS = 20_000
TRAINING_ROWS_PER_CLUSTER = 32
CLUSTERS_PER_BATCH = 64
#: On a CPU, FAISS is slower than NumPy at finding more neighbours than this.
MAX_FAISS_CPU_NEIGHBOURS = 100


class Partition:
    """Splits N vectors into about 2 √N clusters of nearby rows.

    A cluster of over twice the average size is split further.
    """

    def __init__(self, vectors: Vectors, search: Search) -> None:
        import faiss

        size, width = vectors.shape
        count = min(size, 2 * math.isqrt(size))
        training = np.sort(generator(0, "cells").permutation(size)[: count * TRAINING_ROWS_PER_CLUSTER])
        kmeans = faiss.Kmeans(width, count, niter=8, spherical=True, min_points_per_centroid=1)
        kmeans.train(vectors[training])
        assert kmeans.centroids is not None
        assignments = np.concatenate(
            [search(vectors[rows], kmeans.centroids, 1) for rows in blocks(size, width)]
        )
        order = np.argsort(assignments[:, 0], kind="stable")
        clusters = np.split(order, np.bincount(assignments[:, 0]).cumsum()[:-1])
        max_size = 2 * math.ceil(size / count)
        self.members = [
            rows[start : start + max_size] for rows in clusters for start in range(0, len(rows), max_size)
        ]
        sums = np.array([vectors[rows].sum(axis=0) for rows in self.members])
        self.centroids: Vectors = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)

    def central_first(self, vectors: Vectors) -> NDArray[np.intp]:
        """Return all rows, those nearest to their centroid first.

        Any prefix of this order covers the clusters in proportion to their sizes.
        """
        relative_ranks = np.empty(len(vectors))
        for rows, centroid in zip(self.members, self.centroids, strict=True):
            ranked = rows[np.argsort(-vectors[rows] @ centroid, kind="stable")]
            relative_ranks[ranked] = np.arange(len(rows)) / len(rows)
        return np.argsort(relative_ranks, kind="stable")

    def search_candidates(self, vectors: Vectors, size: int) -> Iterator[NDArray[np.intp]]:
        """Yield for each cluster its members, topped up to `size` with the rows nearest its centroid."""
        for start in range(0, len(self.centroids), CLUSTERS_PER_BATCH):
            part = slice(start, start + CLUSTERS_PER_BATCH)
            for rows, cosines in zip(self.members[part], self.centroids[part] @ vectors.T, strict=True):
                cosines[rows] = np.inf
                yield largest(cosines[None], min(max(size, len(rows)), len(vectors)))[0]


def approximate_neighbours(vectors: Vectors, k: int, search: Search) -> NDArray[np.int32]:
    """Return approximate neighbours. Row i has min(k, N - 1) distinct rows other than i, in index order."""
    k = min(k, len(vectors) - 1)
    partition, neighbours = Partition(vectors, search), allocate(len(vectors), k, np.int32)
    search_candidates = partition.search_candidates(vectors, max(SEARCHED_ROWS, k + 1))
    with progress.bar("Finding neighbours", len(vectors)) as advance:
        for rows, candidates in zip(partition.members, search_candidates, strict=True):
            nearest = candidates[search(vectors[rows], vectors[candidates], k + 1)]
            dropped = nearest == rows[:, None]
            # A row with many duplicates may not find itself. Then its last neighbour is dropped instead.
            dropped[:, -1] |= ~dropped.any(axis=1)
            neighbours[rows] = np.sort(nearest[~dropped].reshape(-1, k), axis=1)
            advance(len(rows))
    return neighbours


def best_search() -> Search:
    """Return the fastest search available: faiss-gpu, then PyTorch on an accelerator, then the CPU."""
    import faiss

    if faiss.get_num_gpus():
        return partial(faiss_search, partial(faiss.knn_gpu, faiss.StandardGpuResources()))

    import torch

    if device := torch.accelerator.current_accelerator(check_available=True):
        return partial(torch_search, device)
    return cpu_search


def cpu_search(queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    import faiss

    if k <= MAX_FAISS_CPU_NEIGHBOURS:
        return faiss_search(faiss.knn, queries, targets, k)
    return largest(queries @ targets.T, k)


def faiss_search(knn: Any, queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    import faiss

    # On a GPU, FAISS finds at most 2048 neighbours.
    if k > 2048:
        knn = faiss.knn
    rows: NDArray[np.int64] = knn(queries, targets, k, metric=faiss.METRIC_INNER_PRODUCT)[1]
    return rows


def torch_search(device: Any, queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    import torch

    cosines = torch.as_tensor(queries, device=device) @ torch.as_tensor(targets, device=device).T
    return cosines.topk(k).indices.cpu().numpy()
