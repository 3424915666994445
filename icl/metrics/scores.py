"""Aggregates per-example scores into metrics, on a test sample and on resamples that keep each unit whole.

Each metric is an array: its value on the test sample, then on each resample. It is NaN where there
are too few rows to compute it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.hashing import generator
from icl.core.records import Output

Values = NDArray[np.float64]
#: The name of a tag or a field, and the field's value.
Item = tuple[str, Hashable]
ItemsOf = Callable[[Output], Sequence[Item]]

MACRO_F1 = "macro_f1"
WORST_GROUP, P10 = "worst_group_", "p10_"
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


def mean(sample: Sample, example_scores: Values) -> Values:
    """Return the weighted mean of the per-example scores."""
    return sample.totals(example_scores) / sample.totals(np.ones(len(example_scores)))


def macro_f1(sample: Sample, outputs: Sequence[str | None], golds: Sequence[str]) -> Values:
    """Return the mean of 2 TP / (2 TP + FP + FN) over the classes that are gold or predicted."""
    classes = {label: number for number, label in enumerate(dict.fromkeys([*golds, *filter(None, outputs)]))}

    def one_hot(labels: Sequence[str | None]) -> csr_array:
        pairs = [(row, classes[label]) for row, label in enumerate(labels) if label]
        rows, columns = np.array(pairs, int).reshape(-1, 2).T
        return csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(labels), len(classes)))

    true, predicted = one_hot(golds), one_hot(outputs)
    scores: Values = np.nanmean(
        ratio(2 * sample.totals(true * predicted), sample.totals(true + predicted)), 1
    )
    return scores


def by_group(sample: Sample, example_scores: Values) -> Values:
    """Return each group's mean score, with one column per group."""
    scores = ratio(sample.totals(sample.members * example_scores[:, None]), sample.totals(sample.members))
    scores[:, sample.group_rows < sample.smallest] = np.nan
    return scores


def worst_group(sample: Sample, example_scores: Values) -> Values:
    """Return the lowest mean score of any group."""
    worst: Values = np.fmin.reduce(by_group(sample, example_scores), axis=1, initial=np.nan)
    return worst


def tenth_percentile(sample: Sample, example_scores: Values) -> Values:
    """Return the 10th percentile of the units' mean scores, linearly interpolated."""
    means = np.bincount(sample.unit_of, example_scores) / sample.unit_rows
    order = np.argsort(means)
    order = order[sample.unit_rows[order] >= sample.smallest]
    if not len(order):
        return np.full(len(sample.counts), np.nan)
    weights = (np.bincount(sample.unit_of, sample.weights) / sample.unit_rows)[order]
    cumulative = np.cumsum(sample.counts[:, order] * (weights / weights.mean()), axis=1)
    position = (cumulative[:, -1] - 1) / 10

    def mean_at_rank(rank: Values) -> Values:
        index = (cumulative <= rank[:, None] + 1e-9).sum(axis=1)
        values: Values = means[order][np.minimum(index, len(order) - 1)]
        return values

    below, above = mean_at_rank(np.floor(position)), mean_at_rank(np.ceil(position))
    return np.where(cumulative[:, -1] > 0, below + (above - below) * (position % 1), np.nan)


def ratio(numerator: Values, denominator: Values) -> Values:
    """NaN where the denominator is 0."""
    ratios: Values = np.divide(
        numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0
    )
    return ratios


class NameScore(NamedTuple):
    """The scores of one tag or field, which the gold outputs have `support` times. NaN if undefined."""

    name: str
    precision: float
    recall: float
    f1: float
    support: int


class ItemCounts:
    """For each row and name, how many items are predicted, gold, and both. A missing output has none."""

    def __init__(self, items_of: ItemsOf, outputs: Sequence[Output | None], golds: Sequence[Output]) -> None:
        predicted = [Counter([] if output is None else items_of(output)) for output in outputs]
        gold = [Counter(items_of(output)) for output in golds]
        self._columns = {
            name: column
            for column, name in enumerate(dict.fromkeys(name for row in gold + predicted for name, _ in row))
        }
        self._predicted, self._gold = self._matrix(predicted), self._matrix(gold)
        self._right = self._matrix([one & other for one, other in zip(predicted, gold, strict=True)])

    def micro_f1(self, sample: Sample) -> Values:
        """2 TP / (2 TP + FP + FN) over all items, on the sample and its resamples. 0 if there are none."""
        return np.nan_to_num(ratio(*map(sample.totals, self.f1_terms())))

    def f1_terms(self) -> tuple[Values, Values]:
        """Each row's part of the numerator of `micro_f1`, and of its denominator."""
        return 2 * self._right.sum(axis=1), (self._predicted + self._gold).sum(axis=1)

    def macro_f1(self, sample: Sample) -> Values:
        """The mean F1 of the names that are gold or predicted."""
        by_name = ratio(2 * sample.totals(self._right), sample.totals(self._predicted + self._gold))
        scores: Values = np.nansum(by_name, axis=1) / np.maximum((~np.isnan(by_name)).sum(axis=1), 1)
        return scores

    def by_name(self, weights: Values) -> list[NameScore]:
        right, predicted, gold = (weights @ counts for counts in (self._right, self._predicted, self._gold))
        scores = ratio(right, predicted), ratio(right, gold), ratio(2 * right, predicted + gold)
        support = self._gold.sum(axis=0).astype(int)
        return list(map(NameScore, self._columns, *(column.tolist() for column in (*scores, support))))

    def _matrix(self, rows: Sequence[Counter[Item]]) -> csr_array:
        entries = [
            (row, self._columns[name]) for row, items in enumerate(rows) for name, _ in items.elements()
        ]
        indices = np.array(entries, int).reshape(-1, 2).T
        return csr_array((np.ones(len(entries)), tuple(indices)), shape=(len(rows), len(self._columns)))
