"""`auto` picks one central point from each cluster of the smoothed pool."""

from collections.abc import Sequence

import numpy as np

from icl.core.hashing import generator
from icl.embedding.geometry import Vectors, l2_normalize
from icl.embedding.graph import EXACT_ROWS, Indices
from icl.embedding.pool import Pool
from icl.embedding.space import neighbour_count, smooth_over_graph
from icl.selection.clusters import distances_to_centre, k_means, pick_from_clusters
from icl.selection.selector import Selector
from icl.selection.state import SelectionState

#: Clustering in this many principal components loses little, and saves memory on wide vectors.
COMPONENTS = 128
#: Existing labels add at most this many clusters. Otherwise even a few picks would cost labels times rows.
MOST_COUNTED_LABELS = 1000
#: A larger pool is clustered on a random sample, for which the graph is still exact. That loses less than an
#: approximate graph of all rows.
SAMPLE_ROWS = EXACT_ROWS
MIN_ROWS_PER_CLUSTER = 50
#: Restarts of k-means help most when there are few clusters, which is also when they are cheap.
MAX_RESTARTS = 10
#: Restarts times clusters times rows stays under this, unless a single run is over it.
RESTART_DISTANCE_BUDGET = 1_200_000


class Auto(Selector):
    """Clusters the smoothed vectors, and picks the point nearest to each cluster's unsmoothed mean.

    There is one cluster per label, existing or new. The largest clusters without a label get the picks.
    """

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        cluster_count = min(min(len(state.labelled), MOST_COUNTED_LABELS) + count, len(state.pool))
        sample_size = max(SAMPLE_ROWS, MIN_ROWS_PER_CLUSTER * cluster_count)
        if len(state.pool) <= sample_size:
            return _pick_centres(state, count, cluster_count)
        rows = _sample_rows(state, count, sample_size)
        return [int(rows[row]) for row in _pick_centres(_restricted(state, rows), count, cluster_count)]


def _pick_centres(state: SelectionState, count: int, cluster_count: int) -> list[int]:
    pool = state.pool
    neighbours = pool.graph(neighbour_count(len(pool))).votes_for
    smoothed = smooth_over_graph(_in_main_directions(pool.vectors), neighbours)
    restarts = min(max(RESTART_DISTANCE_BUDGET // (cluster_count * len(pool)), 1), MAX_RESTARTS)
    clusters = k_means(smoothed, cluster_count, generator(state.seed, "clusters"), restarts)
    return pick_from_clusters(clusters, state, count, distances_to_centre)


def _sample_rows(state: SelectionState, count: int, size: int) -> Indices:
    """Random rows, with the labelled ones and enough available ones. A copy is given as its first row."""
    order = generator(state.seed, "auto sample").permutation(len(state.pool))
    needed = np.concatenate([np.array(state.labelled, np.intp), order[state.available[order]][:count]])
    others = order[~np.isin(order, needed)][: max(size - len(needed), size // 2)]
    return np.sort(state.pool.first_copy[np.concatenate([needed, others])])


def _restricted(state: SelectionState, rows: Indices) -> SelectionState:
    """The state of a pool that has only these rows."""
    pool = Pool(state.pool.vectors_of(rows), rows.tolist(), np.zeros_like(state.pool.mean))
    labelled = np.searchsorted(rows, state.pool.first_copy[list(state.labelled)]).tolist()
    excluded = np.flatnonzero(~state.available[rows]).tolist()
    return SelectionState(pool, labelled, {}, state.seed, excluded=excluded)


def _in_main_directions(vectors: Vectors) -> Vectors:
    """Project the vectors onto their top principal components, and normalise them again."""
    if min(vectors.shape) <= COMPONENTS:
        return vectors
    _, eigenvectors = np.linalg.eigh(vectors.T @ vectors)
    projected = vectors @ eigenvectors[:, -COMPONENTS:]
    return l2_normalize(projected, out=projected)
