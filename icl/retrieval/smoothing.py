"""Moving vectors towards their neighbours in the pool, which brings out its clusters."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.arrays import allocate, blocks
from icl.retrieval.geometry import Vectors, l2_normalize

OWN_SHARE = 0.3
NEIGHBOURS = 15
#: In a small pool, fewer rows are of a row's own kind.
ROWS_PER_NEIGHBOUR = 50
#: A neighbour's weight rises from 0 to 1 over this much cosine, so that rounding and ties decide nothing.
RAMP = 0.01


def neighbour_count(rows: int) -> int:
    return min(NEIGHBOURS, rows // ROWS_PER_NEIGHBOUR)


def smooth_over_graph(vectors: Vectors, neighbours: NDArray[np.int32]) -> Vectors:
    """Two rounds of z = unit(0.3 x + 0.7 unit(the sum of the neighbours' z)), from z = x."""
    (size, width), k, current = vectors.shape, neighbours.shape[1], vectors
    for _ in range(2):
        following = allocate(size, width, np.float32)
        for rows in blocks(size, width):
            near = neighbours[rows]
            marks = np.ones(near.size, dtype=np.float32), near.ravel(), np.arange(len(near) + 1) * k
            following[rows] = _mix(
                vectors[rows], l2_normalize(csr_array(marks, shape=(len(near), size)) @ current)
            )
        current = following
    return current


class Smoother:
    """The same two rounds for any vector, over anchors from the pool. `pulls` are their first round."""

    def __init__(self, anchors: Vectors, pulls: Vectors) -> None:
        self.arrays = {"anchors": anchors, "pulls": pulls}
        self._anchors, self._pulls = anchors, pulls

    @classmethod
    def over(cls, anchors: Vectors) -> Self:
        return cls(anchors, cls(anchors, anchors)(anchors))

    @classmethod
    def stored(cls, arrays: Mapping[str, Vectors], width: int) -> Self:
        if arrays.keys() != {"anchors", "pulls"} or not all(
            array.shape[1:] == (width,) and len(array) == len(arrays["anchors"]) and np.isfinite(array).all()
            for array in arrays.values()
        ):
            raise ValueError("these are not the arrays of a smoother")
        return cls(**arrays)

    def strength(self, labels: int) -> float:
        """Once every neighbourhood can have a label of its own, smoothing only blurs."""
        k = neighbour_count(len(self._anchors))
        return max(0.0, 1 - labels * k / len(self._anchors)) if k else 0.0

    def __call__(self, vectors: Vectors) -> Vectors:
        k, smoothed = neighbour_count(len(self._anchors)), np.empty_like(vectors)
        for rows in blocks(len(vectors), len(self._anchors)):
            cosines = vectors[rows] @ self._anchors.T
            near = np.argpartition(cosines, -k - 1, axis=1)[:, -k - 1 :]
            best = np.take_along_axis(cosines, near, axis=1)
            weights = np.minimum((best - best[:, :1]) / RAMP, 1)
            pulls = l2_normalize(np.einsum("ik,ikj->ij", weights, self._pulls[near]))
            # Where all neighbours tie, their weights are mere rounding.
            smoothed[rows] = _mix(vectors[rows], pulls * np.minimum(weights.sum(axis=1, keepdims=True), 1))
        return smoothed


def _mix(own: Vectors, pull: Vectors) -> Vectors:
    return l2_normalize(OWN_SHARE * own + (1 - OWN_SHARE) * pull)
