"""k-means, and the methods that pick one point per cluster: `kmeans` and TypiClust (Hacohen et al., 2022)."""

import heapq
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from icl.core.hashing import generator
from icl.core.numerics import blocks
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices, nearest_neighbours
from icl.selection.active import Scores
from icl.selection.selector import Selector
from icl.selection.state import SelectionState

#: A larger pool is initialised from a sample of this size, and runs a limited number of iterations.
SEEDING_ROWS = 50_000
LARGE_POOL_ITERATIONS = 30

#: TypiClust's settings: its most clusters, the size up to which it avoids one, and the neighbours that
#: measure a point's density.
MAX_CLUSTERS = 500
SMALL_CLUSTER_SIZE = 5
TYPICAL_NEIGHBOURS = 20
# Distances are rounded to this many decimals, so that floating-point error does not decide ties.
DISTANCE_DECIMALS = 6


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
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assignments = model.fit_predict(vectors)
    clusters = [np.flatnonzero(assignments == cluster) for cluster in np.unique(assignments)]
    # Duplicate vectors can leave clusters empty, so split the largest until there are enough.
    while len(clusters) < count:
        clusters.sort(key=len)
        clusters += np.array_split(clusters.pop(), 2)
    return sorted(clusters, key=lambda members: (-len(members), members[0]))


def distances_to_centre(vectors: Vectors) -> Scores:
    """Return each vector's Euclidean distance to the mean of all of them."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    return np.concatenate([np.linalg.norm(vectors[rows] - mean, axis=1) for rows in blocks(*vectors.shape)])


def pool_clusters(state: SelectionState, count: int) -> list[Indices]:
    """Split the pool into up to `count` clusters by k-means, and return each one's rows, largest first."""
    vectors = state.pool.vectors
    return k_means(vectors, min(count, len(vectors)), generator(state.seed, "clusters"))


def pick_from_clusters(
    clusters: Sequence[Indices], state: SelectionState, count: int, cost: Callable[[Vectors], Scores]
) -> list[int]:
    """Pick up to `count` rows, each from the cluster that has the fewest labels and picks so far.

    Ties go to the earlier cluster. Within a cluster, the available row with the lowest `cost` is picked.
    """
    is_labelled = np.isin(np.arange(len(state.pool)), state.labelled)
    queue = [(int(is_labelled[rows].sum()), cluster) for cluster, rows in enumerate(clusters)]
    heapq.heapify(queue)
    remaining: dict[int, list[int]] = {}
    picks: list[int] = []
    while queue and len(picks) < count:
        label_count, cluster = heapq.heappop(queue)
        if cluster not in remaining:
            rows = clusters[cluster]
            ranked = rows[np.argsort(cost(state.pool.vectors[rows]).round(DISTANCE_DECIMALS), kind="stable")]
            remaining[cluster] = ranked[state.available[ranked]][::-1].tolist()
        if remaining[cluster]:
            picks.append(remaining[cluster].pop())
            heapq.heappush(queue, (label_count + 1, cluster))
    return picks


class KMeans(Selector):
    """Makes one cluster per label, existing or new, and picks the centres of those without a label."""

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        clusters = pool_clusters(state, len(state.labelled) + count)
        return pick_from_clusters(clusters, state, count, distances_to_centre)


class TypiClust(Selector):
    """Picks the densest point of each cluster: the one with the least mean distance to its neighbours."""

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        clusters = pool_clusters(state, min(len(state.labelled) + count, MAX_CLUSTERS))
        large = [rows for rows in clusters if len(rows) > SMALL_CLUSTER_SIZE]
        picks = pick_from_clusters(large, state, count, _mean_neighbour_distances)
        # Small clusters are used only when the large ones have no rows left.
        small = clusters[len(large) :]
        return picks + pick_from_clusters(small, state, count - len(picks), _mean_neighbour_distances)


def _mean_neighbour_distances(vectors: Vectors) -> Scores:
    neighbours = nearest_neighbours(vectors, TYPICAL_NEIGHBOURS, np.arange(len(vectors)))
    total = np.zeros(len(vectors))
    for column in neighbours.T:
        total += np.linalg.norm(vectors - vectors[column], axis=1)
    total /= max(1, neighbours.shape[1])
    return total
