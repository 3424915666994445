"""Builds an approximate nearest-neighbour graph for a large pool.

k-means partitions the pool, and each cluster's members search only the rows near its centroid.
"""

import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icl.core import progress
from icl.core.hashing import generator
from icl.core.installation import is_installed
from icl.core.numerics import allocate, blocks
from icl.embedding.geometry import CentredVectors, Vectors, l2_normalize, largest

#: A function of (queries, targets, k) that returns the rows of the k nearest targets to each query.
#: Their order is not defined: FAISS and PyTorch give the nearest first, and `largest` the lowest row.
Search = Callable[[Vectors, Vectors, int], NDArray[np.int64]]

PoolVectors = Vectors | CentredVectors

#: How many rows each row is compared with. Fixing it keeps the time nearly linear in the size of the pool.
SEARCHED_ROWS = 20_000
#: k-means is trained on a random sample with this many rows for each cluster.
TRAINING_ROWS_PER_CLUSTER = 32
KMEANS_ROUNDS = 8
#: The cosines of this many centroids to the whole pool are held in memory at once.
CLUSTERS_PER_BATCH = 32
#: On a CPU, FAISS is slower than NumPy at finding more neighbours than this.
MAX_FAISS_CPU_NEIGHBOURS = 100
#: On a GPU, FAISS cannot find more neighbours than this.
MAX_FAISS_GPU_NEIGHBOURS = 2048


class Partition:
    """Splits N vectors into about 2 √N clusters of nearby rows.

    `members` holds each cluster's rows. A cluster of over twice the average size is cut into chunks in row
    order, and each chunk counts as a cluster with a centroid of its own.
    """

    def __init__(self, vectors: PoolVectors, search: Search) -> None:
        row_count, width = vectors.shape
        cluster_count = min(row_count, 2 * math.isqrt(row_count))
        # "cells" (FAISS's word for clusters) is part of the seed, so another name would draw other rows.
        shuffled = generator(0, "cells").permutation(row_count)
        training = np.sort(shuffled[: cluster_count * TRAINING_ROWS_PER_CLUSTER])
        centroids = _centroids(vectors[training], cluster_count)
        cluster_of_row = np.concatenate(
            [search(vectors[rows], centroids, 1)[:, 0] for rows in blocks(row_count, width)]
        )
        # Group the rows in one pass: sort them by cluster, and cut where each cluster ends.
        rows_by_cluster = np.argsort(cluster_of_row, kind="stable")
        cluster_ends = np.bincount(cluster_of_row).cumsum()
        clusters = np.split(rows_by_cluster, cluster_ends[:-1])
        max_members = 2 * math.ceil(row_count / cluster_count)
        self.members = [
            rows[start : start + max_members]
            for rows in clusters
            for start in range(0, len(rows), max_members)
        ]
        sums = np.array([vectors[rows].sum(axis=0) for rows in self.members])
        self.centroids: Vectors = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)

    def central_first(self, vectors: Vectors) -> NDArray[np.intp]:
        """Return all rows, those nearest to their centroid first.

        Any prefix of this order covers the clusters in proportion to their sizes. The method `mfl` takes such
        a prefix as its shortlist in a large pool.
        """
        relative_ranks = np.empty(len(vectors))
        for rows, centroid in zip(self.members, self.centroids, strict=True):
            ranked = rows[np.argsort(-vectors[rows] @ centroid, kind="stable")]
            relative_ranks[ranked] = np.arange(len(rows)) / len(rows)
        return np.argsort(relative_ranks, kind="stable")

    def search_candidates(self, vectors: PoolVectors, min_rows: int) -> Iterator[NDArray[np.intp]]:
        """Yield for each cluster its members, topped up to `min_rows` with the rows nearest its centroid."""
        for start in range(0, len(self.centroids), CLUSTERS_PER_BATCH):
            batch = slice(start, start + CLUSTERS_PER_BATCH)
            by_cluster = (vectors @ self.centroids[batch].T).T
            for members, cosines in zip(self.members[batch], by_cluster, strict=True):
                # Members outrank all other rows, so even one far from its centroid is a candidate.
                cosines[members] = np.inf
                candidate_count = min(max(min_rows, len(members)), len(vectors))
                yield largest(cosines[None], candidate_count)[0]


def _centroids(vectors: Vectors, count: int) -> Vectors:
    if not can_use_faiss():
        centroids = vectors[generator(0, "centroids").permutation(len(vectors))[:count]]
        for _ in range(KMEANS_ROUNDS):
            nearest = np.concatenate(
                [(vectors[rows] @ centroids.T).argmax(axis=1) for rows in blocks(len(vectors), count)]
            )
            sums = np.zeros_like(centroids)
            np.add.at(sums, nearest, vectors)
            centroids = np.where(sums.any(axis=1, keepdims=True), l2_normalize(sums), centroids)
        return centroids
    import faiss

    kmeans = faiss.Kmeans(
        vectors.shape[1], count, niter=KMEANS_ROUNDS, spherical=True, min_points_per_centroid=1
    )
    kmeans.train(vectors)
    assert kmeans.centroids is not None
    return kmeans.centroids


def approximate_neighbours(vectors: PoolVectors, k: int, search: Search) -> NDArray[np.int32]:
    """Return approximate neighbours. Row i has min(k, N - 1) distinct rows other than i, in index order."""
    k = min(k, len(vectors) - 1)
    partition = Partition(vectors, search)
    neighbours = allocate(len(vectors), k, np.int32)
    search_candidates = partition.search_candidates(vectors, max(SEARCHED_ROWS, k + 1))
    with progress.bar("Finding neighbours", len(vectors)) as advance:
        for rows, candidates in zip(partition.members, search_candidates, strict=True):
            # One more than k, since a row normally finds itself.
            nearest = candidates[search(vectors[rows], vectors[candidates], k + 1)]
            dropped = nearest == rows[:, None]
            # A row with many duplicates may not find itself. Then the last one found is dropped instead.
            dropped[:, -1] |= ~dropped.any(axis=1)
            neighbours[rows] = np.sort(nearest[~dropped].reshape(-1, k), axis=1)
            advance(len(rows))
    return neighbours


def best_search() -> Search:
    """Return the fastest search available: faiss-gpu, then PyTorch on an accelerator, then the CPU."""
    if can_use_faiss():
        import faiss

        # A Metal build counts a GPU too, but has none of CUDA's calls.
        if faiss.get_num_gpus() and hasattr(faiss, "StandardGpuResources"):
            knn_on_gpu = partial(faiss.knn_gpu, faiss.StandardGpuResources())
            return partial(faiss_search, knn_on_gpu)

    if not is_installed("torch"):
        return cpu_search
    import torch

    if device := torch.accelerator.current_accelerator(check_available=True):
        return partial(torch_search, device)
    return cpu_search


def cpu_search(queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    if k <= MAX_FAISS_CPU_NEIGHBOURS and can_use_faiss():
        import faiss

        return faiss_search(faiss.knn, queries, targets, k)
    return np.concatenate(
        [largest(queries[rows] @ targets.T, k) for rows in blocks(len(queries), len(targets))]
    )


def faiss_search(knn: Any, queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    """Search with `knn`, which is FAISS's function for the CPU or for a GPU."""
    import faiss

    if k > MAX_FAISS_GPU_NEIGHBOURS:
        knn = faiss.knn
    rows: NDArray[np.int64] = knn(queries, targets, k, metric=faiss.METRIC_INNER_PRODUCT)[1]
    return rows


def torch_search(device: Any, queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    import torch

    cosines = torch.as_tensor(queries, device=device) @ torch.as_tensor(targets, device=device).T
    return cosines.topk(k).indices.cpu().numpy()


def can_use_faiss() -> bool:
    """On macOS, FAISS and PyTorch each bring an OpenMP runtime, and crash together. NumPy searches there."""
    return sys.platform != "darwin" and is_installed("faiss")
