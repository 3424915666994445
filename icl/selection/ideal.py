"""IDEAL (Zhang et al., 2024), which picks the points whose influence spreads furthest over the graph."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt
from scipy.sparse import csr_array, eye_array, hstack

from icl.core.hashing import generator
from icl.core.registry import with_settings
from icl.selection.selector import Selector
from icl.selection.state import SelectionState


@with_settings
class Ideal(Selector):
    """Greedily maximises the mean number of points reached from the labelled ones in independent cascades.

    In each cascade, the edge to each of a point's `k` nearest neighbours is live with a probability of its
    cosine divided by the sum of the k cosines. The live edges are drawn once, which makes this a maximum
    coverage problem.
    """

    nested = True

    k: PositiveInt = 10
    cascades: PositiveInt = 10

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        reach = hstack(list(map(_reachable, self.live_edges(state))), format="csr", dtype=np.int64)
        reached_by = reach.T.tocsr()
        gains = reach.sum(axis=1)
        uncovered = np.ones(reach.shape[1], dtype=bool)

        def cover(row: int) -> None:
            reached = reach.indices[reach.indptr[row] : reach.indptr[row + 1]]
            np.subtract.at(gains, reached_by[reached[uncovered[reached]]].indices, 1)
            uncovered[reached] = False

        for row in state.labelled:
            cover(row)
        available = state.available.copy()
        picks = []
        for _ in range(count):
            picks.append(int(np.where(available, gains, -1).argmax()))
            available[picks[-1]] = False
            cover(picks[-1])
        return picks

    def live_edges(self, state: SelectionState) -> list[csr_array]:
        """Draw the graph of live edges for each cascade."""
        vectors = state.pool.vectors
        neighbours = state.pool.graph(self.k).votes_for
        weights = np.zeros(neighbours.shape)
        for position, column in enumerate(neighbours.T):
            weights[:, position] = np.maximum(np.einsum("ij,ij->i", vectors, vectors[column]), 0)
        rng = generator(state.seed, "cascades")
        graphs = []
        for _ in range(self.cascades):
            sources, positions = np.nonzero(
                rng.random(neighbours.shape) * weights.sum(axis=1)[:, None] < weights
            )
            edges = np.ones(len(sources), dtype=bool), (sources, neighbours[sources, positions])
            graphs.append(csr_array(edges, shape=(len(neighbours), len(neighbours))))
        return graphs


def _reachable(edges: csr_array) -> csr_array:
    """Return a matrix whose row u marks u and every node that can be reached from u."""
    reached = frontier = eye_array(edges.shape[0], dtype=bool, format="csr")
    while frontier.nnz:
        frontier = (frontier @ edges) > reached
        reached = reached + frontier
    return reached
