"""Resolves a study's `metrics`. The report computes the built-in ones, and the run computes users' own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icl.core.errors import IclError, suggest
from icl.core.hashing import digest
from icl.core.records import Output
from icl.eval.stages.sample import Dataset, TestSet
from icl.eval.study import MetricEntry
from icl.metrics.external import ExternalMetric, Gold
from icl.metrics.scores import FEWEST_RESAMPLES, MACRO_F1, P10, WORST_GROUP, Sample
from icl.tasks.task import Task


@dataclass(frozen=True)
class UserMetric:
    """A function of the user's, or a module of the `evaluate` library."""

    label: str
    compute: ExternalMetric
    task: Task
    #: What its stored scores are keyed by.
    identity: str
    #: Whether it is also computed on resamples, for an interval. That is slow, so only a study's first is.
    is_resampled: bool

    def score(
        self, test: TestSet, outputs: list[Output | None], stored: list[float | None] | None
    ) -> list[float | None]:
        """Its value on the test sample, followed by those on any resamples.

        Code that it imports may have changed, so `stored` values are kept only if the first still holds.
        """
        golds = _references(self.task, test)
        values: list[float | None] = [self.compute(outputs, golds)]
        if stored and stored[0] == values[0]:
            return stored
        if self.is_resampled:
            sample = Sample(test.units, test.weights, test.groups, test.group_names, 1, test.replicates)
            resamples = sample.counts[1:] if test.replicates else sample.counts[1 : 1 + FEWEST_RESAMPLES]
            for counts in resamples:
                rows = np.repeat(np.arange(len(outputs)), counts[sample.unit_of].astype(int))
                values.append(self._try([outputs[row] for row in rows], [golds[row] for row in rows]))
        return values

    def score_share(self, test: TestSet, outputs: list[Output | None]) -> list[float | None]:
        """Its value on one replicate's rows."""
        return [self._try(outputs, _references(self.task, test))]

    def _try(self, outputs: list[Output | None], golds: list[Gold]) -> float | None:
        """None if the metric fails, as it may on a few rows that lack one of the classes."""
        try:
            return self.compute(outputs, golds)
        except IclError:
            return None


@dataclass(frozen=True)
class StudyMetrics:
    #: Every metric as run.json lists it. The first is the one that the conclusion uses.
    records: list[dict[str, Any]]
    external: list[UserMetric]


def built_in_metrics(task: Task) -> list[str]:
    output_type = task.output_type
    names = list(dict.fromkeys([output_type.main_metric, output_type.metric, *output_type.corpus_metrics]))
    if task.groups or task.identities:
        names.append(WORST_GROUP + output_type.metric)
    if task.scored_unit:
        names.append(P10 + output_type.metric)
    return names


def load_metrics(entries: Sequence[MetricEntry], dataset: Dataset, folder: Path) -> StudyMetrics:
    """The listed metrics, followed by the task's own. Each is tried now, before any model runs."""
    if dataset.verifier:
        for gold in dict.fromkeys(row.output for test in dataset.tests.values() for row in test.rows):
            dataset.verifier.check(gold)
    built_in, listed = built_in_metrics(dataset.task), [entry.label for entry in entries]
    metrics = StudyMetrics([], [])
    for entry in *entries, *(MetricEntry(name=name) for name in built_in if name not in listed):
        if entry.name in built_in and entry.model_fields_set == {"name"}:
            metrics.records.append({"name": entry.name})
            continue
        _check_user_metric(entry, built_in, dataset)
        compute = ExternalMetric(entry.name, entry.key, entry.settings, list(dataset.task.classes), folder)
        is_first = not metrics.records
        identity = digest(compute.identity, is_first and [test.units for test in dataset.tests.values()])
        metrics.external.append(UserMetric(entry.label, compute, dataset.task, identity, is_first))
        metrics.records.append(
            {"name": entry.label, "identity": identity, "lower_is_better": _is_loss(compute, entry, dataset)}
        )
    return metrics


def _check_user_metric(entry: MetricEntry, built_in: Sequence[str], dataset: Dataset) -> None:
    if taken := [name for name in built_in if name in (entry.name, entry.label)]:
        raise IclError(f"metrics: {taken[0]} is built in. It takes no settings, and keeps its name.")
    if isinstance(entry.name, str) and (entry.name == MACRO_F1 or entry.name.startswith((WORST_GROUP, P10))):
        raise IclError(f"metrics: this study has no {entry.name}. {suggest(entry.name, built_in)}")
    if any(len(set(test.weights)) > 1 for test in dataset.tests.values()):
        raise IclError(
            f"metrics: {entry.label} cannot weigh rows, and rare groups have extra ones. Set rows_per_group: "
            "0."
        )


def _is_loss(compute: ExternalMetric, entry: MetricEntry, dataset: Dataset) -> bool:
    """Whether lower is better: as the entry says, or else by scoring right outputs and wrong ones."""
    golds = [gold for test in dataset.tests.values() for gold in _references(dataset.task, test)]
    right = [
        dataset.task.output_type.right_output(row.output)
        for test in dataset.tests.values()
        for row in test.rows
    ]
    on_right = compute(right, golds)
    if entry.lower_is_better is not None:
        return entry.lower_is_better
    wrong, half = list(map(dataset.task.output_type.wrong_output, right)), len(right) // 2 + 1
    # Half wrong first, since some metrics score consistently swapped classes as perfect.
    for outputs in [*wrong[:half], *right[half:]], wrong:
        if (on_wrong := compute(outputs, golds)) != on_right:
            return on_right < on_wrong
    raise IclError(f"metrics: {entry.label} scores wrong outputs like right ones. Set its lower_is_better.")


def _references(task: Task, test: TestSet) -> list[Gold]:
    return [task.output_type.reference(row.output) for row in test.rows]
