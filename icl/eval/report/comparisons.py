"""Compares methods with the baseline, and models and prompts with the first, paired on trials and rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame

from icl.eval.report.columns import BETTER, CURVE, INCONCLUSIVE, PUBLIC_COLUMNS, WORSE, Metric, Setting
from icl.eval.report.frames import Row, distinct, group_by, make_frame, rows_of
from icl.eval.report.trials import OneReplicate, shared_seeds, spread
from icl.eval.study import MEAN
from icl.metrics.intervals import ALPHA, Variance, VarianceComponents, holm, replicates_to_detect
from icl.metrics.savings import labels_to_reach

#: Those of all frames of differences: between methods, between models, and between prompts.
COLUMNS = (
    *PUBLIC_COLUMNS["comparisons"],
    # The model or prompt, and the whole `Setting` that it is compared with.
    *("against", "reference"),
    # For a taught model, which two sources of labels are compared.
    "pair",
    # Its `Variance` and a `OneReplicate`, where it has an interval.
    *("variance", "one_replicate"),
)

Record = dict[str, Any]


class Pair(NamedTuple):
    """A row of the scores, and the one that it is compared with."""

    subject: Row
    reference: Row


def compare_methods(
    scores: DataFrame,
    baseline: str | None,
    random_methods: Collection[str] = ("random",),
    planned: Sequence[Setting] = (),
) -> DataFrame:
    """Each method against the method `baseline`, wherever their labels can differ.

    `planned` are the study's settings, finished or not.
    """

    def can_differ(pair: Pair) -> bool:
        # An active-learning method starts from the same labels as any other, and as `random`.
        is_same_start = any(side.initial for side in pair) and all(
            side.initial or side.method in random_methods for side in pair
        )
        return not (is_same_start or pair.subject.takes_whole_pool)

    records = []
    for rows in group_by(rows_of(scores), "metric").values():
        pairs = _pairs(
            rows, [Setting.of(row)._replace(method=baseline or row.method) for row in rows], planned
        )
        records += _compare(filter(can_differ, pairs), group_by(rows, *CURVE))
    return make_frame(records, COLUMNS)


def compare_with_first(scores: DataFrame, axis: str, first: Any, planned: Sequence[Setting]) -> DataFrame:
    """Each model, prompt or retriever against the `first` on that axis, with the same method and budget."""
    retrievers = group_by((one for one in planned if one.budget != 0), "model")

    def reference(row: Row) -> Setting:
        other = Setting.of(row)._replace(**{axis: first})
        its_own = distinct(retrievers.get(other.model, ()), "retrieval")
        if axis == "retrieval":
            return other if row.retrieval else Setting.of(row)
        if row.budget == 0 or row.retrieval in its_own:
            return other
        # One of two models may retrieve nothing, as `knn` does.
        return other._replace(retrieval=next(iter(its_own), ""))

    records = []
    for rows in group_by(rows_of(scores), "metric").values():
        records += _compare(_pairs(rows, list(map(reference, rows)), planned))
    return make_frame((record | {"against": first} for record in records), COLUMNS)


def add_verdicts(records: Sequence[Record], metric: Metric) -> None:
    """Gives each difference its p-value after Holm's correction, and its verdict or what would settle it.

    The overall ones are corrected as one family. Those at a single budget of a curve are corrected across
    all that have the same reference.
    """
    families: dict[Setting | None, list[Record]] = {}
    for record in records:
        families.setdefault(None if record["overall"] else record["reference"], []).append(record)
    for family in families.values():
        p_values = holm([one["variance"].p_value(one["gap"]) if one["variance"] else 1.0 for one in family])
        for record, p in zip(family, p_values, strict=True):
            if not record["variance"]:
                record["verdict"] = INCONCLUSIVE
            elif p < ALPHA:
                record |= {"p": p, "verdict": BETTER if metric.sign * record["gap"] > 0 else WORSE}
            else:
                record |= {"p": p, "verdict": INCONCLUSIVE} | _design_to_settle(record, ALPHA / len(family))


def difference_with_interval(difference: float, variance: Variance | None, metric: Metric) -> Record:
    low, high = metric.difference_interval(difference, variance.margin()) if variance else (None, None)
    return {"metric": metric.name, "gap": difference, "low": low, "high": high, "variance": variance}


def labels_saved(score: float, labels: int, baseline_curve: Mapping[int, float], metric: Metric) -> Record:
    """How many labels the baseline needs to reach the score that a method gets from `labels`."""
    # Rounded, so that equal scores tie.
    curve = {count: round(metric.sign * value, 12) for count, value in baseline_curve.items()}
    bound, needed = labels_to_reach(round(metric.sign * score, 12), curve)
    return {"random_needs": bound, "random_labels": needed, "labels_saved": needed - labels}


def _pairs(rows: Sequence[Row], references: Sequence[Setting], planned: Sequence[Setting]) -> list[Pair]:
    """Each row with its reference, if that is another setting and they have a finished trial in common."""
    by_setting = {Setting.of(row): row for row in rows}
    prompts: dict[Setting, list[str]] = {}
    for setting in planned:
        prompts.setdefault(setting._replace(prompt=""), []).append(setting.prompt)

    def as_planned(setting: Setting) -> Setting:
        """The empty prompt stands for any that changes nothing. If it is lacking, the first is taken."""
        own = prompts.get(setting._replace(prompt=""), [setting.prompt])
        return setting._replace(prompt=next(one for one in (setting.prompt, "", own[0]) if one in own))

    pairs = [
        Pair(row, by_setting[reference])
        for row, reference in zip(rows, map(as_planned, references), strict=True)
        if reference in by_setting and by_setting[reference] is not row
    ]
    return [pair for pair in pairs if _shared_seeds([pair])]


def _shared_seeds(pairs: Sequence[Pair]) -> list[int]:
    return shared_seeds([side.trials for pair in pairs for side in pair])


def _compare(pairs: Iterable[Pair], curves: Mapping[Any, Sequence[Row]] | None = None) -> list[Record]:
    """A difference for each budget of a learning curve, and one for the mean over its budgets.

    Given the scores on each of the `curves`, it also reads off the labels that the reference needs.
    """
    records, metric = [], None
    for curve in group_by(pairs, *(f"subject.{axis}" for axis in CURVE)).values():
        curve.sort(key=lambda pair: pair.subject.labels)
        metric = curve[0].subject.trials.metric
        has_mean = len(curve) > 1 and bool(_shared_seeds(curve))
        for pair in curve:
            savings = _savings(pair, curves[Setting.of(pair.reference)[:-1]]) if curves else {}
            records.append(difference([pair]) | savings | {"overall": not has_mean})
        if has_mean:
            records.append(difference(curve) | {"budget": MEAN, "overall": True})
    if metric:
        add_verdicts(records, metric)
    return records


def difference(pairs: Sequence[Pair]) -> Record:
    """That of one pair, or the mean of the pairs along one curve."""
    seeds, (subject, reference) = _shared_seeds(pairs), pairs[0]
    trials, sides = subject.trials, [(pair.subject.trials, pair.reference.trials) for pair in pairs]
    resampled = np.mean([own.resampled(seeds) - other.resampled(seeds) for own, other in sides], axis=0)
    by_trial = np.mean([own.own_scores(seeds) - other.own_scores(seeds) for own, other in sides], axis=0)
    # As for its score, a second seed of a zero-shot prompt would be a copy of the first.
    is_copy = subject.budget == 0 and subject.model == reference.model and len(resampled) == 1
    variance = trials.variance(resampled[[0, 0]] if is_copy else resampled, seeds)
    return {
        **Setting.of(subject)._asdict(),
        **difference_with_interval(float(resampled[:, 0].mean()), variance, trials.metric),
        **spread(by_trial, trials.metric),
        "task": subject.task,
        "seeds": len(seeds),
        "n": len(trials.test.sample_of(seeds).weights),
        "reference": Setting.of(reference),
        "one_replicate": variance and _with_calls(trials.one_replicate(variance, seeds), pairs),
    }


def _with_calls(one: OneReplicate, pairs: Sequence[Pair]) -> OneReplicate:
    sides = [side for pair in pairs for side in pair]
    # Several budgets may share a selection. The pairs rise in budget, so the largest count stays.
    reads_by_selection = {side.selection: side.selection_rows_read or 0 for side in sides}
    return one._replace(calls=len(sides) * one.rows + sum(reads_by_selection.values()))


def _savings(pair: Pair, baseline_curve: Sequence[Row]) -> Record:
    """Uses the pair's trials, and only the budgets at which the baseline has them all."""
    seeds = _shared_seeds([pair])

    def mean(row: Row) -> float:
        return float(row.trials.resampled(seeds)[:, 0].mean())

    curve = {row.labels: mean(row) for row in baseline_curve if row.trials.seeds.issuperset(seeds)}
    return labels_saved(mean(pair.subject), pair.subject.labels, curve, pair.subject.trials.metric)


def _design_to_settle(record: Record, alpha: float) -> Record:
    """The seeds, and the replicates, that would detect an inconclusive difference, if within reach."""
    variance, one = record["variance"], record["one_replicate"]
    # A difference near 0 can never be confirmed, but a larger one can be ruled out.
    target = max(abs(record["gap"]), variance.margin() / 3)
    design: Record = {}
    if isinstance(variance, VarianceComponents) and (size := variance.size_to_detect(target, alpha)):
        design |= {"seeds_to_settle": size.seeds, "rows_to_settle": size.row_multiple * record["n"]}
    if one and (count := replicates_to_detect(target, one.variance, alpha, one.already_run + 1)):
        design |= {
            "replicates_to_settle": count,
            "test_size_to_settle": count * one.rows,
            "calls_to_settle": count * one.calls,
        }
    return design | {"gap_to_settle": target} if design else {}
