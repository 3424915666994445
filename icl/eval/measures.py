"""A study's metrics. Those that need more than the stored rows, a database or a user's code, run here."""

from pathlib import Path
from typing import Any

import numpy as np

from icl.core.errors import IclError, suggest
from icl.core.hashing import digest
from icl.eval.sampling import Dataset, TestSet
from icl.eval.study import MetricEntry, Study
from icl.metrics.external import ExternalMetric, Gold
from icl.metrics.sample import FEWEST_RESAMPLES, Sample
from icl.metrics.scores import MACRO_F1, P10, WORST_GROUP
from icl.metrics.sql import Databases
from icl.tasks.task import Task


def built_in_metrics(task: Task) -> list[str]:
    offered = {
        task.metric: True,
        MACRO_F1: task.labels,
        WORST_GROUP + task.metric: task.groups or task.identities,
        P10 + task.metric: task.unit and not task.state,
    }
    return [name for name, is_offered in offered.items() if is_offered]


class Measures:
    """`described` lists the metrics for the run folder, the one that comparisons use first."""

    def __init__(self, study: Study, dataset: Dataset, folder: Path) -> None:
        self._task, self._tests = dataset.task, dataset.tests
        golds = [row.output for test in dataset.tests.values() for row in test.rows]
        self.databases = Databases(dataset.databases) if self._task.output_as == "sql" else None
        if self.databases:
            for gold in dict.fromkeys(golds):
                self.databases.check(gold)

        built_in = built_in_metrics(self._task)
        named = [entry.label for entry in study.metrics]
        entries = [*study.metrics, *(MetricEntry(name=name) for name in built_in if name not in named)]
        self.external: dict[str, ExternalMetric] = {}
        self.described: list[dict[str, Any]] = []
        for entry in entries:
            if entry.name in built_in and entry.model_fields_set == {"name"}:
                self.described.append({"name": entry.name})
                continue
            if taken := {entry.name, entry.label}.intersection(built_in):
                raise IclError(
                    f"metrics: {min(taken)} is built in. It takes no settings, and keeps its name."
                )
            if entry.name == MACRO_F1 or entry.name.startswith((WORST_GROUP, P10)):
                raise IclError(f"metrics: this study has no {entry.name}. {suggest(entry.name, built_in)}")
            self.described.append(self._add_external(entry, folder, resampled=entry is entries[0]))

    def _add_external(self, entry: MetricEntry, folder: Path, *, resampled: bool) -> dict[str, Any]:
        if any(len(set(test.weights)) > 1 for test in self._tests.values()):
            raise IclError(
                f"metrics: {entry.label} cannot weigh rows, and rare groups have extra ones. "
                "Set rows_per_group: 0."
            )
        metric = ExternalMetric(entry.name, entry.key, entry.settings, list(self._task.labels), folder)
        self.external[entry.label] = metric
        lower_is_better = self._is_a_loss(metric, entry)
        identity = digest(metric.identity, resampled and [test.units for test in self._tests.values()])
        return {"name": entry.label, "identity": identity, "lower_is_better": lower_is_better}

    def _is_a_loss(self, metric: ExternalMetric, entry: MetricEntry) -> bool:
        """By a trial on right and wrong outputs, which also shows a broken metric before a model runs."""
        golds = [gold for test in self._tests.values() for gold in self._golds(test)]
        right = [gold if isinstance(gold, str) else gold[0] for gold in golds]
        on_right, labels = metric(right, golds), list(self._task.labels)
        if entry.lower_is_better is not None:
            return entry.lower_is_better
        # Half of them first, since some metrics take all wrong for perfect.
        wrong = [labels[labels.index(text) - 1] if labels else "0 nothing" for text in right]
        for outputs in [*wrong[: len(wrong) // 2 + 1], *right[len(wrong) // 2 + 1 :]], wrong:
            if (on_wrong := metric(outputs, golds)) != on_right:
                return on_right < on_wrong
        raise IclError(
            f"metrics: {entry.label} scores wrong outputs like right ones. Set its lower_is_better."
        )

    def verdicts(self, test: TestSet, outputs: list[str | None]) -> list[dict[str, bool]]:
        """What to store with each row."""
        return [
            {"correct": bool(output and self.databases.agree(output, row.output))} if self.databases else {}
            for row, output in zip(test.rows, outputs, strict=True)
        ]

    def score(
        self, name: str, test: TestSet, outputs: list[str | None], stored: list[float | None] | None
    ) -> list[float | None]:
        """An outside metric on the sample, and for the first metric on resamples too.

        Its code may have changed out of sight, so `stored` values count only if the first still holds.
        """
        metric, golds = self.external[name], self._golds(test)
        values: list[float | None] = [metric(outputs, golds)]
        if stored and stored[0] == values[0]:
            return stored
        if name == self.described[0]["name"]:
            shape = Sample(test.units, test.weights, test.groups, test.group_names, 1)
            for counts in shape.counts[1 : 1 + FEWEST_RESAMPLES]:
                rows = np.repeat(np.arange(len(outputs)), counts[shape.unit_of].astype(int))
                try:
                    values.append(metric([outputs[row] for row in rows], [golds[row] for row in rows]))
                except IclError:  # A resample may lack a class that the metric needs.
                    values.append(None)
        return values

    def _golds(self, test: TestSet) -> list[Gold]:
        several = self._task.output_as == "answers"
        return [self._task.accepted(row.output) if several else row.output for row in test.rows]
