"""Shares the model among requests: small ones are predicted together, and large ones part by part."""

import asyncio
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread
from starlette.requests import ClientDisconnect

from icl.core import limits
from icl.core.records import Example, Prediction
from icl.core.spending import billed_to
from icl.embedding.turns import before_turn
from icl.learners.validated import ValidatedPredictor
from icl.metrics.thresholds import PrecisionTarget
from icl.server.models import BusyError, ServedModel

#: Work is measured as a size: 1 for each query, and 1 more for each so many of its characters.
CHARACTERS_PER_SIZE = 500
#: A request up to this size joins others in a batch. No batch or part grows beyond the second size.
SMALL_SIZE, MAX_SIZE = 8, 256
#: The first part of a larger request. For a language model it is `SMALL_SIZE`.
FIRST_PART_SIZE = 64
#: A part should take about this long, and no batch waits longer for the one before.
PART_SECONDS = 0.5
#: Or so many times as long as the first part took, since a server may take as long for one query as for many.
PART_GROWTH = 1.5
#: The batches have so many threads, and so have the parts for each order of magnitude of a query's size.
THREADS = 8


class Predicted(NamedTuple):
    predictions: Sequence[Prediction]
    #: How many labels the model was fitted to.
    labels: int


@dataclass(eq=False)
class _Job:
    queries: Sequence[Example]
    predictor: ValidatedPredictor
    is_abandoned: Callable[[], bool]
    #: Only a job in a batch gets one.
    result: asyncio.Future[Sequence[Prediction]] = field(default_factory=asyncio.Future)

    def check_wanted(self) -> None:
        if self.is_abandoned():
            raise ClientDisconnect


class Batcher:
    """Only the event loop calls it. The model runs in threads."""

    def __init__(self, model: ServedModel) -> None:
        self._model = model
        self._preparing, self._batch_threads = CapacityLimiter(1), CapacityLimiter(THREADS)
        self._part_threads: dict[int, CapacityLimiter] = defaultdict(lambda: CapacityLimiter(THREADS))
        #: What is admitted and not yet answered, by whether its request is small.
        self._queries, self._characters = Counter[bool](), Counter[bool]()
        self._waiting: deque[_Job] = deque()
        #: The running batches, each with the number of jobs that must wait before another starts beside it.
        self._batches: dict[asyncio.Task[None], int] = {}

    async def predict(
        self, queries: Sequence[Example], target: PrecisionTarget | None, is_abandoned: Callable[[], bool]
    ) -> Predicted:
        """One model answers all the queries. Raises ClientDisconnect once they are abandoned."""
        is_small = _size(queries) <= SMALL_SIZE
        with self._admitted(queries, is_small):
            predictor = self._model.ready(target) or await to_thread.run_sync(
                self._model.prepare, target, limiter=self._preparing
            )
            job = _Job(queries, predictor, is_abandoned)
            predictions = await (self._in_batch(job) if is_small else self._in_parts(job))
        return Predicted(predictions, predictor.provenance.labels)

    @contextmanager
    def _admitted(self, queries: Sequence[Example], is_small: bool) -> Iterator[None]:
        """Small requests have a queue of their own, which large ones cannot fill."""
        count, characters = self._queries[is_small], sum(len(query.text) for query in queries)
        if (
            count + len(queries) > limits.WAITING_QUERIES
            or self._characters[is_small] + characters > limits.WAITING_CHARACTERS
        ):
            raise BusyError(f"{count:,} queries are waiting already. Try again shortly.")
        self._queries[is_small] += len(queries)
        self._characters[is_small] += characters
        try:
            yield
        finally:
            self._queries[is_small] -= len(queries)
            self._characters[is_small] -= characters

    async def _in_parts(self, job: _Job) -> list[Prediction]:
        """Each part queues for a thread anew, so requests take turns."""
        # By length, so that batches need little padding.
        rows = deque(sorted(range(len(job.queries)), key=lambda row: len(job.queries[row].text)))
        smallest = SMALL_SIZE if job.predictor.gives_prompts else FIRST_PART_SIZE
        size, seconds_allowed = float(smallest), 0.0
        predictions: dict[int, Prediction] = {}
        while rows:
            part, taken = [], 0
            while rows and taken < size:
                part.append(rows.popleft())
                taken += _size([job.queries[part[-1]]])
            queries = [job.queries[row] for row in part]
            # One text cannot be split, so long ones must not take the threads of shorter ones.
            threads = self._part_threads[int(math.log10(_size(queries[-1:])))]
            answers, seconds = await to_thread.run_sync(self._predict_part, job, queries, limiter=threads)
            predictions.update(zip(part, answers, strict=True))
            seconds_allowed = seconds_allowed or max(PART_SECONDS, PART_GROWTH * seconds)
            size = min(MAX_SIZE, max(smallest, taken * seconds_allowed / seconds))
        return [predictions[row] for row in range(len(job.queries))]

    def _predict_part(self, job: _Job, queries: list[Example]) -> tuple[Sequence[Prediction], float]:
        """Returns the seconds that it took too."""
        job.check_wanted()
        # The thread has a copy of the context, so this ends with the call.
        before_turn.set(job.check_wanted)
        start = time.perf_counter()
        return self._predict(job.predictor, queries), time.perf_counter() - start

    async def _in_batch(self, job: _Job) -> Sequence[Prediction]:
        """A batch is whatever arrived during the one before, so a lone request never waits for company."""
        self._waiting.append(job)
        self._start_batches()
        # The batch sets it even if the server, as it stops, has cancelled this request.
        return await asyncio.shield(job.result)

    def _start_batches(self) -> None:
        # Beside another batch, only one as large is worth starting: small ones cost more for each query.
        while len(self._waiting) >= max(1, sum(self._batches.values())) and len(self._batches) < THREADS:
            jobs = self._take()
            self._batches[asyncio.create_task(self._run_batch(jobs))] = len(jobs)

    def _take(self) -> list[_Job]:
        """The oldest job, with later ones for the same predictor."""
        predictor, size = self._waiting[0].predictor, 0
        jobs: list[_Job] = []
        others: list[_Job] = []
        while self._waiting and size < MAX_SIZE:
            job = self._waiting.popleft()
            (jobs if job.predictor is predictor else others).append(job)
            size += _size(job.queries) if job.predictor is predictor else 0
        self._waiting.extendleft(reversed(others))
        return jobs

    async def _run_batch(self, jobs: list[_Job]) -> None:
        batch = asyncio.current_task()
        assert batch

        def let_others_start() -> None:
            self._batches[batch] = 0
            self._start_batches()

        timer = asyncio.get_running_loop().call_later(PART_SECONDS, let_others_start)
        try:
            await self._answer(jobs)
        finally:
            timer.cancel()
            del self._batches[batch]
        self._start_batches()

    async def _answer(self, jobs: list[_Job]) -> None:
        for job in jobs:
            if job.is_abandoned():
                job.result.set_exception(ClientDisconnect())
        if not (jobs := [job for job in jobs if not job.result.done()]):
            return
        queries = [query for job in jobs for query in job.queries]
        try:
            predictions = await to_thread.run_sync(
                self._predict, jobs[0].predictor, queries, limiter=self._batch_threads
            )
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(error)
                return
            # One request's fault must not fail the others.
            for job in jobs:
                await self._answer([job])
            return
        remaining = iter(predictions)
        for job in jobs:
            job.result.set_result([next(remaining) for _ in job.queries])

    def _predict(self, predictor: ValidatedPredictor, queries: list[Example]) -> Sequence[Prediction]:
        with billed_to(self._model.cost_tracker):
            return predictor.predict(queries) if queries else []


def _size(queries: Sequence[Example]) -> int:
    return sum(1 + len(query.text) // CHARACTERS_PER_SIZE for query in queries)
