"""Runs jobs as Ray tasks. The rows travel with a task and its outcomes stream back, so no disk is shared."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from icl.core.cluster import RETRIES, ray, require_release, send_code
from icl.core.errors import IclError, Notice, first_line, notify
from icl.core.installation import release
from icl.eval.jobs import Job, Worker
from icl.eval.plan import Plan
from icl.eval.stages.store import Failed, Outcome
from icl.learners.hybrid.names import texts_to_embed
from icl.retrieval.registry import unarranged


class Cluster:
    """It needs an open connection to Ray."""

    def __init__(self, plan: Plan, driver: Worker) -> None:
        self._plan = plan
        self._driver = driver

    def run_all(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        # A server's model stays here, so that one process keeps its rate and cost limits and its key.
        remote_jobs = [job for job in jobs if job.models[0].is_heavy]
        streams: dict[Any, Job] = {}
        try:
            for job in remote_jobs:
                streams |= self._submit(job, len(remote_jobs))
            for job in jobs:
                if not job.models[0].is_heavy:
                    for outcome in self._driver.run(job):
                        yield outcome
                        yield from self._collect(streams, timeout=0)
            yield from self._collect(streams, timeout=None)
        finally:
            for stream in streams:
                ray.cancel(stream)

    @cached_property
    def _remote_worker(self) -> Any:
        """A worker that has each task's rows, with the vectors of their texts in place of the embedder."""
        embedders = {}
        for name, plan in self._plan.tasks.items():
            parts = [*plan.dataset.pools.values(), *(test.rows for test in plan.dataset.tests.values())]
            examples = [row.example for rows in parts for row in rows]
            texts = [example.text for example in examples]
            # Whichever model `adaptive` asks, its kernel has the views of `hybrid`.
            if any(model.is_heavy and model.traits.learns_from_pool for model in plan.models.values()) or any(
                method.model and method.selector.accepts_model for method in plan.methods
            ):
                wordings = (one for model in plan.models.values() for one in model.wordings.values())
                texts += texts_to_embed(plan.dataset.task, examples)
                texts += [text for one in wordings for text in texts_to_embed(one.task, ())]
            embedders[name] = self._driver.embedders[name].frozen(list(dict.fromkeys(texts)))
        return ray.put(Worker(self._plan, embedders))

    def _submit(self, job: Job, job_count: int) -> dict[Any, Job]:
        """Starts one task for the job, or one for each share of its seeds if more copies have room."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        largest_node = max(node.get("GPU", 0) for node in nodes)
        model = job.models[0]
        gpus = model.gpus
        if gpus is None:
            gpus = (model.traits.gpus or 0) if largest_node else 0
        if gpus > largest_node:
            notify(
                f"{model.label} waits for a node with {gpus:g} GPUs. The largest now has {largest_node:g}."
            )
        slots = sum(node.get("GPU", 0) // gpus if gpus else node.get("CPU", 0) for node in nodes)
        _send_users_classes(job)
        # A process for each task, so that its memory is returned.
        task = ray.remote(num_gpus=gpus, max_calls=1, max_retries=RETRIES)(_run_job)
        return {
            task.remote(release(), self._remote_worker, share): share
            for share in _split_by_seed(job, max(1, math.ceil(slots / job_count)))
        }

    def _collect(self, streams: dict[Any, Job], timeout: float | None) -> Iterator[Outcome]:
        """Yields the outcomes that arrive within the timeout, and removes the streams that end."""
        while streams and (ready := ray.wait(list(streams), timeout=timeout)[0]):
            stream = ready[0]
            try:
                outcome, notes = ray.get(next(stream))
            except StopIteration:
                del streams[stream]
            except ray.exceptions.RayTaskError as error:
                raise error.cause if isinstance(error.cause, IclError) else error from None
            except ray.exceptions.RayError as error:
                job = streams.pop(stream)
                last = (job.cells or job.selections)[-1]
                yield Failed(last.key, f"Ray lost its worker {RETRIES + 1} times: {first_line(error)}")
            else:
                for note in notes:
                    notify(note)
                yield outcome


def _run_job(release: str, worker: Worker, job: Job) -> Iterator[tuple[Outcome, list[str]]]:
    require_release(release)
    with warnings.catch_warnings(record=True) as caught:
        for outcome in worker.run(job):
            yield outcome, [str(note.message) for note in caught if note.category is Notice]
            caught.clear()


def _split_by_seed(job: Job, max_parts: int) -> list[Job]:
    """Each part has its seeds of every task, so that it loads the model once for all of them."""
    seeds = sorted({cell.seed for cell in job.cells} | {selection.seed for selection in job.selections})
    part_of_seed = {seed: position % max_parts for position, seed in enumerate(seeds)}
    # A cell needs only the key of its picks. The model that made them may hold an API key.
    cells = [
        replace(cell, selection=cell.selection and replace(cell.selection, model=None)) for cell in job.cells
    ]
    return replace(job, cells=cells).split(lambda step: part_of_seed[step.seed])


def _send_users_classes(job: Job) -> None:
    learners = [model.learner for model in job.models]
    engines = [learner.few_shot.engine for learner in learners if learner.few_shot]
    retrievers = [unarranged(cell.retrieval.retriever) for cell in job.cells if cell.retrieval]
    selections = [*job.selections, *(cell.selection for cell in job.cells if cell.selection)]
    for part in *learners, *engines, *retrievers, *(selection.selector for selection in selections):
        send_code(type(part))
