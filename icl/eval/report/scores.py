"""The frame of scores, with a row for each setting and metric. The rest of the report is a function of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pandas import DataFrame

from icl.eval.report.cells import ScoredRows
from icl.eval.report.columns import CURVE, PUBLIC_COLUMNS, SETTING, Metric
from icl.eval.report.frames import Row, group_by, make_frame, rows_of
from icl.eval.report.stored import StoredTask
from icl.eval.report.trials import Replicates, Seeds, Trials, shared_seeds, spread
from icl.eval.study import MEAN

COLUMNS = (
    *PUBLIC_COLUMNS["scores"],
    # As for a cell.
    *("initial", "takes_whole_pool", "selection", "selection_rows_read"),
    # The `Trials` that it is the mean of, and the `Variance` of that mean, if there is one.
    *("trials", "variance"),
)


def score_settings(cells: DataFrame, run: StoredTask) -> DataFrame:
    """Each setting's mean over its finished trials, in each metric that they can give."""
    records, by_setting = [], group_by(rows_of(cells), *SETTING)
    for metric in run.metrics:
        for own in by_setting.values():
            if (trials := _trials(own, metric, run)).seeds:
                first = own[0]
                estimate = mean_score([trials], is_zero_shot=first.budget == 0)
                takes_whole_pool = any(cell.takes_whole_pool for cell in own)
                records.append(first._asdict() | estimate | {"takes_whole_pool": takes_whole_pool})
    return make_frame(records, COLUMNS)


def mean_score(curve: Sequence[Trials], *, is_zero_shot: bool = False) -> dict[str, Any]:
    """The score of one setting, or the mean over the budgets of one learning curve, with its interval."""
    first, seeds = curve[0], shared_seeds(curve)
    resampled = np.mean([trials.resampled(seeds) for trials in curve], axis=0)
    mean = float(resampled[:, 0].mean())
    # A zero-shot prompt runs with one seed: no seed changes it, so a second would be a copy of the first.
    variance = first.variance(resampled[[0, 0]] if is_zero_shot and len(resampled) == 1 else resampled, seeds)
    low = high = None
    if variance:
        margins = first.margins(mean, variance) if len(curve) == 1 else (variance.margin(), variance.margin())
        low, high = first.metric.interval(mean, *margins)
    return {
        "metric": first.metric.name,
        "mean": mean,
        "low": low,
        "high": high,
        "seeds": len(seeds),
        "n": len(first.test.sample_of(seeds).weights),
        "trials": first,
        "variance": variance,
        **spread(np.mean([trials.own_scores(seeds) for trials in curve], axis=0), first.metric),
    }


def complete_rounds(scores: DataFrame, round_budgets: Sequence[int]) -> list[list[Row]]:
    """For active learning: the curves that have a score after each of rounds 1 to n."""
    after_rounds = [row for row in rows_of(scores) if row.budget in round_budgets]
    return [
        curve
        for curve in group_by(after_rounds, *CURVE).values()
        if len(curve) == len(round_budgets) > 1 and shared_seeds([row.trials for row in curve])
    ]


def mean_over_rounds(curves: Sequence[Sequence[Row]]) -> DataFrame:
    records = (
        curve[-1]._asdict() | mean_score([row.trials for row in curve]) | {"budget": MEAN} for curve in curves
    )
    return make_frame(records, COLUMNS)


def score_groups(scores: DataFrame) -> DataFrame:
    """Each setting's mean score on each group of test rows. None if the group is too small to score."""
    records = []
    for row in _one_for_each_setting(scores):
        sample = row.trials.sample
        if sample.group_names:
            means = np.mean(row.trials.group_scores(), axis=0).tolist()
            for group, mean, size in zip(sample.group_names, means, sample.group_rows.tolist(), strict=True):
                records.append(row._asdict() | {"group": group, "value": _none_if_nan(mean), "n": size})
    return make_frame(records, PUBLIC_COLUMNS["groups"])


def score_items(scores: DataFrame, run: StoredTask) -> DataFrame:
    """Each setting's scores on each tag or field, with the rows of all its trials counted together."""
    records = []
    for row in _one_for_each_setting(scores):
        by_seed, test = row.trials.rows, row.trials.test
        scored = ScoredRows.joined(list(by_seed.values()))
        if (counts := run.task.output_type.item_counts(scored.outputs, scored.golds)) is None:
            break
        weights = np.array([test_row["weight"] for seed in by_seed for test_row in test.scored_by(seed)])
        # Seeds all score the same rows.
        repeats = 1 if run.replicates else len(by_seed)
        for item in sorted(counts.by_name(weights)):
            figures = {name: _none_if_nan(getattr(item, name)) for name in ("precision", "recall", "f1")}
            records.append(row._asdict() | figures | {"name": item.name, "support": item.support // repeats})
    return make_frame(records, PUBLIC_COLUMNS["breakdown"])


def _trials(cells: Sequence[Row], metric: Metric, run: StoredTask) -> Trials:
    test, rows = run.tests[cells[0].test_set], {cell.seed: cell.scored for cell in cells}
    by_seed = {cell.seed: cell.resampled[metric.name] for cell in cells if metric.name in cell.resampled}
    if not run.replicates:
        return Seeds(metric, test, by_seed, rows)
    if metric.is_external and len(cells) == run.replicates:
        pooled = run.external_scores([cell.key for cell in cells], metric)
        return Replicates(metric, test, by_seed, rows, pooled)
    return Replicates(metric, test, by_seed, rows)


def _one_for_each_setting(scores: DataFrame) -> list[Row]:
    """The rows of a metric that every setting has, as it does a plain mean."""
    return max(group_by(rows_of(scores), "metric").values(), key=len, default=[])


def _none_if_nan(value: float) -> float | None:
    return None if math.isnan(value) else value
