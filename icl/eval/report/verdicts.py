"""Gives comparisons their verdicts, and says what design would settle those that stay open."""

from collections.abc import Sequence
from dataclasses import replace

from icl.eval.report.grouping import group_by
from icl.eval.report.records import BETTER, WORSE, Comparison, Metric
from icl.metrics.intervals import ALPHA, VarianceComponents, holm, replicates_to_detect


def with_verdicts(comparisons: Sequence[Comparison], metric: Metric) -> list[Comparison]:
    """The comparisons in the same order, each with its p-value after Holm's correction, and its verdict.

    The overall ones carry the conclusion, so they are corrected as one family. Those at a single budget of a
    curve are corrected across all that have the same reference.
    """
    decided = {}
    for family in group_by(comparisons, lambda row: None if row.overall else row.reference).values():
        p_values = holm([row.variance.p_value(row.gap) if row.variance else 1.0 for row in family])
        for row, p in zip(family, p_values, strict=True):
            decided[row.setting] = _decide(row, p, metric, ALPHA / len(family))
    return [decided[row.setting] for row in comparisons]


def _decide(row: Comparison, p: float, metric: Metric, strictest_alpha: float) -> Comparison:
    if row.variance is None:
        return row
    if p < ALPHA:
        is_better = (row.gap > 0) != metric.lower_is_better
        return replace(row, p=p, verdict=BETTER if is_better else WORSE)
    # A gap near 0 can never be confirmed, but a larger one can be ruled out.
    gap = max(abs(row.gap), row.variance.margin() / 3)
    row = replace(row, p=p)
    row = _with_seeds_to_settle(row, gap, strictest_alpha)
    return _with_replicates_to_settle(row, gap, strictest_alpha)


def _with_seeds_to_settle(row: Comparison, gap: float, alpha: float) -> Comparison:
    if not isinstance(row.variance, VarianceComponents):
        return row
    size = row.variance.size_to_detect(gap, alpha)
    if size is None:
        return row
    return replace(
        row, gap_to_settle=gap, seeds_to_settle=size.seeds, rows_to_settle=size.row_multiple * row.n
    )


def _with_replicates_to_settle(row: Comparison, gap: float, alpha: float) -> Comparison:
    one = row.one_replicate
    if one is None or not (count := replicates_to_detect(gap, one.variance, alpha, one.already_run + 1)):
        return row
    return replace(
        row,
        gap_to_settle=gap,
        replicates_to_settle=count,
        test_size_to_settle=count * one.rows,
        calls_to_settle=count * one.calls,
    )
