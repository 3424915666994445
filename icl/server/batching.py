"""Predicts for concurrent requests together."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from icl.core import limits
from icl.core.errors import IclError
from icl.core.records import Example, Prediction
from icl.core.spending import billed_to
from icl.learners.validated import ValidatedPredictor
from icl.metrics.thresholds import PrecisionTarget
from icl.server.models import ServedModel

#: A batch takes no further request once it has so many queries.
BATCH_QUERIES = 256
#: One batch is scored while the next is embedded.
THREADS = 2


class BusyError(IclError):
    """Raised when too many queries are waiting already."""


class Predicted(NamedTuple):
    predictions: Sequence[Prediction]
    #: How many labels the model was fitted to.
    labels: int


@dataclass
class _Job:
    queries: Sequence[Example]
    target: PrecisionTarget | None
    can_wait: bool
    result: Future[Predicted] = field(default_factory=Future)


class Batcher:
    """A batch is whatever arrived during the one before, so a lone request never waits for company."""

    def __init__(self, model: ServedModel, threads: int = THREADS) -> None:
        self._model = model
        self._waiting: deque[_Job] = deque()
        self._waiting_queries = self._running_queries = 0
        self._changed = threading.Condition()
        self._is_closed = False
        self._choosing = threading.Lock()
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(
        self, queries: Sequence[Example], target: PrecisionTarget | None, *, can_wait: bool = True
    ) -> Future[Predicted]:
        """With `can_wait`, it is worth a short wait that the model has the very latest labels."""
        job = _Job(queries, target, can_wait)
        with self._changed:
            if self._waiting_queries + len(queries) > limits.WAITING_QUERIES:
                raise BusyError(f"{self._waiting_queries:,} queries are waiting already. Try again shortly.")
            self._waiting.append(job)
            self._waiting_queries += len(queries)
            self._changed.notify()
        return job.result

    def close(self, seconds: float) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(seconds)

    def _work(self) -> None:
        with billed_to(self._model.cost_tracker):
            while taken := self._take():
                # A request that was cancelled meanwhile needs no answer.
                if jobs := [job for job in taken if job.result.set_running_or_notify_cancel()]:
                    self._answer(jobs)
                with self._changed:
                    self._running_queries -= sum(len(job.queries) for job in taken)
                    self._changed.notify_all()

    def _take(self) -> list[_Job]:
        """The oldest job, with later ones for the same target. Empty once it is closed."""
        with self._changed:
            # Beside another batch, only one as large is worth starting: small ones cost more for each query.
            self._changed.wait_for(
                lambda: self._is_closed or (self._waiting and self._waiting_queries >= self._running_queries)
            )
            if self._is_closed:
                return []
            target, size = self._waiting[0].target, 0
            jobs: list[_Job] = []
            others: list[_Job] = []
            while self._waiting and size < BATCH_QUERIES:
                job = self._waiting.popleft()
                (jobs if job.target == target else others).append(job)
                size += len(job.queries) if job.target == target else 0
            self._waiting.extendleft(reversed(others))
            self._waiting_queries -= size
            self._running_queries += size
            return jobs

    def _answer(self, jobs: list[_Job]) -> None:
        try:
            # Under load, a wait for each new label would hold up everyone.
            with self._choosing:
                predictor = self._model.predictor(
                    jobs[0].target, can_wait=len(jobs) == 1 and jobs[0].can_wait
                )
        except Exception as error:
            for job in jobs:
                job.result.set_exception(error)
            return
        self._predict(predictor, jobs)

    def _predict(self, predictor: ValidatedPredictor, jobs: list[_Job]) -> None:
        queries = [query for job in jobs for query in job.queries]
        try:
            predictions = predictor.predict(queries) if queries else []
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(error)
                return
            # One request's fault must not fail the others.
            for job in jobs:
                self._predict(predictor, [job])
            return
        start = 0
        for job in jobs:
            job.result.set_result(
                Predicted(predictions[start : start + len(job.queries)], predictor.provenance.labels)
            )
            start += len(job.queries)
