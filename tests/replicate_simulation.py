"""Studies whose true difference is known, scored by the report's own code."""

import numpy as np
import pandas

from icl.eval.report import scores
from icl.eval.report.cells import ScoredRows
from icl.eval.report.columns import Metric, Setting
from icl.eval.report.comparisons import compare_methods
from icl.eval.report.frames import make_frame, rows_of
from icl.eval.report.stored import StoredTestSet
from icl.eval.report.task_means import TaskMeans
from icl.eval.report.trials import Replicates

ACCURACY = Metric("accuracy")


def score_frame(trials, task="task"):
    """The scores of {(method, budget): its trials}. A key may name the test set too."""
    records = []
    for (method, budget, *test_set), own in trials.items():
        setting = Setting(*test_set or ["test"], "model", "", "", method, budget)
        records.append(setting._asdict() | scores.mean_score([own]) | {"task": task, "labels": budget})
    return make_frame(records, scores.COLUMNS)


def against_random(trials):
    return rows_of(compare_methods(score_frame(trials), "random"))


class Design:
    """`replicates` with `rows` each. The rows of one unit are right or wrong together, most of the time."""

    def __init__(self, replicates, rows, rows_per_unit=1):
        self.replicates, self.rows = replicates, rows
        self.unit_of = np.arange(replicates * rows) // rows_per_unit
        test_rows = [
            {"unit": str(unit), "weight": 1.0, "groups": (), "replicate": row // rows}
            for row, unit in enumerate(self.unit_of)
        ]
        self.test = StoredTestSet([], test_rows, 1)

    def compare(self, rng, gap, pick_sd=0.07):
        return against_random(self._study(rng, gap, pick_sd))[0]

    def mean_over_tasks(self, rng, gaps):
        """A suite with one task for each true difference."""
        tasks = {str(number): self._study(rng, gap) for number, gap in enumerate(gaps)}
        frames = [compare_methods(score_frame(trials, name), "random") for name, trials in tasks.items()]
        means = TaskMeans(dict.fromkeys(tasks, "accuracy"), {name: int(name) for name in tasks})
        return rows_of(means.differences(pandas.concat(frames, ignore_index=True), [ACCURACY]))[0]

    def _study(self, rng, gap, pick_sd=0.07):
        """The luck of the picks moves each replicate's accuracy by `pick_sd`."""
        difficulty, trials = self._luck(rng), {}
        for method, accuracy in ("random", 0.45), ("new", 0.45 + gap):
            luck = np.where(self._luck(rng) < 0.5, difficulty, self._luck(rng))
            chances = accuracy + rng.normal(0, pick_sd, (self.replicates, 1))
            right = (luck.reshape(self.replicates, self.rows) < chances).astype(float)
            rows = {number: ScoredRows([], [], own, {}) for number, own in enumerate(right)}
            trials[method, 18] = Replicates(ACCURACY, self.test, {}, rows)
        return trials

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
