"""Lays the frames out as tables of text, for the terminal, HTML, Markdown and LaTeX alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, mean

from icl.eval.report.analysis import Analysis, RunAnalysis, TaskAnalysis
from icl.eval.report.columns import (
    INCONCLUSIVE,
    POOL_DIAGNOSTICS,
    SELECTION_DIAGNOSTICS,
    SETTING,
    VARIANT,
    Metric,
    Setting,
    has_selection,
)
from icl.eval.report.frames import Row, group_by, rows_of, variant_axes, where
from icl.eval.report.markup import Table
from icl.eval.report.teaching import SOURCES, sources
from icl.eval.report.templating import say
from icl.metrics.intervals import MAX_REPLICATES

MAX_GROUPS = 40

# For each table of cells: the columns that it may show, and their decimal places.
_SELECTION_COLUMNS = dict.fromkeys(SELECTION_DIAGNOSTICS, 3) | {"classes": 1}
_POOL_COLUMNS = dict.fromkeys(POOL_DIAGNOSTICS, 3) | {"imbalance": 1}
_USAGE_COLUMNS = {
    **dict.fromkeys(("mean_shots", "invalid", "refused", "too_long", "failed"), 1),
    **dict.fromkeys(("asked_again", "shortened", "cut_off"), 1),
    **dict.fromkeys(("input_tokens", "cached_tokens", "output_tokens"), 0),
    **{"cost": 4, "seconds": 1, "selection_seconds": 2, "selection_rows_read": 0},
}
# The score of a group, a tag or a field is a fraction, whatever the study's metrics are.
_as_points = Metric("fraction").format

#: A table's entries for one row, by heading.
Entries = dict[str, str]


def all_tables(run: RunAnalysis) -> list[Table]:
    tables = []
    for part in run.parts:
        own = [*score_tables(part), *comparison_tables(part, part.metrics)]
        own += [*settling_tables(part), *gap_tables(part), *teacher_tables(part)]
        if isinstance(part, TaskAnalysis):
            own += [*precision_tables(part), *breakdown_tables(part), *group_tables(part), *cell_tables(part)]
        tables += _titled_by_task(own, part, run)
    return tables


def difference_tables(run: RunAnalysis) -> list[Table]:
    """The differences in the main metric: of the mean over the tasks, or else of each task."""
    tables = []
    for part in [run.mean] if run.mean else run.parts:
        own = [*gap_tables(part), *comparison_tables(part, [part.metric]), *settling_tables(part)]
        own += teacher_tables(part)
        tables += _titled_by_task(own, part, run)
    return tables


def promise_tables(run: RunAnalysis) -> list[Table]:
    return [table for task in run.tasks for table in _titled_by_task(precision_tables(task), task, run)]


def score_tables(analysis: Analysis) -> list[Table]:
    """Each setting's main metric with its interval, and its means in the other metrics."""
    main, *others = analysis.metrics
    means = {(Setting.of(row), row.metric): row.mean for row in rows_of(analysis.scores)}
    is_unfinished = isinstance(analysis, TaskAnalysis) and len(analysis.missing)

    def entries(row: Row) -> Entries:
        return {
            "labels": str(row.labels),
            main.title: main.format(row.mean),
            "95% interval": main.format_range(row.low, row.high),
            f"worst {analysis.trial_name}": main.format(row.worst_seed) if row.seeds > 1 else "",
            **{metric.title: metric.format(means.get((Setting.of(row), metric.name))) for metric in others},
            **({f"{analysis.trial_name}s": str(row.seeds)} if is_unfinished else {}),
        }

    return _by_test_set("Scores", analysis.main_scores, entries)


def comparison_tables(analysis: Analysis, metrics: Iterable[Metric]) -> list[Table]:
    """Each method's difference from the baseline."""
    by_name = {metric.name: metric for metric in metrics}

    def entries(row: Row) -> Entries:
        needed = f"{row.random_needs} {row.random_labels}" if row.random_needs else ""
        difference = _difference_entries(row, by_name[row.metric], analysis.trial_name)
        return difference | {f"labels that {analysis.baseline} needs": needed}

    return [
        table
        for name, rows in group_by(rows_of(analysis.comparisons), "metric").items()
        if name in by_name
        for table in _by_test_set(f"Against {analysis.baseline}, in {name}", rows, entries)
    ]


def gap_tables(analysis: Analysis, axes: Iterable[str] = ("model", *VARIANT)) -> list[Table]:
    """Each model's difference from the first, and each prompt's and retriever's, in the main metric."""
    metric, tables = analysis.metric, []
    for axis in axes:
        if rows := rows_of(where(getattr(analysis, f"{axis}_gaps"), metric=metric.name)):
            kind = {"prompt": "the prompt ", "retrieval": "the retriever "}.get(axis, "")
            title = f"Against {kind}{rows[0].against}, in {metric.name}"
            tables += _by_test_set(
                title, rows, lambda row: _difference_entries(row, metric, analysis.trial_name)
            )
    return tables


def teacher_tables(analysis: Analysis) -> list[Table]:
    """The scores with people's labels, a teacher's and both, and then their differences."""
    metric, scores = analysis.metric, analysis.main_scores

    def side_by_side(row: Row) -> Entries:
        found, cost = sources(row, scores, analysis.teachers), analysis.of_teacher(row.model, "teacher_cost")
        return {
            "people's labels": str(row.labels),
            "teacher's labels": f"{analysis.of_teacher(row.model, 'teacher_labels'):,.0f}",
            "their cost": "no price" if cost is None else say("answer.txt", "dollars", cost),
            **{SOURCES[key]: metric.format(found[key].mean) if key in found else "" for key in SOURCES},
        }

    def differences(row: Row) -> Entries:
        first, second = (SOURCES[key] for key in row.pair.split(" - "))
        return {"of": first, "against": second} | _difference_entries(row, metric, analysis.trial_name)

    taught = [row for row in scores if row.model in analysis.teachers]
    gaps = sorted(
        rows_of(where(analysis.teacher_gaps, metric=metric.name)),
        key=lambda row: list(map(Setting.of, taught)).index(Setting.of(row)),
    )
    return [
        *_by_test_set(f"People's labels, a teacher's, or both, in {metric.title}", taught, side_by_side),
        *_by_test_set(f"Between the sources of labels, in {metric.name}", gaps, differences),
    ]


def settling_tables(analysis: Analysis) -> list[Table]:
    """For each open comparison in the main metric, a design that would settle it four times in five."""

    def count(value: int | None) -> str:
        return "" if value is None else f"{value:,}"

    def entries(row: Row) -> Entries:
        with_replicates = {
            "labels": str(row.budget),
            "to find a difference of": analysis.metric.format(row.gap_to_settle),
            "replicates": count(row.replicates_to_settle) or f"over {MAX_REPLICATES:,}",
            "test_size": count(row.test_size_to_settle),
            "model calls": count(row.calls_to_settle),
        }
        with_seeds = {"or seeds": count(row.seeds_to_settle), "on test rows": count(row.rows_to_settle)}
        has_seeds = isinstance(analysis, TaskAnalysis) and analysis.trial_name == "seed"
        return with_replicates | with_seeds if has_seeds else with_replicates

    rows = [row for row in analysis.main_comparisons if row.verdict == INCONCLUSIVE and row.low is not None]
    return _by_test_set("What would settle the open comparisons", rows, entries)


def precision_tables(task: TaskAnalysis) -> list[Table]:
    """For each setting, what the study's `precision` answers, and how right that is over all its trials."""
    if (target := task.stored.precision) is None:
        return []
    by_setting = group_by(rows_of(task.cells), *SETTING)

    def entries(row: Row) -> Entries:
        cells = by_setting[Setting.of(row)]
        answering = [cell for cell in cells if cell.answered]
        reached = [cell.precision_reached for cell in answering]
        overall = fmean(reached, [cell.answered * cell.n for cell in answering]) if reached else None
        return {
            "labels": str(row.labels),
            "answered %": _as_points(mean(cell.answered for cell in cells)),
            "precision %": _as_points(overall),
            f"{task.trial_name}s that fall short": f"{sum(one < target for one in reached)} of {len(cells)}",
        }

    promising = [row for row in _one_for_each_setting(task) if row.answered is not None]
    return _by_test_set(f"At a precision of {100 * target:.4g}%", promising, entries)


def group_tables(task: TaskAnalysis) -> list[Table]:
    """A table for each test set, model and variant, with a row for each group, the hardest first."""
    tables = []
    for names, scores in group_by(rows_of(task.groups), "test_set", "model", *VARIANT).items():
        # 2 is above any score, so that groups too small to score come last.
        groups = sorted(
            group_by(scores, "group").values(),
            key=lambda group: mean(2 if row.value is None else row.value for row in group),
        )
        header = ["group", "rows", *(f"{row.method} {row.budget}" for row in groups[0])]
        rows = [
            [group[0].group, str(group[0].n), *(_as_points(row.value) or "too small" for row in group)]
            for group in groups[:MAX_GROUPS]
        ]
        cut = f" (the hardest {MAX_GROUPS} of {len(groups)})" if len(groups) > MAX_GROUPS else ""
        tables.append(Table(f"Groups: {', '.join(filter(None, names))}{cut}", header, rows, name_columns=1))
    return tables


def breakdown_tables(task: TaskAnalysis) -> list[Table]:
    """A table for each test set, model, prompt and retriever. The commonest tag or field comes first."""
    tables = []
    for names, scores in group_by(rows_of(task.breakdown), "test_set", "model", *VARIANT).items():
        columns, rows = list(group_by(scores, "method", "budget")), []
        for name, own in group_by(sorted(scores, key=lambda row: -row.support), "name").items():
            f1 = {(row.method, row.budget): row.f1 for row in own}
            rows.append([name, str(own[0].support), *(_as_points(f1.get(column)) for column in columns)])
        header = ["tag or field", "in test rows", *(f"{method} {budget}" for method, budget in columns)]
        title = f"F1 of each tag or field: {', '.join(filter(None, names))}"
        tables.append(Table(title, header, rows, name_columns=1))
    return tables


def cell_tables(task: TaskAnalysis) -> list[Table]:
    """The selections' diagnostics, and the cells' counts and costs. Each entry is a mean over the trials."""
    by_setting = group_by(rows_of(task.cells), *SETTING)
    settings = _one_for_each_setting(task)

    def trial_mean(row: Row, column: str, decimals: int) -> str:
        values = [
            value for cell in by_setting[Setting.of(row)] if (value := getattr(cell, column)) is not None
        ]
        return f"{mean(values):,.{decimals}f}" if values else ""

    def tables(title: str, rows: Sequence[Row], decimals: Mapping[str, int]) -> list[Table]:
        # A column that is empty or zero in every cell would only take up room, and so would a table of such.
        if not (used := {column: places for column, places in decimals.items() if any(task.cells[column])}):
            return []
        shown = ({"labels": 0} | used).items()
        return _by_test_set(
            title, rows, lambda row: {name.replace("_", " "): trial_mean(row, name, n) for name, n in shown}
        )

    picked = list(filter(has_selection, settings))
    against_pool = [row for row in picked if row.label_divergence is not None]
    return [
        *tables("Selections", picked, _SELECTION_COLUMNS),
        *tables("Selections against the pool", against_pool, _POOL_COLUMNS),
        *tables("Cells", settings, _USAGE_COLUMNS),
    ]


def _one_for_each_setting(task: TaskAnalysis) -> list[Row]:
    """Its first cell, with the number of all the test rows that its trials score."""
    return [
        first._replace(n=first.n + sum(cell.n for cell in others) if task.stored.replicates else first.n)
        for first, *others in group_by(rows_of(task.cells), *SETTING).values()
    ]


def _by_test_set(title: str, rows: Sequence[Row], entries: Callable[[Row], Entries]) -> list[Table]:
    """A table for each test set. It names a model once."""
    axes = ["model", *variant_axes(rows), "method"]
    tables = []
    for test_set, own in group_by(rows, "test_set").items():
        lines = [[*(getattr(row, axis) for axis in axes), *entries(row).values()] for row in own]
        for line, above in zip(lines[1:], own, strict=False):
            if line[0] == above.model:
                line[0] = ""
        full_title = f"{title} (test set {test_set!r}, {own[0].n} rows)"
        tables.append(Table(full_title, [*axes, *entries(own[0])], lines, name_columns=len(axes)))
    return tables


def _difference_entries(row: Row, metric: Metric, trial_name: str) -> Entries:
    entries = {"labels": str(row.budget), "difference": metric.format(row.gap, signed=True)}
    interval = metric.format_range(row.low, row.high, signed=True)
    if row.new_task_low is None:
        entries["95% interval"] = interval
        entries[f"worst {trial_name}"] = metric.format(row.worst_seed, signed=True)
    else:
        on_new_task = metric.format_range(row.new_task_low, row.new_task_high, signed=True)
        entries |= {"95% for these tasks": interval, "95% to expect on a new task": on_new_task}
    return entries | {"verdict": row.verdict}


def _titled_by_task(tables: list[Table], part: Analysis, run: RunAnalysis) -> list[Table]:
    name = "Mean over the tasks" if part is run.mean else part.name
    return [replace(table, title=f"{name}: {table.title}") for table in tables] if run.is_suite else tables
