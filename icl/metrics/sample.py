"""Describes a test sample, and makes resamples of it that keep each unit whole."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.hashing import generator

Values = NDArray[np.float64]

MAX_RESAMPLES, FEWEST_RESAMPLES = 1000, 200
_MAX_COUNT_ELEMENTS = 20_000_000


class Sample:
    """The units, weights and groups of a test sample's rows, and its resamples.

    Row i belongs to the unit `units[i]` (a dialogue, a reviewer, or the row itself) and to each group in
    `groups[i]`. A group or unit with fewer than `smallest` rows gets no score of its own.

    The resamples are a bootstrap over the units. If `replicates[i]` says which replicate scored row i, they
    are a jackknife instead: each leaves out one replicate.
    """

    def __init__(
        self,
        units: Sequence[str],
        weights: Sequence[float],
        groups: Sequence[Sequence[str]],
        group_names: Sequence[str],
        smallest: int,
        replicates: Sequence[int] | None = None,
    ) -> None:
        unit_index = {unit: number for number, unit in enumerate(dict.fromkeys(units))}
        self.unit_of = np.array([unit_index[unit] for unit in units])
        self.unit_rows = np.bincount(self.unit_of)
        self.weights = np.array(weights, dtype=np.float64)
        self.smallest = smallest
        self._replicates = replicates
        self.group_names = group_names
        group_index = {name: number for number, name in enumerate(group_names)}
        rows = [row for row, row_groups in enumerate(groups) for _ in row_groups]
        columns = [group_index[name] for row_groups in groups for name in row_groups]
        self.members = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(units), len(group_names)))
        self.group_rows = self.members.sum(axis=0).astype(int)
        self.group_units = np.bincount(
            [group for _, group in set(zip(self.unit_of[rows], columns, strict=True))],
            minlength=len(group_names),
        )
        self._by_unit = csr_array((self.weights, (self.unit_of, np.arange(len(units)))))

    @property
    def units(self) -> int:
        return len(self.unit_rows)

    @cached_property
    def counts(self) -> Values:
        """How often each unit (column) is drawn in each resample (row). Row 0 is the sample itself."""
        if self._replicates is not None:
            replicate_of_unit = np.empty(self.units)
            replicate_of_unit[self.unit_of] = self._replicates
            left_out = np.unique(self._replicates)
            # With one replicate, leaving it out would leave nothing.
            others = [replicate_of_unit != replicate for replicate in left_out] if len(left_out) > 1 else []
            return np.array([np.ones(self.units), *others], dtype=np.float64)
        resamples = min(MAX_RESAMPLES, max(FEWEST_RESAMPLES, _MAX_COUNT_ELEMENTS // self.units))
        rng = generator(0, "resamples")
        counts = np.ones((1 + resamples, self.units))
        for resample in counts[1:]:
            resample[:] = np.bincount(rng.integers(self.units, size=self.units), minlength=self.units)
        return counts

    def totals(self, values: Values | csr_array) -> Values:
        """Return the weighted sum of per-row values (or of each column of them) in each resample."""
        totals: Values = self.counts @ (self._by_unit @ values)
        return totals
