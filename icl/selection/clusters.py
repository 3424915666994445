"""k-means clustering, for the methods that pick one point per cluster."""

import warnings

import numpy as np

from icl.core.arrays import blocks
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices

#: A larger pool is initialised from a sample of this size, and runs a limited number of iterations.
SEEDING_ROWS = 50_000
LARGE_POOL_ITERATIONS = 30


def k_means(vectors: Vectors, count: int, rng: np.random.Generator, restarts: int = 1) -> list[Indices]:
    """Return the rows of each of exactly `count` clusters, largest first.

    It keeps the best of `restarts` runs, each initialised by k-means++.
    """
    from sklearn.cluster import KMeans, kmeans_plusplus
    from sklearn.exceptions import ConvergenceWarning

    seed = int(rng.integers(2**32))
    model = KMeans(count, n_init=restarts, random_state=seed)
    sample_size = max(SEEDING_ROWS, count)
    if len(vectors) > sample_size:
        sample = rng.permutation(len(vectors))[:sample_size]
        initial_centres, _ = kmeans_plusplus(vectors[sample], count, random_state=seed)
        model.set_params(init=initial_centres, n_init=1, max_iter=LARGE_POOL_ITERATIONS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        assignments = model.fit_predict(vectors)
    clusters = [np.flatnonzero(assignments == cluster) for cluster in np.unique(assignments)]
    # Duplicate vectors can leave clusters empty, so split the largest until there are enough.
    while len(clusters) < count:
        clusters.sort(key=len)
        clusters += np.array_split(clusters.pop(), 2)
    return sorted(clusters, key=lambda members: (-len(members), members[0]))


def distances_to_centre(vectors: Vectors) -> np.typing.NDArray[np.float64]:
    """Return each vector's Euclidean distance to the mean of all of them."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    return np.concatenate([np.linalg.norm(vectors[rows] - mean, axis=1) for rows in blocks(*vectors.shape)])
