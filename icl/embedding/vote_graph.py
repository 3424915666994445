"""The directed graph in which each point votes for its k nearest neighbours."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.arrays import blocks


class VoteGraph:
    """Row v of `votes_for` lists the points that v votes for."""

    def __init__(self, votes_for: NDArray[np.int32]) -> None:
        self.votes_for = votes_for

    @cached_property
    def voters(self) -> csr_array:
        """The reverse graph: row u marks the points that vote for u."""
        size, k = self.votes_for.shape
        starts = np.arange(size + 1, dtype=np.int32 if size * k < 2**31 else np.int64) * k
        marks = np.ones(size * k, dtype=np.int8)
        return csr_array((marks, self.votes_for.ravel(), starts), shape=(size, size)).T.tocsr()

    def received(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each point, the summed weights of its voters."""
        size, k = self.votes_for.shape
        # In blocks, since SciPy copies the marks as float64 to multiply them.
        return np.concatenate([self.voters[rows] @ weights for rows in blocks(size, k)])

    def voters_of(self, point: int) -> NDArray[np.int32]:
        start, end = self.voters.indptr[point : point + 2]
        voters: NDArray[np.int32] = self.voters.indices[start:end]
        return voters
