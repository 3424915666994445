"""k-means, for the methods that take one point from each cluster."""

import warnings

import numpy as np

from icl.retrieval.embedder import Vectors
from icl.retrieval.graph import Indices


def k_means(vectors: Vectors, count: int, draws: np.random.Generator) -> list[Indices]:
    """The members of exactly `count` clusters, largest first, from k-means++ starts."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        found = KMeans(count, n_init=1, random_state=int(draws.integers(2**32))).fit_predict(vectors)
    clusters = [np.flatnonzero(found == number) for number in np.unique(found)]
    # Equal vectors leave clusters empty.
    while len(clusters) < count:
        clusters.sort(key=len)
        clusters += np.array_split(clusters.pop(), 2)
    return sorted(clusters, key=lambda members: (-len(members), members[0]))


def distances_to_centre(vectors: Vectors) -> np.typing.NDArray[np.float64]:
    return np.asarray(np.linalg.norm(vectors - vectors.mean(axis=0, dtype=np.float64), axis=1))
