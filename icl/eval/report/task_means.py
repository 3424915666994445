"""Averages a suite's scores and differences over its tasks, each of which counts equally.

A mean difference has two intervals. `low` to `high` is for these very tasks, and covers the noise of their
trials and test rows. `new_task_low` to `new_task_high` takes the tasks as a random sample of their kind, and
is for the difference to expect on another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from pandas import DataFrame

from icl.eval.report import comparisons, scores
from icl.eval.report.columns import Metric, Setting
from icl.eval.report.comparisons import Record, add_verdicts, difference_with_interval, labels_saved
from icl.eval.report.frames import Row, make_frame, rows_of, where
from icl.eval.report.stored import StoredTask
from icl.eval.report.trials import OneReplicate
from icl.eval.study import MEAN
from icl.metrics.intervals import SimpleVariance, Variance

#: Stands for each task's first metric, where those differ.
MIXED_METRIC = Metric("score")
#: Two tasks are not independent if they share over this part of either's test rows.
MAX_SHARED_TEST_ROWS = 0.1


def shared_metrics(tasks: Sequence[StoredTask]) -> list[Metric]:
    """First the tasks' main metrics, if they can be averaged, and then any other that all the tasks have."""

    def definitions(task: StoredTask) -> list[object]:
        """Unlike an external metric's identity, these are the same in every task."""
        return [
            (metric.name, metric.lower_is_better, metric.is_external and task.metric_entries.get(metric.name))
            for metric in task.metrics
        ]

    first, *others = map(definitions, tasks)
    shared = [
        metric
        for metric, definition in zip(tasks[0].metrics, first, strict=True)
        if all(definition in other for other in others)
    ]
    if all(other[0] == first[0] for other in others):
        return shared
    # Built-in metrics are all fractions, which the papers average too. A user's may have any scale.
    return [] if any(task.metrics[0].is_external for task in tasks) else [MIXED_METRIC, *shared]


def dependent_clusters(tasks: Sequence[StoredTask]) -> dict[str, int]:
    """A number for each task. Tasks get the same one if they share test rows, or a pool and so its picks."""
    texts = [
        {tuple(row["fields"].values()) for test in task.tests.values() for row in test.rows} for task in tasks
    ]
    clusters = list(range(len(tasks)))
    for later, later_texts in enumerate(texts):
        for earlier, earlier_texts in enumerate(texts[:later]):
            smaller = min(len(earlier_texts), len(later_texts))
            shares_rows = len(earlier_texts & later_texts) > MAX_SHARED_TEST_ROWS * smaller
            if shares_rows or tasks[earlier].pool_digests & tasks[later].pool_digests:
                clusters = [clusters[earlier] if number == clusters[later] else number for number in clusters]
    return {task.task.name: number for task, number in zip(tasks, clusters, strict=True)}


@dataclass(frozen=True)
class TaskMeans:
    """Takes frames with the rows of several tasks, and averages the settings that every task has."""

    #: For each task, the name of its first metric.
    main_metrics: Mapping[str, str]
    #: For each task, its number from `dependent_clusters`.
    clusters: Mapping[str, int]
    #: If given, the name under which the tasks' test sets are averaged. Otherwise their names must match.
    test_set: str | None = None

    def scores(self, frame: DataFrame, metrics: Sequence[Metric]) -> DataFrame:
        records = []
        for metric in metrics:
            for setting, rows in self._in_every_task(self._in_metric(frame, metric)).items():
                mean, variance = fmean(row.mean for row in rows), self._variance(rows)
                record = _shared_columns(setting, rows) | {
                    "metric": metric.name,
                    "mean": mean,
                    "labels": round(fmean(row.labels for row in rows)),
                    "takes_whole_pool": all(row.takes_whole_pool for row in rows),
                }
                if variance:
                    margin = variance.margin()
                    record["low"], record["high"] = metric.interval(mean, margin, margin)
                records.append(record)
        return make_frame(records, scores.COLUMNS)

    def differences(
        self, frame: DataFrame, metrics: Sequence[Metric], mean_scores: DataFrame | None = None
    ) -> DataFrame:
        """Given the `mean_scores`, it also reads off the labels that the baseline needs."""
        records = []
        for metric in metrics:
            in_metric = [
                record | {"pair": pair}
                for pair in dict.fromkeys(frame.pair)
                for record in self._differences_in(where(frame, pair=pair), metric)
            ]
            add_verdicts(in_metric, metric)
            if mean_scores is not None:
                _add_savings(in_metric, self._in_metric(mean_scores, metric), metric)
            records += in_metric
        return make_frame(records, comparisons.COLUMNS)

    def _differences_in(self, frame: DataFrame, metric: Metric) -> list[Record]:
        # If the tasks' budgets differ, their means over the budgets are not means of the same thing.
        budgets = [set(frame.budget[frame.task == task]) for task in self.main_metrics]
        has_same_budgets = all(own == budgets[0] for own in budgets)
        by_setting = {
            setting: rows
            for setting, rows in self._in_every_task(self._in_metric(frame, metric)).items()
            # The tasks may list their models in different orders.
            if len({row.reference.in_any_test_set for row in rows}) == 1
            and (has_same_budgets or setting.budget != MEAN)
        }
        return [
            self._mean_difference(setting, rows, metric)
            | {"overall": setting.budget == MEAN or setting.curve not in by_setting}
            for setting, rows in by_setting.items()
        ]

    def _mean_difference(self, setting: Setting, rows: Sequence[Row], metric: Metric) -> Record:
        differences, variance = [row.gap for row in rows], self._variance(rows)
        record = _shared_columns(setting, rows) | difference_with_interval(
            fmean(differences), variance, metric
        )
        # Tasks that agree by chance cannot make it surer for a new task than it is for themselves.
        rule_of_three = 0 if metric.is_external else 3 / record["n"]
        least_margin = variance.margin() if variance else rule_of_three
        margin = max(SimpleVariance.between(differences).margin(), least_margin)
        record["new_task_low"], record["new_task_high"] = metric.difference_interval(record["gap"], margin)
        return record | {
            "against": rows[0].against,
            "reference": rows[0].reference._replace(test_set=setting.test_set),
            "one_replicate": variance and self._one_replicate_of_each(rows),
        }

    def _in_metric(self, frame: DataFrame, metric: Metric) -> list[Row]:
        names = self.main_metrics if metric is MIXED_METRIC else {}
        return [row for row in rows_of(frame) if row.metric == names.get(row.task, metric.name)]

    def _in_every_task(self, rows: Sequence[Row]) -> dict[Setting, list[Row]]:
        by_setting: dict[Setting, list[Row]] = {}
        for row in rows:
            setting = Setting.of(row)._replace(test_set=self.test_set or row.test_set)
            by_setting.setdefault(setting, []).append(row)
        return {setting: own for setting, own in by_setting.items() if len(own) == len(self.main_metrics)}

    def _variance(self, rows: Sequence[Row]) -> SimpleVariance | None:
        variances = {row.task: row.variance for row in rows}
        return self._variance_of_mean(variances) if all(variances.values()) else None

    def _variance_of_mean(self, by_task: Mapping[str, Variance]) -> SimpleVariance:
        by_cluster: dict[int, list[Variance]] = {}
        for task, variance in by_task.items():
            by_cluster.setdefault(self.clusters[task], []).append(variance)
        return SimpleVariance.of_mean(list(by_cluster.values()))

    def _one_replicate_of_each(self, rows: Sequence[Row]) -> OneReplicate:
        parts = {row.task: row.one_replicate for row in rows}
        variances = {task: SimpleVariance(part.variance, 1) for task, part in parts.items()}
        return OneReplicate(
            variance=self._variance_of_mean(variances).total,
            rows=max(part.rows for part in parts.values()),
            already_run=min(part.already_run for part in parts.values()),
            calls=sum(part.calls for part in parts.values()),
        )


def _shared_columns(setting: Setting, rows: Sequence[Row]) -> Record:
    seeds, n = min(row.seeds for row in rows), sum(row.n for row in rows)
    return setting._asdict() | {"task": MEAN, "seeds": seeds, "n": n}


def _add_savings(records: Sequence[Record], mean_scores: Sequence[Row], metric: Metric) -> None:
    by_setting = {Setting.of(row): row for row in mean_scores}
    for record in records:
        own = by_setting.get(Setting(*(record[axis] for axis in Setting._fields)))
        baseline = record["reference"].curve
        curve = {row.labels: row.mean for setting, row in by_setting.items() if setting.curve == baseline}
        if own and curve:
            record |= labels_saved(own.mean, own.labels, curve, metric)
