"""Computes all the frames of a stored run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import pandas
from pandas import DataFrame

from icl.eval.folder import RunFolder
from icl.eval.report import scores as scoring
from icl.eval.report.cells import cell_scores, read_cells
from icl.eval.report.columns import CELL, SETTING, Metric, Setting
from icl.eval.report.comparisons import compare_methods, compare_with_first
from icl.eval.report.frames import Row, make_frame, rows_of, where
from icl.eval.report.stored import StoredTask
from icl.eval.report.task_means import TaskMeans, dependent_clusters, shared_metrics
from icl.eval.report.teaching import Teachers, compare_sources
from icl.eval.study import MEAN


@dataclass(frozen=True, eq=False)
class Analysis:
    """The figures of one task, or of the mean over a suite's tasks."""

    name: str
    metrics: Sequence[Metric]
    #: What the report calls the method that the others are compared with.
    baseline: str
    #: "seed" or "replicate".
    trial_name: str
    #: The finished cells that the figures rest on, and those that are missing.
    cells: DataFrame
    missing: DataFrame
    scores: DataFrame
    comparisons: DataFrame
    model_gaps: DataFrame
    prompt_gaps: DataFrame
    retrieval_gaps: DataFrame
    teacher_gaps: DataFrame
    teachers: Teachers
    #: For active learning: the means over the rounds, in the main metric.
    round_scores: DataFrame
    round_comparisons: DataFrame

    @property
    def metric(self) -> Metric:
        """The main metric, which the plots and the conclusion use."""
        return self.metrics[0]

    @cached_property
    def main_scores(self) -> list[Row]:
        return rows_of(where(self.scores, metric=self.metric.name))

    @cached_property
    def contenders(self) -> list[Row]:
        """The main scores without the teachers' own, which are only a yardstick."""
        teachers = {names["teacher"] for names in self.teachers.values()}
        return [row for row in self.main_scores if row.model not in teachers]

    def of_teacher(self, model: str, column: str) -> float | None:
        """A taught model's mean `teacher_labels` or `teacher_cost` in a trial. None if that is unknown."""
        values = list(where(self.cells, model=model)[column])
        return None if None in values or not values else fmean(values)

    @cached_property
    def main_comparisons(self) -> list[Row]:
        return rows_of(where(self.comparisons, metric=self.metric.name))


@dataclass(frozen=True, eq=False)
class TaskAnalysis(Analysis):
    """What only a single task has besides."""

    stored: StoredTask
    rows: DataFrame
    groups: DataFrame
    breakdown: DataFrame


@dataclass(frozen=True, eq=False)
class RunAnalysis:
    is_suite: bool
    versions: Mapping[str, str]
    tasks: Sequence[TaskAnalysis]
    #: The mean over the tasks in `averaged`, if there are several and they share a metric.
    mean: Analysis | None
    averaged: Sequence[TaskAnalysis]
    #: Tasks with the same number share test rows or pools.
    clusters: Mapping[str, int]
    #: Why each of a suite's other tasks could not run, and why the last run left any unfinished.
    failed_tasks: Mapping[str, str]
    failures: Mapping[str, Sequence[str]]

    @property
    def parts(self) -> list[Analysis]:
        return [*self.tasks, self.mean] if self.mean else [*self.tasks]


def analyse(folder: RunFolder) -> RunAnalysis:
    manifest = folder.manifest()
    tasks = [_analyse_task(StoredTask(folder, raw)) for raw in manifest["tasks"]]
    scored = [task for task in tasks if len(task.scores)]
    # A task that stopped early would count as much as the others, on the few trials that it has.
    finished = [task for task in scored if task.missing.empty]
    averaged = finished if len(finished) > 1 else scored
    clusters = dependent_clusters([task.stored for task in tasks])
    return RunAnalysis(
        is_suite=manifest["suite"],
        versions=manifest["versions"],
        tasks=tasks,
        mean=_average(averaged, clusters) if len(averaged) > 1 else None,
        averaged=averaged,
        clusters=clusters,
        failed_tasks=dict(manifest["failed_tasks"]),
        failures=folder.failures(),
    )


def _analyse_task(run: StoredTask) -> TaskAnalysis:
    cells = read_cells(run)
    scores = scoring.score_settings(cells, run)
    planned = list(dict.fromkeys(Setting._make(cell[axis] for axis in SETTING) for cell in run.planned))
    curves = scoring.complete_rounds(where(scores, metric=run.metrics[0].name), run.round_budgets)
    # Every round counts in their mean, even one in which a method had no choice.
    every_round = (
        row._asdict() | {"takes_whole_pool": False, "initial": False} for curve in curves for row in curve
    )
    after_rounds = compare_methods(
        make_frame(every_round, scoring.COLUMNS), run.baseline_method, planned=planned
    )
    finished = set(cells.key)
    first_retriever = next((setting.retrieval for setting in planned if setting.retrieval), "")
    return TaskAnalysis(
        name=run.task.name,
        metrics=run.metrics,
        baseline=run.baseline,
        trial_name=run.trial_name,
        cells=cells,
        missing=make_frame((cell for cell in run.planned if cell["key"] not in finished), CELL),
        scores=scores,
        comparisons=compare_methods(scores, run.baseline_method, run.random_methods, planned),
        model_gaps=compare_with_first(scores, "model", planned[0].model, planned),
        prompt_gaps=compare_with_first(scores, "prompt", next(iter(run.prompts), ""), planned),
        retrieval_gaps=compare_with_first(scores, "retrieval", first_retriever, planned),
        teacher_gaps=compare_sources(scores, run.teachers),
        teachers=run.teachers,
        round_scores=scoring.mean_over_rounds(curves),
        round_comparisons=where(after_rounds, budget=MEAN),
        stored=run,
        rows=cell_scores(cells),
        groups=scoring.score_groups(scores),
        breakdown=scoring.score_items(scores, run),
    )


def _average(tasks: Sequence[TaskAnalysis], clusters: Mapping[str, int]) -> Analysis | None:
    if not (metrics := shared_metrics([task.stored for task in tasks])):
        return None

    def stacked(frame: str) -> DataFrame:
        return pandas.concat([getattr(task, frame) for task in tasks], ignore_index=True)

    # If each task has one test set, those are averaged whatever their names.
    test_sets = [set(task.scores.test_set) for task in tasks]
    is_renamed = all(len(names) == 1 for names in test_sets) and len(set.union(*test_sets)) > 1
    means = TaskMeans(
        {task.name: task.metric.name for task in tasks}, clusters, "test" if is_renamed else None
    )
    scores = means.scores(stacked("scores"), metrics)
    has_same_rounds = all(task.stored.round_budgets == tasks[0].stored.round_budgets for task in tasks)
    round_metrics = metrics[:1] if has_same_rounds else []
    return Analysis(
        name=MEAN,
        metrics=metrics,
        baseline=tasks[0].baseline,
        trial_name=tasks[0].trial_name,
        cells=stacked("cells"),
        missing=stacked("missing"),
        scores=scores,
        comparisons=means.differences(stacked("comparisons"), metrics, scores),
        model_gaps=means.differences(stacked("model_gaps"), metrics),
        prompt_gaps=means.differences(stacked("prompt_gaps"), metrics),
        retrieval_gaps=means.differences(stacked("retrieval_gaps"), metrics),
        teacher_gaps=means.differences(stacked("teacher_gaps"), metrics),
        teachers=tasks[0].teachers,
        round_scores=means.scores(stacked("round_scores"), round_metrics),
        round_comparisons=means.differences(stacked("round_comparisons"), round_metrics),
    )
