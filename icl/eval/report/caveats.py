"""Finds what a reader should know before trusting a run's figures. templates/caveats.txt has the words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from icl.eval.report.analysis import RunAnalysis, TaskAnalysis
from icl.eval.report.columns import SETTING
from icl.eval.report.frames import group_by, rows_of, where
from icl.eval.report.templating import say

#: The part of a report that a caveat qualifies. One about "everything" stands beside the answer.
Topic = Literal["everything", "scores", "methods", "models", "groups", "settling", "mean"]

#: The columns of the cells that count predictions with no output, and those that count other problems.
_NO_OUTPUT = "invalid", "refused", "failed", "too_long"
_PROBLEMS = *_NO_OUTPUT, "shortened", "cut_off", "no_shots"


class Caveat(NamedTuple):
    topic: Topic
    text: str
    #: The one model whose scores it qualifies, or empty.
    model: str = ""


def run_caveats(run: RunAnalysis) -> list[Caveat]:
    """In a suite, one that several tasks have is given once, with their names."""
    if not run.is_suite:
        return task_caveats(run.tasks[0])
    names: dict[Caveat, list[str]] = {}
    for task in run.tasks:
        for caveat in task_caveats(task):
            names.setdefault(caveat, []).append(task.name)
    named = [
        caveat._replace(text=say("caveats.txt", "in_tasks", caveat.text, tasks, len(run.tasks)))
        for caveat, tasks in names.items()
    ]
    return [*_about_tasks(run), *_about_mean(run), *named]


def task_caveats(task: TaskAnalysis) -> list[Caveat]:
    finders = _about_models, _about_predictions, _about_test_sets, _about_metrics, _about_design
    return [caveat for find in finders for caveat in find(task)]


def _caveat(topic: Topic, macro: str, *arguments: object) -> Caveat:
    return Caveat(topic, say("caveats.txt", macro, *arguments))


def _about_tasks(run: RunAnalysis) -> Iterator[Caveat]:
    for name, reason in run.failed_tasks.items():
        yield _caveat("everything", "failed_task", name, reason)
    for name, reasons in run.failures.items():
        yield _caveat("everything", "unfinished_task", name, reasons[0])


def _about_mean(run: RunAnalysis) -> Iterator[Caveat]:
    if run.mean and len(run.mean.scores):
        if others := [task.name for task in run.tasks if task not in run.averaged]:
            yield _caveat("everything", "tasks_not_in_mean", others)
        for axis in "model", "prompt", "retrieval", "method", "budget":
            in_tasks = dict.fromkeys(value for task in run.averaged for value in task.scores[axis])
            if lacking := [
                value for value in in_tasks if value != "" and value not in set(run.mean.scores[axis])
            ]:
                yield _caveat("everything", "settings_not_in_mean", axis, lacking)
    elif len(run.averaged) > 1:
        yield _caveat("everything", "no_mean")
    for cluster in dict.fromkeys(run.clusters.values()) if run.mean else ():
        if len(names := [name for name, number in run.clusters.items() if number == cluster]) > 1:
            yield _caveat("mean", "dependent_tasks", names)


def _about_models(task: TaskAnalysis) -> Iterator[Caveat]:
    run = task.stored
    modes = {name: model["scoring"] for name, model in run.models.items() if model["scoring"]}
    if len(set(modes.values())) > 1:
        yield _caveat("models", "mixed_scoring", modes)
    for by_model, when in (run.post_processing, ""), (run.zero_shot_post_processing, "with no labels"):
        if len(set(map(frozenset, by_model.values()))) > 1:
            yield _caveat("models", "mixed_post_processing", by_model, when)
    for name, model in run.models.items():
        if model.get("counting") == "estimate" and model.get("price"):
            yield _caveat("models", "estimated_cost", name)
    for method, meaning in run.former_methods.items():
        yield _caveat("methods", "former_method", method, meaning)


def _about_predictions(task: TaskAnalysis) -> Iterator[Caveat]:
    totals = task.cells.groupby("model", sort=False)[["n", *_PROBLEMS]].sum()
    for model, total in totals.to_dict("index").items():
        for problem in filter(total.get, _PROBLEMS):
            caveat = _caveat("scores", "predictions", model, total[problem], total["n"], problem)
            yield caveat._replace(model=model)


def _about_test_sets(task: TaskAnalysis) -> Iterator[Caveat]:
    run = task.stored
    for name, test in run.tests.items():
        sample, unit = test.sample, run.task.scored_unit
        for kind, sizes in [("", sample.group_rows), *([(unit, sample.unit_rows)] if unit else [])]:
            if small := int((sizes < sample.smallest).sum()):
                yield _caveat("groups", "small_groups", name, small, len(sizes), kind, sample.smallest)
    cells = rows_of(task.cells)
    for metric in run.metrics:
        # One replicate's rows may be too few for a metric that all of them together can give.
        total = len(group_by(cells, *SETTING) if run.replicates else cells)
        scored = len(where(task.scores if run.replicates else task.rows, metric=metric.name))
        if scored < total:
            yield _caveat("scores", "missing_scores", total - scored, total, metric.name, run.replicates)
    for name, own in group_by(cells, "test_set").items():
        # Replicates score different rows, so their counts add up.
        shares = group_by(own, "seed").values() if run.replicates else [own]
        if shared := sum(max(cell.test_rows_in_pool for cell in share) for share in shares):
            yield _caveat("scores", "test_rows_in_pool", name, shared, len(run.tests[name].rows))


def _about_metrics(task: TaskAnalysis) -> Iterator[Caveat]:
    run = task.stored
    texts = [text for test in run.tests.values() for row in test.rows for text in row["fields"].values()]
    for warning in run.task.output_type.metric_warnings(texts):
        yield Caveat("everything", warning)
    for metric in run.metrics:
        topic: Topic = "everything" if metric is task.metric else "scores"
        if metric.lower_is_better:
            yield _caveat(topic, "lower_is_better", metric.name)
        if metric.is_external and task.cells[list(_NO_OUTPUT)].any(axis=None):
            yield _caveat(topic, "rows_without_output", metric.name)


def _about_design(task: TaskAnalysis) -> Iterator[Caveat]:
    run, scores = task.stored, rows_of(task.scores)
    for budget, size in {row.budget: row.labels for row in scores if row.takes_whole_pool}.items():
        if budget != "all":
            yield _caveat("methods", "whole_pool", budget, size)
    for method, rows in group_by(scores, "method").items():
        if all(row.initial for row in rows):
            yield _caveat("methods", "never_chose", method)
    for name, available in run.available_test_rows.items() if run.replicates else ():
        overall = [row for row in task.main_comparisons if row.overall and row.test_set == name]
        if any((row.test_size_to_settle or 0) > available for row in overall):
            yield _caveat("settling", "too_few_rows_to_settle", name)
    if len(task.missing):
        yield _caveat("everything", "unfinished_cells", len(task.missing), len(run.planned))
