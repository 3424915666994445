"""Compares each method with the baseline, and each model with the first, paired on trials and test rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from icl.eval.report.grouping import group_by
from icl.eval.report.records import Comparison, Metric, ModelGap, OneReplicate, Setting
from icl.eval.report.series import ReplicateSeries, Series, extremes, shared_seeds
from icl.eval.report.verdicts import with_verdicts
from icl.metrics.savings import labels_to_reach


@dataclass(frozen=True)
class _Pair:
    """A series, and the one that it is compared with."""

    subject: Series
    reference: Series

    def is_same_random_start(self, random_methods: Collection[str]) -> bool:
        """An active-learning method starts from the same labels as any other, and as `random`."""
        sides = self.subject, self.reference
        return any(side.initial for side in sides) and all(
            side.initial or side.setting.method in random_methods for side in sides
        )


def compare_methods(
    series: Mapping[Setting, Series],
    baseline: str,
    metric: Metric,
    random_methods: Collection[str] = ("random",),
) -> list[Comparison]:
    """Each method against the method `baseline`, wherever their labels can differ."""
    references = {
        setting: replace(setting, method=baseline)
        for setting, subject in series.items()
        if not subject.takes_whole_pool
    }
    pairs = {
        setting: pair
        for setting, pair in _pairs(series, references, metric).items()
        if not pair.is_same_random_start(random_methods)
    }
    curves = group_by(series.values(), lambda point: point.setting.across_budgets())
    comparisons = []
    for comparison in _compare(pairs.values(), metric):
        # A mean over the budgets has no pair of its own, and no number of labels to save on.
        if pair := pairs.get(comparison.setting):
            baseline_curve = curves[pair.reference.setting.across_budgets()]
            comparison = _with_savings(comparison, pair, baseline_curve, metric)
        comparisons.append(comparison)
    return comparisons


def compare_models(series: Mapping[Setting, Series], first: str, metric: Metric) -> list[ModelGap]:
    """Each model against the model `first`, with the same method and budget."""
    modes = [setting.retrieval for setting in series if setting.model == first and not setting.is_zero_shot]

    def reference(setting: Setting) -> Setting:
        if setting.is_zero_shot or setting.retrieval in modes:
            return replace(setting, model=first)
        # One of the two models may retrieve nothing, as `knn` does.
        return replace(setting, model=first, retrieval=modes[0] if modes else "")

    pairs = _pairs(series, {setting: reference(setting) for setting in series}, metric)
    return list(map(as_model_gap, _compare(pairs.values(), metric)))


def as_model_gap(row: Comparison) -> ModelGap:
    shared = {field.name: getattr(row, field.name) for field in fields(ModelGap) if hasattr(row, field.name)}
    return ModelGap(against=row.reference.model, comparison=row, **shared)


def _pairs(
    series: Mapping[Setting, Series], references: Mapping[Setting, Setting], metric: Metric
) -> dict[Setting, _Pair]:
    """Each setting with its reference, if that is another setting and they have a finished seed in common."""
    pairs = {
        setting: _Pair(series[setting], series[reference])
        for setting, reference in references.items()
        if reference != setting and reference in series
    }
    return {setting: pair for setting, pair in pairs.items() if _shared_seeds([pair], metric)}


def _shared_seeds(pairs: Sequence[_Pair], metric: Metric) -> list[int]:
    return shared_seeds([series for pair in pairs for series in (pair.subject, pair.reference)], metric)


def _compare(pairs: Iterable[_Pair], metric: Metric) -> list[Comparison]:
    """A comparison for each budget of a learning curve, and one for the mean over its budgets."""
    comparisons = []
    for curve in group_by(pairs, lambda pair: pair.subject.setting.across_budgets()).values():
        curve.sort(key=lambda pair: pair.subject.labels)
        has_mean = len(curve) > 1 and bool(_shared_seeds(curve, metric))
        comparisons += [_estimate([pair], metric, overall=not has_mean) for pair in curve]
        if has_mean:
            comparisons.append(_estimate(curve, metric, overall=True))
    return with_verdicts(comparisons, metric)


def _estimate(pairs: Sequence[_Pair], metric: Metric, *, overall: bool) -> Comparison:
    """The gap of one pair, or the mean gap of the pairs along one curve. It has no verdict yet."""
    seeds, subject, reference = _shared_seeds(pairs, metric), pairs[0].subject, pairs[0].reference
    resampled = np.mean(
        [p.subject.resampled(metric, seeds) - p.reference.resampled(metric, seeds) for p in pairs], axis=0
    )
    by_trial = np.mean(
        [p.subject.trial_scores(metric, seeds) - p.reference.trial_scores(metric, seeds) for p in pairs],
        axis=0,
    )
    gap = float(resampled[:, 0].mean())
    variance = subject.variance(metric, resampled, seeds)
    least, greatest = extremes(by_trial)
    one_replicate = None
    if variance:
        variance_of_one, rows = subject.one_replicate(variance, seeds)
        already_run = len(seeds) if isinstance(subject, ReplicateSeries) else 0
        one_replicate = OneReplicate(variance_of_one, rows, _calls_per_trial(pairs, rows), already_run)
    return Comparison(
        setting=subject.setting.across_budgets() if len(pairs) > 1 else subject.setting,
        metric=metric.name,
        gap=gap,
        low=metric.clip_gap(gap - variance.margin()) if variance else None,
        high=metric.clip_gap(gap + variance.margin()) if variance else None,
        worst_seed=greatest if metric.lower_is_better else least,
        overall=overall,
        seeds=len(seeds),
        n=len(subject.sample_of(seeds).weights),
        reference=reference.setting,
        variance=variance,
        one_replicate=one_replicate,
    )


def _calls_per_trial(pairs: Sequence[_Pair], test_rows: int) -> int:
    """The predictions that one trial of these pairs takes: on the test rows, and on the pool to select."""
    series = [one for pair in pairs for one in (pair.subject, pair.reference)]
    # Several budgets may share a selection. The pairs rise in budget, so the largest count stays.
    reads_by_selection = dict(one.selection_reads for one in series)
    return len(series) * test_rows + sum(reads_by_selection.values())


def _with_savings(
    comparison: Comparison, pair: _Pair, baseline_curve: Sequence[Series], metric: Metric
) -> Comparison:
    """Uses the comparison's trials, and only the budgets at which the baseline has them all."""
    seeds = _shared_seeds([pair], metric)

    def mean(series: Series) -> float:
        return float(series.resampled(metric, seeds)[:, 0].mean())

    curve = {point.labels: mean(point) for point in baseline_curve if point.seeds(metric).issuperset(seeds)}
    return with_labels_saved(comparison, pair.subject.labels, mean(pair.subject), curve, metric)


def with_labels_saved(
    comparison: Comparison, labels: int, score: float, baseline_curve: Mapping[int, float], metric: Metric
) -> Comparison:
    """Adds how many labels the baseline needs to reach `score`, which the subject gets from `labels`."""

    def oriented(value: float) -> float:
        # Higher is better. It is rounded, so that equal scores tie.
        return round(-value if metric.lower_is_better else value, 12)

    bound, needed = labels_to_reach(
        oriented(score), {n: oriented(value) for n, value in baseline_curve.items()}
    )
    return replace(comparison, random_needs=bound, random_labels=needed, labels_saved=needed - labels)
