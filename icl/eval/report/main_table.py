"""The main table, with each score beside its difference from the baseline, in its two shapes.

The page's has a column for each number of labels. The papers' has a column for each task.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from icl.eval.report.analysis import Analysis, RunAnalysis
from icl.eval.report.columns import VARIANT, Metric, Setting, has_selection
from icl.eval.report.frames import Row, distinct, group_by, rows_of, variant_axes
from icl.eval.report.markup import Table
from icl.eval.study import MEAN, budget_order

#: For a task and for a mean over tasks: the heading of each interval of a difference, and its columns.
_TASK_INTERVALS = {"95% interval": ("low", "high")}
_MEAN_INTERVALS = {
    "95% for these tasks": ("low", "high"),
    "95% to expect on a new task": ("new_task_low", "new_task_high"),
}


def budget_tables(analysis: Analysis) -> list[Table]:
    """For each test set: a row for each model and method, and a column for each number of labels."""
    by_test_set = group_by(analysis.main_scores, "test_set")
    return [
        _budget_table(analysis, scores, f"Test set {name!r}" if len(by_test_set) > 1 else "")
        for name, scores in by_test_set.items()
    ]


def _budget_table(analysis: Analysis, scores: Sequence[Row], title: str) -> Table:
    metric = analysis.metric
    differences = {Setting.of(row): row for row in analysis.main_comparisons}
    overall = {setting.curve: row for setting, row in differences.items() if row.overall}
    budgets = sorted(distinct(scores, "budget"), key=budget_order)
    axes = ["model", *variant_axes(scores), "method"]
    header = [*axes, *("1 label" if budget == 1 else f"{budget} labels" for budget in budgets)]
    if overall:
        header += [f"mean difference from {analysis.baseline}", "95% interval", "verdict"]

    lines: list[list[str]] = []
    verdicts = {}
    for of_model in group_by(scores, "model").values():
        by_setting = {Setting.of(row): row for row in of_model}
        for number, curve in enumerate(_curves(of_model)):
            line = ["" if axis == "model" and number else getattr(curve, axis) for axis in axes]
            points = {setting.budget: setting for setting in by_setting if setting.lies_on_curve_of(curve)}
            for setting in (points.get(budget, curve) for budget in budgets):
                score = by_setting.get(setting)
                if difference := score and differences.get(setting):
                    verdicts[len(lines), len(line)] = difference.verdict
                line.append(_score_with_difference(score, difference, metric))
            if mean := overall.get(curve):
                interval = metric.format_range(mean.low, mean.high, signed=True)
                line += [metric.format(mean.gap, signed=True), interval, mean.verdict]
            lines.append(line + [""] * (len(header) - len(line)))
    return Table(title, header, lines, len(axes), verdicts=verdicts)


def _curves(scores: Sequence[Row]) -> list[Setting]:
    """One model's learning curves. A setting that lies on none of a method's stands alone."""
    curves = list(dict.fromkeys(Setting.of(row).curve for row in scores if has_selection(row)))
    for budget in "all", 0:
        ends = [Setting.of(row) for row in scores if row.budget == budget]
        curves += [end.curve for end in ends if not any(map(end.lies_on_curve_of, curves))]
    return curves


def _score_with_difference(score: Row | None, difference: Row | None, metric: Metric) -> str:
    text = metric.format(score.mean) if score else ""
    return f"{text} ({metric.format(difference.gap, signed=True)})" if text and difference else text


class _Column(NamedTuple):
    """One task's test set, or the mean over the tasks. Its settings have no test set."""

    title: str
    metric: Metric
    scores: Mapping[Setting, Row]
    differences: Mapping[Setting, Row]
    is_mean: bool

    @property
    def intervals(self) -> Mapping[str, tuple[str, str]]:
        return _MEAN_INTERVALS if self.is_mean else _TASK_INTERVALS

    def best_settings(self) -> set[Setting]:
        """Among the methods with the same model, variant and budget, the best and any that tie with it."""
        sign, best = self.metric.sign, set()
        for rivals in group_by(self.scores, "model", *VARIANT, "budget").values():
            merits = {setting: sign * self.scores[setting].mean for setting in rivals}
            if len(rivals) > 1:
                best |= {setting for setting in rivals if math.isclose(merits[setting], max(merits.values()))}
        return best


class MainTable:
    """In the papers' shape: a row for each model, budget and method, and a column for each task."""

    def __init__(self, run: RunAnalysis) -> None:
        self._baseline, self._trial_name = run.tasks[0].baseline, run.tasks[0].trial_name
        self._columns = [column for part in run.parts for column in _columns(part, part is run.mean)]
        self._tasks = [column for column in self._columns if not column.is_mean]
        settings = list(dict.fromkeys(setting for column in self._columns for setting in column.scores))
        orders = {axis: distinct(settings, axis) for axis in ("model", *VARIANT)}
        self._rows = sorted(
            settings,
            key=lambda row: (
                *(orders[axis].index(getattr(row, axis)) for axis in orders),
                budget_order(row.budget),
            ),
        )
        # Intervals are shown for the means, or for the one column that there is.
        self._with_intervals = [
            one for one in self._columns if one.differences and (one.is_mean or len(self._columns) == 1)
        ]

    @cached_property
    def tables(self) -> list[Table]:
        """The scores with their differences, and the least and greatest trial."""
        return [self._score_table(), self._range_table()] if self._rows else []

    @property
    def metric_names(self) -> str:
        by_metric = group_by(self._tasks, "metric.title")
        if len(by_metric) == 1:
            return str(next(iter(by_metric)))
        return "; ".join(
            f"{name} for {', '.join(one.title for one in own)}" for name, own in by_metric.items()
        )

    def csv(self) -> tuple[list[str], list[dict[str, Any]]]:
        """The columns and the rows. Each task has its score, and later its difference and extremes."""
        sources = [(one.title, one.scores, "mean") for one in self._columns]
        sources += [(f"{one.title} gap", one.differences, "gap") for one in self._columns]
        for one in self._with_intervals:
            ends = [end for interval in one.intervals.values() for end in interval]
            sources += [(f"{one.title} gap {end}", one.differences, end) for end in ends]
        sources += [
            (f"{one.title} {end}", one.scores, end) for one in self._tasks for end in ("least", "greatest")
        ]
        header, rows = ["model", "retrieval", "budget", "method"], list(map(_names, self._rows))
        for title, by_setting, column in sources:
            while title in (*header, "prompt"):
                title += " (task)"
            header.append(title)
            for setting, row in zip(self._rows, rows, strict=True):
                row[title] = getattr(by_setting.get(setting), column, None)
        return [*header, "prompt"], rows

    def _score_table(self) -> Table:
        header, lines = self._name_entries()
        name_columns, bold, verdicts = len(header), set(), {}
        for column in self._columns:
            best = column.best_settings()
            for number, (setting, line) in enumerate(zip(self._rows, lines, strict=True)):
                if setting in best:
                    bold.add((number, len(header)))
                if difference := column.differences.get(setting):
                    verdicts[number, len(header)] = difference.verdict
                line.append(_score_with_difference(column.scores.get(setting), difference, column.metric))
            header.append(column.title)
        for column in self._with_intervals:
            prefix = f"{column.title} " if len(self._with_intervals) > 1 else ""
            for title, ends in column.intervals.items():
                header.append(f"{prefix}difference: {title}")
                for setting, line in zip(self._rows, lines, strict=True):
                    line.append(_span(column.differences.get(setting), ends, column.metric, signed=True))
        title = f"Main table: {self.metric_names}. The best method at each budget is in bold"
        if verdicts:
            title += f", and in brackets is the difference from {self._baseline}"
        return Table(title, header, lines, name_columns, frozenset(bold), verdicts)

    def _range_table(self) -> Table:
        header, lines = self._name_entries()
        for setting, line in zip(self._rows, lines, strict=True):
            line += [_span(one.scores.get(setting), ("least", "greatest"), one.metric) for one in self._tasks]
        title = f"The least and the greatest score of a single {self._trial_name}"
        return Table(title, [*header, *(one.title for one in self._tasks)], lines, len(header))

    def _name_entries(self) -> tuple[list[str], list[list[str]]]:
        """The headings and entries of the columns that name a row. A model and a budget are named once."""
        axes = ["model", *variant_axes(self._rows), "budget", "method"]
        lines, above = [], [""] * len(axes)
        for setting in self._rows:
            names = [_names(setting)[axis] for axis in axes]
            # Two rows differ at least in their method, which comes last.
            repeated = next((n for n, name in enumerate(names) if name != above[n]), len(axes) - 1)
            lines.append([""] * repeated + names[repeated:])
            above = names
        return ["labels" if axis == "budget" else axis for axis in axes], lines


def _columns(analysis: Analysis, is_mean: bool) -> list[_Column]:
    # The comparisons' own means are over other budgets than the rounds.
    at_budgets = [row for row in analysis.main_comparisons if row.budget != MEAN]
    differences = group_by([*rows_of(analysis.round_comparisons), *at_budgets], "test_set")
    scores = group_by([*rows_of(analysis.round_scores), *analysis.main_scores], "test_set")
    return [
        _Column(
            title=f"{analysis.name} ({test_set})" if len(scores) > 1 else analysis.name,
            metric=analysis.metric,
            scores={Setting.of(row).in_any_test_set: row for row in rows},
            differences={Setting.of(row).in_any_test_set: row for row in differences.get(test_set, ())},
            is_mean=is_mean,
        )
        for test_set, rows in scores.items()
    ]


def _names(setting: Setting) -> dict[str, Any]:
    return setting._asdict() | {
        "budget": "mean over rounds" if setting.budget == MEAN else str(setting.budget)
    }


def _span(row: Row | None, ends: tuple[str, str], metric: Metric, *, signed: bool = False) -> str:
    low, high = (getattr(row, end, None) for end in ends)
    return metric.format_range(low, high, signed=signed)
