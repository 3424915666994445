"""k-means, for the methods that take one point from each cluster."""

import warnings

import numpy as np

from icl.core.arrays import blocks
from icl.retrieval.geometry import Vectors
from icl.retrieval.graph import Indices

#: In a larger pool the starts come from a sample, and then all rows take a limited number of steps.
SEEDING_ROWS = 50_000
LARGE_POOL_STEPS = 30


def k_means(vectors: Vectors, count: int, rng: np.random.Generator, tries: int = 1) -> list[Indices]:
    """The members of exactly `count` clusters, largest first, from k-means++ starts. The best try counts."""
    from sklearn.cluster import KMeans, kmeans_plusplus
    from sklearn.exceptions import ConvergenceWarning

    seed = int(rng.integers(2**32))
    model = KMeans(count, n_init=tries, random_state=seed)
    if len(vectors) > (most := max(SEEDING_ROWS, count)):
        starts, _ = kmeans_plusplus(vectors[rng.permutation(len(vectors))[:most]], count, random_state=seed)
        model.set_params(init=starts, n_init=1, max_iter=LARGE_POOL_STEPS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        found = model.fit_predict(vectors)
    clusters = [np.flatnonzero(found == number) for number in np.unique(found)]
    # Equal vectors leave clusters empty.
    while len(clusters) < count:
        clusters.sort(key=len)
        clusters += np.array_split(clusters.pop(), 2)
    return sorted(clusters, key=lambda members: (-len(members), members[0]))


def distances_to_centre(vectors: Vectors) -> np.typing.NDArray[np.float64]:
    mean = vectors.mean(axis=0, dtype=np.float64)
    return np.concatenate([np.linalg.norm(vectors[rows] - mean, axis=1) for rows in blocks(*vectors.shape)])
