"""`icl.run`: plans a study, runs what its folder still lacks, and writes the report."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from icl.core import progress as display
from icl.core.errors import Notice, require_extra
from icl.core.files import user_path
from icl.core.gpus import cluster_has_gpus
from icl.core.numerics import plain_numbers
from icl.core.registry import importable
from icl.core.spending import CostTracker, SpendingFile, billed_to
from icl.eval.folder import RunFolder
from icl.eval.jobs import Scheduler, Worker
from icl.eval.plan import Plan
from icl.eval.planning import make_plan
from icl.eval.report.results import Results
from icl.eval.report.writing import remove_report, write_report
from icl.eval.stages.store import store, store_external_scores
from icl.eval.stages.trial import Evaluated
from icl.eval.suite import StudySpec, read_suite
from icl.learners.billing import notify_if_uncovered


def run(
    study: StudySpec,
    out: str | Path | None = None,
    *,
    max_cost: float | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Results:
    """Runs a study, and writes its report. This is `icl run`.

    Args:
        study: A study file's path, or a dict of its keys. In a dict, a table may be a DataFrame, a
            `datasets.Dataset` or a list of dicts, and a task, embedder, method, retriever, model or metric
            may be an object. Its relative paths start at the working folder.
        out: The run folder. What it already holds is not run again. By default runs/NAME, where NAME is the
            file's name, or "study" for a dict.
        max_cost: The most dollars that this call may spend on servers.
        ray: The address of a Ray cluster to run the models on: "auto", "local" or "HOST:PORT".
        progress: Whether to show progress on standard error.

    Returns:
        An `icl.Results`. Cells that a failing server, the cost limit or a suite's failed task left
        unfinished are in its `missing`.

    Raises:
        IclError: If the study or its data has a mistake, or another run is writing to the folder.

    Examples:
        >>> study = {
        ...     "task": {"classes": ["delivery", "billing", "login"]},
        ...     "data": {"train": "tickets.csv"},
        ...     "test_share": 0.25,
        ...     "embedder": "sentence-transformers/all-MiniLM-L6-v2",
        ...     "budgets": [9],
        ...     "models": ["knn"],
        ... }
        >>> icl.run(study, "runs/small", progress=False)
        Results(folder='runs/small', cells_done=6/6, conclusion=...)
    """
    if ray is not None:
        require_extra("ray", "A run on Ray")
    cost_tracker = CostTracker(plain_numbers(max_cost))
    with ExitStack() as stack:
        plan, folder = stack.enter_context(planned(study, out, cost_tracker, progress))
        if ray is not None and _connect_to_gpus(ray, stack):
            # A model's default dtype depends on where it runs, and is part of every key.
            plan, folder = stack.enter_context(planned(study, out, cost_tracker, progress=False))
        stack.enter_context(folder.started(plan))
        cost_tracker.save_with(SpendingFile(folder.path).save)
        # At once, so that even a killed run leaves no report of an earlier study behind.
        remove_report(folder)
        try:
            _run_missing(plan, folder, ray)
        finally:
            for task in plan.tasks.values():
                store_external_scores(task, folder)
            results = write_report(folder)
    return replace(results, spending=cost_tracker.summary())


@contextmanager
def planned(
    study: StudySpec, out: str | Path | None, cost_tracker: CostTracker, progress: bool
) -> Iterator[tuple[Plan, RunFolder]]:
    """Yields the plan and the run folder.

    Inside, the user's modules beside the study can be imported, and requests count against the tracker.
    """
    suite = read_suite(study)
    folder = RunFolder(Path("runs", suite.name) if out is None else user_path(out))
    with (
        importable(suite.folder.absolute(), Path.cwd()),
        display.displayed(progress),
        billed_to(cost_tracker),
        _each_notice_once(),
    ):
        plan = make_plan(suite)
        for task in plan.tasks.values():
            # One by one, so that the notice is the same as when a model is fitted.
            for model in task.models.values():
                notify_if_uncovered([model.learner])
        notify_if_uncovered(selection.selector for selection in plan.selections.values())
        yield plan, folder


@contextmanager
def _each_notice_once() -> Iterator[None]:
    """Many cells give the same notice, and libraries reset Python's memory of the warnings it has shown."""
    show, shown = warnings.showwarning, set()

    def show_if_new(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if category is not Notice or str(message) not in shown:
            shown.add(str(message))
            show(message, category, *where, **more)

    warnings.showwarning = show_if_new
    try:
        yield
    finally:
        warnings.showwarning = show


def _connect_to_gpus(address: str, stack: ExitStack) -> bool:
    """Connects to the cluster until the stack closes. If it has GPUs, later plans assume one."""
    from icl.core.cluster import connected, ray

    stack.enter_context(connected(address))
    if not ray.cluster_resources().get("GPU"):
        return False
    stack.callback(cluster_has_gpus.reset, cluster_has_gpus.set(True))
    return True


def _run_missing(plan: Plan, folder: RunFolder, ray: str | None) -> None:
    worker = Worker(plan, {name: task.embedder.on_ray(ray) for name, task in plan.tasks.items()})
    run_jobs = worker.run_all
    if ray is not None:
        from icl.eval.cluster import Cluster

        run_jobs = Cluster(plan, worker).run_all
    scheduler = Scheduler(plan, folder)
    pending, cells = scheduler.pending_cells(), plan.distinct_cells.values()
    if len(pending) < len(cells):
        display.log(f"{len(cells) - len(pending)} of {len(cells)} cells are already in {folder.path}.")
    for outcome in worker.teach(scheduler.teachings()):
        store(outcome, plan, folder)
    for outcome in worker.run(scheduler.model_free_selections()):
        store(outcome, plan, folder)
    with display.bar("Cells", len(pending), logged=True) as advance:
        for jobs in scheduler.batches():
            for outcome in run_jobs(jobs):
                store(outcome, plan, folder)
                if isinstance(outcome, Evaluated):
                    advance(1)
