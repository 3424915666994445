"""Finds each model's best setting, which the first screen, the terminal and the conclusion all report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from icl.eval.report.analysis import Analysis, RunAnalysis
from icl.eval.report.columns import BETTER, SETTING, VARIANT, Setting, has_selection
from icl.eval.report.frames import Row, distinct, group_by, rows_of, variant_axes, where
from icl.eval.report.teaching import sources
from icl.eval.report.templating import say


@dataclass(frozen=True, eq=False)
class Answer:
    """A model's best setting, as it scores on one test set. templates/answer.txt puts it into words."""

    analysis: Analysis
    score: Row
    #: Whether the report has answers for other tasks too.
    names_task: bool

    def say(self, macro: str, *arguments: object) -> str:
        return say("answer.txt", macro, self, *arguments)

    @property
    def setting(self) -> Setting:
        return Setting.of(self.score)

    @property
    def variant(self) -> list[str]:
        """Its prompt and its retriever, where they need naming."""
        names = {axis: getattr(self.score, axis) for axis in variant_axes(self.analysis.main_scores)}
        return [f"{name} {axis}" for axis, name in names.items() if name]

    @property
    def names_test_set(self) -> bool:
        return len(distinct(self.analysis.main_scores, "test_set")) > 1

    @cached_property
    def difference(self) -> Row | None:
        """Its difference from the baseline. If it is the baseline, that of the method that comes closest."""
        return self._closest(self.analysis.main_comparisons)

    @cached_property
    def mean_difference(self) -> Row | None:
        """The same method's difference over all the budgets, if it has several."""
        curve = self.difference and Setting.of(self.difference).curve
        return next((row for row in self.analysis.main_comparisons if Setting.of(row) == curve), None)

    @cached_property
    def variant_differences(self) -> dict[str, Row]:
        """The same between its prompt and the first, and between its retriever and the first, by the axis."""
        frames = {axis: getattr(self.analysis, f"{axis}_gaps") for axis in VARIANT}
        return {
            axis: row
            for axis, frame in frames.items()
            if (row := self._closest(rows_of(where(frame, metric=self.analysis.metric.name))))
        }

    @property
    def teacher_labels(self) -> float | None:
        return self.analysis.of_teacher(self.score.model, "teacher_labels")

    @property
    def teacher_cost(self) -> float | None:
        return self.analysis.of_teacher(self.score.model, "teacher_cost")

    @property
    def sources(self) -> dict[str, Row]:
        """For a taught model: the scores with people's labels, the teacher's and both, by source."""
        return sources(self.score, self.analysis.main_scores, self.analysis.teachers)

    @property
    def source_gaps(self) -> dict[str, Row]:
        rows = rows_of(where(self.analysis.teacher_gaps, metric=self.analysis.metric.name))
        return {row.pair: row for row in rows if Setting.of(row) == self.setting}

    def _closest(self, differences: Sequence[Row]) -> Row | None:
        rows = [row for row in differences if row.budget == self.score.budget]
        own = [row for row in rows if Setting.of(row) == self.setting]
        rivals = [row for row in rows if row.reference == self.setting]
        return max(own or rivals, key=lambda row: self.analysis.metric.sign * row.gap, default=None)

    @property
    def is_baseline(self) -> bool:
        return self.difference is not None and self.difference.reference == self.setting

    @property
    def is_proven(self) -> bool:
        """Whether its method is conclusively better than the baseline, here and over all the budgets."""
        verdicts = {row.verdict for row in (self.difference, self.mean_difference) if row}
        return verdicts == {BETTER} and not self.is_baseline

    @cached_property
    def other_budgets(self) -> list[Row]:
        """The finished scores of the same model and method with other numbers of labels, from none to all."""
        unfinished = _unfinished(self.analysis)
        on_curve = {
            row.labels: row
            for row in self.analysis.main_scores
            if (setting := Setting.of(row)).lies_on_curve_of(self.setting)
            and setting.in_any_test_set not in unfinished
        }
        return [on_curve[labels] for labels in sorted(on_curve) if labels != self.score.labels]

    @cached_property
    def cells(self) -> list[Row]:
        """Its cells on all test sets."""
        axes = {axis: getattr(self.score, axis) for axis in SETTING if axis != "test_set"}
        return rows_of(where(self.analysis.cells, **axes))

    def per_trial(self, column: str) -> float | None:
        """The mean over its cells. None where it does not apply, or was not recorded."""
        values = [getattr(cell, column) for cell in self.cells]
        return None if None in values else fmean(values)


def best_settings(
    analysis: Analysis, *, names_task: bool = False, among: Sequence[Row] | None = None
) -> list[Answer]:
    """For each model, the best first, its best setting on each test set.

    A model gets one setting for all test sets, by its mean over them, since only one can be shipped.
    """
    unfinished = _unfinished(analysis)

    def merit(rows: Sequence[Row]) -> tuple[bool, bool, float, int]:
        # The whole pool is only a ceiling, and a setting with few trials could lead by luck.
        is_eligible = not rows[0].takes_whole_pool, Setting.of(rows[0]).in_any_test_set not in unfinished
        return (
            *is_eligible,
            analysis.metric.sign * round(fmean(row.mean for row in rows), 12),
            -rows[0].labels,
        )

    best: dict[str, list[Row]] = {}
    scores = analysis.contenders if among is None else among
    for rows in sorted(group_by(scores, *SETTING[1:]).values(), key=merit, reverse=True):
        best.setdefault(rows[0].model, rows)
    return [Answer(analysis, row, names_task) for rows in best.values() for row in rows]


def best_settings_of_run(run: RunAnalysis) -> list[Answer]:
    """Those of the mean over the tasks. Where that would say little or nothing, those of each task."""

    def compares(analysis: Analysis) -> bool:
        frames = analysis.comparisons, analysis.model_gaps, analysis.prompt_gaps, analysis.retrieval_gaps
        return any(map(len, frames))

    # Where the tasks have different methods or models, their mean may hold none of their comparisons.
    if run.mean and run.mean.main_scores and (compares(run.mean) or not any(map(compares, run.tasks))):
        return best_settings(run.mean)
    return [answer for task in run.tasks for answer in best_settings(task, names_task=run.is_suite)]


def on_teachers(answers: Sequence[Answer]) -> list[Answer]:
    """For each analysis that they are from: the best setting with a teacher, and people's labels if any."""
    found = []
    for first, *_ in group_by(answers, "analysis.name").values():
        taught = [row for row in first.analysis.main_scores if row.model in first.analysis.teachers]
        among = [row for row in taught if has_selection(row)] or taught
        found += leading(best_settings(first.analysis, names_task=first.names_task, among=among))
    return found


def leading(answers: Sequence[Answer]) -> list[Answer]:
    """Of the mean or of each task: the best model's answer on each test set."""
    by_task = group_by(answers, "analysis.name").values()
    return [answer for own in by_task for answer in own if answer.score.model == own[0].score.model]


def conclusion(answers: Sequence[Answer], parts: Sequence[Analysis]) -> str:
    """The leading answers in words. `parts` are the tasks that they were chosen from."""
    is_unfinished = any(len(part.missing) for part in parts)
    return say("answer.txt", "conclusion", leading(answers), on_teachers(answers), parts, is_unfinished)


def _unfinished(analysis: Analysis) -> set[Setting]:
    return {Setting.of(cell).in_any_test_set for cell in rows_of(analysis.missing)}
