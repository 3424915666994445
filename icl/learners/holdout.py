"""A hold-out, and the batches of the pool that its rows stand for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from icl.core.records import Example, Output
from icl.embedding.graph import Indices
from icl.embedding.sample import text_hashes

#: The batch of a text that is not in the pool.
OUTSIDE = -1


@dataclass(frozen=True, eq=False)
class Batches:
    """Texts that joined the pool together are a batch, numbered from 0. They may differ from the others.

    `hashes` are the sorted `text_hashes` of the pool's distinct texts. A pool of one batch needs none.
    """

    hashes: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    numbers: Indices = field(default_factory=lambda: np.empty(0, np.intp))

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """Each batch's share of the pool."""
        return np.bincount(self.numbers) / len(self.numbers) if len(self.numbers) else np.ones(1)

    def of(self, examples: Sequence[Example]) -> Indices:
        return self.of_hashes(text_hashes(examples)) if len(self.hashes) else np.zeros(len(examples), np.intp)

    def of_hashes(self, hashes: NDArray[np.int64]) -> Indices:
        if not len(self.hashes):
            return np.zeros(len(hashes), np.intp)
        rows = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        return np.where(self.hashes[rows] == hashes, self.numbers[rows], OUTSIDE)

    def weights(self, numbers: Indices) -> NDArray[np.float64]:
        """For random rows of these batches, the share of the pool that each stands for.

        They add up to less than 1 if a batch has no row. Rows outside the pool count only if all are.
        """
        if (numbers == OUTSIDE).all():
            return np.full(len(numbers), 1 / max(len(numbers), 1))
        counts = np.bincount(numbers[numbers != OUTSIDE], minlength=len(self.shares))
        return np.where(numbers == OUTSIDE, 0, (self.shares / np.maximum(counts, 1))[numbers])


@dataclass(frozen=True)
class Holdout:
    """Random rows of the pool, which no model learns from. One that was skipped has the output None."""

    rows: Sequence[tuple[Example, Output | None]] = ()
    #: Why it may flatter a model.
    caveats: Sequence[str] = ()
    batches: Batches = field(default_factory=Batches)

    @cached_property
    def row_batches(self) -> Indices:
        return self.batches.of([example for example, _ in self.rows])
