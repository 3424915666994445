"""The shape of a test sample, and resamples of it that keep each unit whole."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.hashing import generator

Values = NDArray[np.float64]

MOST_RESAMPLES, FEWEST_RESAMPLES = 1000, 200
_MOST_COUNTS = 20_000_000


class Sample:
    """Row i lies in `units[i]` (a dialogue, a reviewer, or itself) and in each of `groups[i]`.

    A group or unit with fewer than `smallest` rows gets no score of its own.
    """

    def __init__(
        self,
        units: Sequence[str],
        weights: Sequence[float],
        groups: Sequence[Sequence[str]],
        group_names: Sequence[str],
        smallest: int,
    ) -> None:
        numbers = {unit: number for number, unit in enumerate(dict.fromkeys(units))}
        self.unit_of = np.array([numbers[unit] for unit in units])
        self.unit_rows = np.bincount(self.unit_of)
        self.weights = np.array(weights, dtype=np.float64)
        self.smallest = smallest
        self.group_names = group_names
        position = {name: number for number, name in enumerate(group_names)}
        rows = [row for row, own in enumerate(groups) for _ in own]
        columns = [position[name] for own in groups for name in own]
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
        """How often each unit is drawn: once in line 0, which is the sample itself, and then at random."""
        resamples = min(MOST_RESAMPLES, max(FEWEST_RESAMPLES, _MOST_COUNTS // self.units))
        draw = generator(0, "resamples")
        counts = np.ones((1 + resamples, self.units))
        for line in counts[1:]:
            line[:] = np.bincount(draw.integers(self.units, size=self.units), minlength=self.units)
        return counts

    def totals(self, values: Values | csr_array) -> Values:
        """The weighted sum of the rows' values (or of each column of them), for each line of `counts`."""
        totals: Values = self.counts @ (self._by_unit @ values)
        return totals
