"""The neighbour graph of a large pool: FAISS cuts it into cells, and each searches the rows near it."""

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

#: For each query, the rows of its k nearest targets.
Search = Callable[[Vectors, Vectors, int], NDArray[np.int64]]

#: How many others each row is compared with, which keeps the time nearly linear in the pool.
SEARCHED_ROWS = 20_000
TRAINING_ROWS_PER_CELL = 32
CELLS_AT_ONCE = 64
#: On a CPU, FAISS is the slower one at finding more neighbours than this.
MOST_FAISS_NEIGHBOURS = 100


class Cells:
    """About 2 √N groups of nearby rows. A crowded one is cut up, so that none has much over its share."""

    def __init__(self, vectors: Vectors, search: Search) -> None:
        import faiss

        size, width = vectors.shape
        count = min(size, 2 * math.isqrt(size))
        training = np.sort(generator(0, "cells").permutation(size)[: count * TRAINING_ROWS_PER_CELL])
        means = faiss.Kmeans(width, count, niter=8, spherical=True, min_points_per_centroid=1)
        means.train(vectors[training])
        assert means.centroids is not None
        found = np.concatenate([search(vectors[rows], means.centroids, 1) for rows in blocks(size, width)])
        order = np.argsort(found[:, 0], kind="stable")
        whole = np.split(order, np.bincount(found[:, 0]).cumsum()[:-1])
        most = 2 * math.ceil(size / count)
        self.members = [rows[start : start + most] for rows in whole for start in range(0, len(rows), most)]
        sums = np.array([vectors[rows].sum(axis=0) for rows in self.members])
        self.centres: Vectors = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)

    def central_first(self, vectors: Vectors) -> NDArray[np.intp]:
        """All rows, in an order that spreads any start of it over the cells by their sizes, centres first."""
        depths = np.empty(len(vectors))
        for rows, centre in zip(self.members, self.centres, strict=True):
            ranked = rows[np.argsort(-vectors[rows] @ centre, kind="stable")]
            depths[ranked] = np.arange(len(rows)) / len(rows)
        return np.argsort(depths, kind="stable")

    def surroundings(self, vectors: Vectors, size: int) -> Iterator[NDArray[np.intp]]:
        """For each cell its members, and the rows nearest to its centre until there are so many."""
        for start in range(0, len(self.centres), CELLS_AT_ONCE):
            part = slice(start, start + CELLS_AT_ONCE)
            for rows, cosines in zip(self.members[part], self.centres[part] @ vectors.T, strict=True):
                cosines[rows] = np.inf
                yield largest(cosines[None], min(max(size, len(rows)), len(vectors)))[0]


def approximate_neighbours(vectors: Vectors, k: int, search: Search) -> NDArray[np.int32]:
    """As the exact graph: row i holds min(k, N - 1) different points, without i, in index order."""
    k = min(k, len(vectors) - 1)
    cells, neighbours = Cells(vectors, search), allocate(len(vectors), k, np.int32)
    surroundings = cells.surroundings(vectors, max(SEARCHED_ROWS, k + 1))
    with progress.bar("Finding neighbours", len(vectors)) as advance:
        for rows, near in zip(cells.members, surroundings, strict=True):
            found = near[search(vectors[rows], vectors[near], k + 1)]
            dropped = found == rows[:, None]
            # Among many copies, a row may not find itself.
            dropped[:, -1] |= ~dropped.any(axis=1)
            neighbours[rows] = np.sort(found[~dropped].reshape(-1, k), axis=1)
            advance(len(rows))
    return neighbours


def best_search() -> Search:
    """On a GPU through faiss-gpu, else on one through PyTorch, else on the CPU."""
    import faiss

    if faiss.get_num_gpus():
        return partial(faiss_search, partial(faiss.knn_gpu, faiss.StandardGpuResources()))

    import torch

    if device := torch.accelerator.current_accelerator(check_available=True):
        return partial(torch_search, device)
    return cpu_search


def cpu_search(queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    import faiss

    if k <= MOST_FAISS_NEIGHBOURS:
        return faiss_search(faiss.knn, queries, targets, k)
    return largest(queries @ targets.T, k)


def faiss_search(knn: Any, queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    import faiss

    # FAISS ranks at most so many on a GPU.
    knn = knn if k <= 2048 else faiss.knn
    rows: NDArray[np.int64] = knn(queries, targets, k, metric=faiss.METRIC_INNER_PRODUCT)[1]
    return rows


def torch_search(device: Any, queries: Vectors, targets: Vectors, k: int) -> NDArray[np.int64]:
    import torch

    cosines = torch.as_tensor(queries, device=device) @ torch.as_tensor(targets, device=device).T
    return cosines.topk(k).indices.cpu().numpy()
