"""A cell's scores. Each is an array: its value on the test sample, then on each resample.

NaN stands for a score that the rows cannot give.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from icl.metrics.sample import Sample, Values

MACRO_F1 = "macro_f1"
WORST_GROUP, P10 = "worst_group_", "p10_"


def mean(sample: Sample, example_scores: Values) -> Values:
    return sample.totals(example_scores) / sample.totals(np.ones(len(example_scores)))


def macro_f1(sample: Sample, outputs: Sequence[str | None], golds: Sequence[str]) -> Values:
    """The mean of 2 TP / (2 TP + FP + FN) over the classes that are gold or predicted."""
    classes = {label: number for number, label in enumerate(dict.fromkeys([*golds, *filter(None, outputs)]))}

    def marks(labels: Sequence[str | None]) -> csr_array:
        rows, columns = np.array([(n, classes[x]) for n, x in enumerate(labels) if x], int).reshape(-1, 2).T
        return csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(labels), len(classes)))

    true, predicted = marks(golds), marks(outputs)
    scores: Values = np.nanmean(
        _ratio(2 * sample.totals(true * predicted), sample.totals(true + predicted)), 1
    )
    return scores


def by_group(sample: Sample, example_scores: Values) -> Values:
    """A column for each group."""
    scores = _ratio(sample.totals(sample.members * example_scores[:, None]), sample.totals(sample.members))
    scores[:, sample.group_rows < sample.smallest] = np.nan
    return scores


def worst_group(sample: Sample, example_scores: Values) -> Values:
    worst: Values = np.fmin.reduce(by_group(sample, example_scores), axis=1, initial=np.nan)
    return worst


def tenth_percentile(sample: Sample, example_scores: Values) -> Values:
    """Of the units' own means, linearly interpolated."""
    means = np.bincount(sample.unit_of, example_scores) / sample.unit_rows
    order = np.argsort(means)
    order = order[sample.unit_rows[order] >= sample.smallest]
    if not len(order):
        return np.full(len(sample.counts), np.nan)
    weights = (np.bincount(sample.unit_of, sample.weights) / sample.unit_rows)[order]
    ends = np.cumsum(sample.counts[:, order] * (weights / weights.mean()), axis=1)
    position = (ends[:, -1] - 1) / 10

    def at(rank: Values) -> Values:
        found: Values = means[order][np.minimum((ends <= rank[:, None] + 1e-9).sum(axis=1), len(order) - 1)]
        return found

    below, above = at(np.floor(position)), at(np.ceil(position))
    return np.where(ends[:, -1] > 0, below + (above - below) * (position % 1), np.nan)


def _ratio(above: Values, below: Values) -> Values:
    ratio: Values = np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)
    return ratio
