"""The default: clusters of the smoothed pool, and from each the point nearest to its unsmoothed mean."""

from collections.abc import Sequence

import numpy as np

from icl.core.hashing import generator
from icl.retrieval.geometry import Vectors, l2_normalize
from icl.retrieval.smoothing import neighbour_count, smooth_over_graph
from icl.selection.clustered import visit
from icl.selection.clusters import distances_to_centre, k_means
from icl.selection.loop import SelectionState, Selector

#: Clustering in so many directions loses little, and keeps a wide pool's copies small.
DIRECTIONS = 128
#: More labels than this get no more clusters, which would make a few picks cost labels times rows.
MOST_COUNTED_LABELS = 1000
#: Further tries help most where the clusters are few, and there they are cheap.
MOST_TRIES = 10
TRIED_DISTANCES = 1_200_000


class Auto(Selector):
    """There is a cluster for each label, old or new. The largest of those without one get the picks."""

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        pool = state.pool
        neighbours = pool.graph(neighbour_count(len(pool))).votes_for
        smoothed = smooth_over_graph(_in_main_directions(pool.vectors), neighbours)
        wanted = min(min(len(state.labelled), MOST_COUNTED_LABELS) + count, len(pool))
        tries = min(max(TRIED_DISTANCES // (wanted * len(pool)), 1), MOST_TRIES)
        clusters = k_means(smoothed, wanted, generator(state.seed, "clusters"), tries)
        return visit(clusters, state, count, distances_to_centre)


def _in_main_directions(vectors: Vectors) -> Vectors:
    if min(vectors.shape) <= DIRECTIONS:
        return vectors
    _, directions = np.linalg.eigh(vectors.T @ vectors)
    projected = vectors @ directions[:, -DIRECTIONS:]
    return l2_normalize(projected, out=projected)
