"""One point from each cluster of the pool: k-means, and TypiClust (Hacohen et al., 2022)."""

import heapq
from collections.abc import Callable, Sequence

import numpy as np

from icl.core.hashing import generator
from icl.retrieval.geometry import Vectors
from icl.retrieval.graph import Indices, nearest_neighbours
from icl.selection.active import Scores
from icl.selection.clusters import distances_to_centre, k_means
from icl.selection.loop import SelectionState, Selector

MOST_CLUSTERS = 500
LARGEST_IGNORED = 5
TYPICAL_NEIGHBOURS = 20
# Distances that differ by less are equal but for rounding.
DIGITS = 6


def pool_clusters(state: SelectionState, count: int) -> list[Indices]:
    vectors = state.pool.vectors
    return k_means(vectors, min(count, len(vectors)), generator(state.seed, "clusters"))


def visit(
    clusters: Sequence[Indices], state: SelectionState, count: int, cost: Callable[[Vectors], Scores]
) -> list[int]:
    """Up to `count` rows: each the cheapest that is left in the cluster with the fewest labels.

    Of such clusters the earlier one goes first.
    """
    is_labelled = np.isin(np.arange(len(state.pool)), state.labelled)
    queue = [(int(is_labelled[rows].sum()), number) for number, rows in enumerate(clusters)]
    heapq.heapify(queue)
    left: dict[int, list[int]] = {}
    picks: list[int] = []
    while queue and len(picks) < count:
        labels, number = heapq.heappop(queue)
        if number not in left:
            rows = clusters[number]
            ranked = rows[np.argsort(cost(state.pool.vectors[rows]).round(DIGITS), kind="stable")]
            left[number] = ranked[state.available[ranked]][::-1].tolist()
        if left[number]:
            picks.append(left[number].pop())
            heapq.heappush(queue, (labels + 1, number))
    return picks


class KMeans(Selector):
    """A cluster for each label, old or new, and from those without one the point nearest to the centre."""

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        return visit(pool_clusters(state, len(state.labelled) + count), state, count, distances_to_centre)


class TypiClust(Selector):
    """From each cluster, the point with the least mean distance to its nearest in that cluster."""

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        clusters = pool_clusters(state, min(len(state.labelled) + count, MOST_CLUSTERS))
        large = [rows for rows in clusters if len(rows) > LARGEST_IGNORED]
        picks = visit(large, state, count, _mean_neighbour_distances)
        # The small ones serve only when the others have nothing left.
        return picks + visit(clusters[len(large) :], state, count - len(picks), _mean_neighbour_distances)


def _mean_neighbour_distances(vectors: Vectors) -> Scores:
    near = nearest_neighbours(vectors, TYPICAL_NEIGHBOURS, np.arange(len(vectors)))
    total = np.zeros(len(vectors))
    for column in near.T:
        total += np.linalg.norm(vectors - vectors[column], axis=1)
    total /= max(1, near.shape[1])
    return total
