"""Studies with replicates whose true gap is known, scored by the report's own code."""

import numpy as np

from icl.eval.report.comparisons import compare_methods
from icl.eval.report.records import Analysis, Metric, Setting
from icl.eval.report.scoring import ScoredRows
from icl.eval.report.series import ReplicateSeries
from icl.eval.report.stored import StoredTestRow, StoredTestSet
from icl.eval.report.task_means import average_tasks

ACCURACY = Metric("accuracy")


class Design:
    """`replicates` with `rows` each. The rows of one unit are right or wrong together, most of the time."""

    def __init__(self, replicates, rows, rows_per_unit=1):
        self.replicates, self.rows = replicates, rows
        self.unit_of = np.arange(replicates * rows) // rows_per_unit
        test_rows = [
            StoredTestRow(str(row), {}, str(unit), 1.0, (), row // rows)
            for row, unit in enumerate(self.unit_of)
        ]
        self.test = StoredTestSet(test_rows, [], 1)

    def compare(self, rng, gap, pick_sd=0.07):
        """One study. The luck of the picks moves each replicate's accuracy by `pick_sd`."""
        difficulty, series = self._luck(rng), {}
        for method, accuracy in ("random", 0.45), ("new", 0.45 + gap):
            luck = np.where(self._luck(rng) < 0.5, difficulty, self._luck(rng))
            chances = accuracy + rng.normal(0, pick_sd, (self.replicates, 1))
            right = (luck.reshape(self.replicates, self.rows) < chances).astype(float)
            rows = {number: ScoredRows([], [], scores, {}) for number, scores in enumerate(right)}
            setting = Setting("test", "model", "", method, 18)
            series[setting] = ReplicateSeries(setting, self.test.sample, 18, {}, test=self.test, rows=rows)
        return compare_methods(series, "random", ACCURACY)[0]

    def mean_over_tasks(self, rng, gaps):
        """A suite with one task for each true gap."""
        tasks = [Analysis(str(number), [ACCURACY], "random", "replicate") for number in range(len(gaps))]
        for task, gap in zip(tasks, gaps, strict=True):
            task.comparisons.append(self.compare(rng, gap))
        return average_tasks(tasks, {task.task: n for n, task in enumerate(tasks)}).comparisons[0]

    def _luck(self, rng):
        of_unit = rng.random(self.unit_of[-1] + 1)[self.unit_of]
        return np.where(rng.random(len(of_unit)) < 0.8, of_unit, rng.random(len(of_unit)))


def coverage(design, studies, gap=0.05, **options):
    rng = np.random.default_rng(0)
    return np.mean(
        [(row := design.compare(rng, gap, **options)).low <= gap <= row.high for _ in range(studies)]
    )


def coverage_over_tasks(design, suites, tasks=6, task_sd=0.05):
    """How often each interval covers its target: the mean gap of these tasks, and that of all such tasks."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(suites):
        gaps = rng.normal(0.05, task_sd, tasks)
        row = design.mean_over_tasks(rng, gaps)
        covered.append((row.low <= gaps.mean() <= row.high, row.new_task_low <= 0.05 <= row.new_task_high))
    return np.mean(covered, axis=0)
