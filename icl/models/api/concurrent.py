"""Runs requests on a bounded number of threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def as_they_finish(
    call: Callable[[Item], Result], items: Sequence[Item], workers: int, stopping: threading.Event
) -> Iterator[dict[int, Result]]:
    """Run `call` on each item concurrently, and yield the finished results as {position: result}.

    After a failure or Ctrl-C, `stopping` is set and calls that have not started are cancelled. Calls in
    flight are already paid for, so their results are still yielded before the error is raised.
    """
    finished: SimpleQueue[Future[Result]] = SimpleQueue()
    failure: BaseException | None = None
    threads = ThreadPoolExecutor(workers)
    try:
        positions = {threads.submit(call, item): position for position, item in enumerate(items)}
        for future in positions:
            future.add_done_callback(finished.put)
        while positions:
            try:
                done = [finished.get(), *(finished.get() for _ in range(finished.qsize()))]
            except KeyboardInterrupt as interrupt:
                if failure:
                    raise
                done = []
                failure = interrupt
            results = {}
            for future in done:
                position = positions.pop(future)
                if future.cancelled():
                    continue
                error = future.exception()
                if error:
                    failure = failure or error
                else:
                    results[position] = future.result()
            if failure:
                stopping.set()
                threads.shutdown(wait=False, cancel_futures=True)
            yield results
    finally:
        stopping.set()
        threads.shutdown(cancel_futures=True)
        stopping.clear()
    if failure:
        raise failure
