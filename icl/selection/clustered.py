"""Methods that pick one point per cluster of the pool: k-means and TypiClust (Hacohen et al., 2022)."""

import heapq
from collections.abc import Callable, Sequence

import numpy as np

from icl.core.hashing import generator
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices, nearest_neighbours
from icl.selection.active import Scores
from icl.selection.clusters import distances_to_centre, k_means
from icl.selection.selector import Selector
from icl.selection.state import SelectionState

#: TypiClust's settings: its most clusters, the size up to which it avoids one, and the neighbours that
#: measure a point's density.
MAX_CLUSTERS = 500
SMALL_CLUSTER_SIZE = 5
TYPICAL_NEIGHBOURS = 20
# Distances are rounded to this many decimals, so that floating-point error does not decide ties.
DISTANCE_DECIMALS = 6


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
        return pick_from_clusters(
            pool_clusters(state, len(state.labelled) + count), state, count, distances_to_centre
        )


class TypiClust(Selector):
    """Picks the densest point of each cluster: the one with the least mean distance to its neighbours."""

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        clusters = pool_clusters(state, min(len(state.labelled) + count, MAX_CLUSTERS))
        large = [rows for rows in clusters if len(rows) > SMALL_CLUSTER_SIZE]
        picks = pick_from_clusters(large, state, count, _mean_neighbour_distances)
        # Small clusters are used only when the large ones have no rows left.
        return picks + pick_from_clusters(
            clusters[len(large) :], state, count - len(picks), _mean_neighbour_distances
        )


def _mean_neighbour_distances(vectors: Vectors) -> Scores:
    neighbours = nearest_neighbours(vectors, TYPICAL_NEIGHBOURS, np.arange(len(vectors)))
    total = np.zeros(len(vectors))
    for column in neighbours.T:
        total += np.linalg.norm(vectors - vectors[column], axis=1)
    total /= max(1, neighbours.shape[1])
    return total
