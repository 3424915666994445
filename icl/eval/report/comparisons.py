"""Compares each method with the baseline, and each model with the first, paired on seeds and test rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from icl.eval.report.grouping import group_by
from icl.eval.report.records import BETTER, WORSE, Comparison, Metric, ModelGap, Setting
from icl.eval.report.series import Series, worst
from icl.metrics.intervals import ALPHA, VarianceComponents, holm
from icl.metrics.savings import labels_to_reach


@dataclass(frozen=True)
class _Pair:
    """A series, and the one that it is compared with."""

    subject: Series
    reference: Series


@dataclass(frozen=True)
class _Estimate:
    """A comparison that has no verdict yet, since that depends on the others in its family."""

    comparison: Comparison
    variance: VarianceComponents | None
    #: Comparisons are corrected together if they share this: their reference, or None for overall ones.
    family: Setting | None


def compare_methods(series: Mapping[Setting, Series], baseline: str, metric: Metric) -> list[Comparison]:
    """Each method against the method `baseline`, wherever it had a choice of labels."""
    references = {
        setting: replace(setting, method=baseline)
        for setting, subject in series.items()
        if not (subject.takes_whole_pool or subject.initial)
    }
    pairs = _pairs(series, references, metric)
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
    return [
        ModelGap(
            setting=row.setting,
            against=first,
            metric=row.metric,
            gap=row.gap,
            low=row.low,
            high=row.high,
            worst_seed=row.worst_seed,
            p=row.p,
            verdict=row.verdict,
            overall=row.overall,
            seeds=row.seeds,
            n=row.n,
        )
        for row in _compare(pairs.values(), metric)
    ]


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
    return sorted(
        set.intersection(*(pair.subject.seeds(metric) & pair.reference.seeds(metric) for pair in pairs))
    )


def _compare(pairs: Iterable[_Pair], metric: Metric) -> list[Comparison]:
    """A comparison for each budget of a learning curve, and one for the mean over its budgets.

    The means (or the rows of a curve that has none) carry the conclusion, so they are corrected across the
    whole study. A budget's row is corrected across the rows that share its reference.
    """
    estimates = []
    for curve in group_by(pairs, lambda pair: pair.subject.setting.across_budgets()).values():
        curve.sort(key=lambda pair: pair.subject.labels)
        has_mean = len(curve) > 1 and bool(_shared_seeds(curve, metric))
        estimates += [_estimate([pair], metric, overall=not has_mean) for pair in curve]
        if has_mean:
            estimates.append(_estimate(curve, metric, overall=True))
    decided = {
        comparison.setting: comparison
        for family in group_by(estimates, lambda estimate: estimate.family).values()
        for comparison in _with_verdicts(family, metric)
    }
    return [decided[estimate.comparison.setting] for estimate in estimates]


def _estimate(pairs: Sequence[_Pair], metric: Metric, *, overall: bool) -> _Estimate:
    """The gap of one pair, or the mean gap of the pairs along one curve."""
    seeds, name = _shared_seeds(pairs, metric), metric.name
    gaps = np.mean(
        [
            [pair.subject.values[name][seed] - pair.reference.values[name][seed] for seed in seeds]
            for pair in pairs
        ],
        axis=0,
    )
    subject, gap = pairs[0].subject, float(gaps[:, 0].mean())
    variance = subject.variance(metric, gaps)
    limit = np.inf if metric.is_external else 1.0
    comparison = Comparison(
        setting=subject.setting.across_budgets() if len(pairs) > 1 else subject.setting,
        metric=name,
        gap=gap,
        low=max(gap - variance.margin(), -limit) if variance else None,
        high=min(gap + variance.margin(), limit) if variance else None,
        worst_seed=worst(gaps[:, 0], metric),
        overall=overall,
        seeds=len(seeds),
        n=subject.test_rows,
    )
    return _Estimate(comparison, variance, family=None if overall else pairs[0].reference.setting)


def _with_verdicts(family: Sequence[_Estimate], metric: Metric) -> list[Comparison]:
    """The family's comparisons, each with its corrected p-value and its verdict."""
    p_values = [
        estimate.variance.p_value(estimate.comparison.gap) if estimate.variance else 1.0
        for estimate in family
    ]
    comparisons = []
    for estimate, p in zip(family, holm(p_values), strict=True):
        comparison = estimate.comparison
        if estimate.variance and p < ALPHA:
            is_better = (comparison.gap > 0) != metric.lower_is_better
            comparison = replace(comparison, p=p, verdict=BETTER if is_better else WORSE)
        elif estimate.variance:
            comparison = _with_size_to_settle(
                replace(comparison, p=p), estimate.variance, ALPHA / len(family)
            )
        comparisons.append(comparison)
    return comparisons


def _with_size_to_settle(comparison: Comparison, variance: VarianceComponents, alpha: float) -> Comparison:
    """Add the seeds and test rows that would settle an inconclusive comparison, if any would."""
    # A gap near 0 can never be confirmed, but a larger one can be ruled out.
    gap = max(abs(comparison.gap), variance.margin() / 3)
    size = variance.size_to_detect(gap, alpha)
    if size is None:
        return comparison
    return replace(
        comparison,
        gap_to_settle=gap,
        seeds_to_settle=size.seeds,
        rows_to_settle=size.row_multiple * comparison.n,
    )


def _with_savings(
    comparison: Comparison, pair: _Pair, baseline_curve: Sequence[Series], metric: Metric
) -> Comparison:
    """Add the labels that the baseline needs to reach the subject's score.

    It uses the comparison's seeds, and only the budgets at which the baseline has them all.
    """
    seeds = _shared_seeds([pair], metric)

    def higher_is_better_mean(series: Series) -> float:
        mean = np.mean([series.values[metric.name][seed][0] for seed in seeds])
        # Rounded, so that equal scores tie.
        return round(float(-mean if metric.lower_is_better else mean), 12)

    curve = {
        point.labels: higher_is_better_mean(point)
        for point in baseline_curve
        if point.seeds(metric).issuperset(seeds)
    }
    bound, labels = labels_to_reach(higher_is_better_mean(pair.subject), curve)
    return replace(
        comparison, random_needs=bound, random_labels=labels, labels_saved=labels - pair.subject.labels
    )
