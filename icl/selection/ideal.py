"""IDEAL (Zhang et al., 2024): the points from which influence spreads furthest over the neighbour graph."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt, validate_call
from scipy.sparse import csr_array, eye_array, hstack

from icl.core.hashing import generator
from icl.selection.loop import SelectionState, Selector


class Ideal(Selector):
    """Greedily maximises the mean number of points that the labelled reach, over independent cascades.

    An edge to one of the `k` nearest is live with its cosine over the sum of the point's k cosines.
    The live edges are drawn once, which makes this a coverage problem.
    """

    nested = True

    @validate_call
    def __init__(self, *, k: PositiveInt = 10, cascades: PositiveInt = 10) -> None:
        self.k = k
        self.cascades = cascades

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        reach = hstack(list(map(_reachable, self.live_edges(state))), format="csr", dtype=np.int64)
        reached_by = reach.T.tocsr()
        gains, is_open = reach.sum(axis=1), np.ones(reach.shape[1], dtype=bool)

        def cover(row: int) -> None:
            reached = reach.indices[reach.indptr[row] : reach.indptr[row + 1]]
            np.subtract.at(gains, reached_by[reached[is_open[reached]]].indices, 1)
            is_open[reached] = False

        for row in state.labelled:
            cover(row)
        available, picks = state.available.copy(), []
        for _ in range(count):
            picks.append(int(np.where(available, gains, -1).argmax()))
            available[picks[-1]] = False
            cover(picks[-1])
        return picks

    def live_edges(self, state: SelectionState) -> list[csr_array]:
        """A graph for each cascade."""
        vectors, near = state.pool.vectors, state.pool.graph(self.k).votes_for
        weights = np.zeros(near.shape)
        for at, column in enumerate(near.T):
            weights[:, at] = np.maximum(np.einsum("ij,ij->i", vectors, vectors[column]), 0)
        rng, graphs = generator(state.seed, "cascades"), []
        for _ in range(self.cascades):
            sources, places = np.nonzero(rng.random(near.shape) * weights.sum(axis=1)[:, None] < weights)
            edges = np.ones(len(sources), dtype=bool), (sources, near[sources, places])
            graphs.append(csr_array(edges, shape=(len(near), len(near))))
        return graphs


def _reachable(edges: csr_array) -> csr_array:
    """Row u marks u and all that a path leads to from it."""
    reached = frontier = eye_array(edges.shape[0], dtype=bool, format="csr")
    while frontier.nnz:
        frontier = (frontier @ edges) > reached
        reached = reached + frontier
    return reached
