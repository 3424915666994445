"""Runs requests on a bounded number of threads."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from icl.core.errors import TransportError

Item = TypeVar("Item")
Result = TypeVar("Result")

#: After Ctrl-C, replies that arrive within this many seconds are still kept.
INTERRUPT_SECONDS = 2.0

#: Each call of `as_they_finish` has its own, so that one caller's failure does not stop another's requests.
_stopping: ContextVar[threading.Event | None] = ContextVar("stopping", default=None)


def pause(seconds: float) -> None:
    """Sleeps. Raises TransportError as soon as the requests that this one belongs to are stopped."""
    if (_stopping.get() or threading.Event()).wait(seconds):
        raise TransportError("Stopped.")


def as_they_finish(
    call: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[dict[int, Result]]:
    """Run `call` on each item concurrently, and yield the finished results as {position: result}.

    After a failure or Ctrl-C no more calls start. Those in flight are already paid for, so their results are
    still yielded before the error is raised.
    """
    waiting = iter(range(len(items)))
    # A position and its result, an error, or None from a thread that has ended.
    events: SimpleQueue[Any] = SimpleQueue()
    stopping = threading.Event()

    def work() -> None:
        _stopping.set(stopping)
        try:
            while not stopping.is_set() and (position := next(waiting, None)) is not None:
                events.put((position, call(items[position])))
        except BaseException as error:
            events.put(error)
            stopping.set()
        finally:
            events.put(None)

    running = min(workers, len(items))
    failure: BaseException | None = None
    deadline = None
    try:
        for _ in range(running):
            # A pool of `concurrent.futures` would keep the program from ending until its requests have.
            threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
        while running and (deadline is None or time.monotonic() < deadline):
            arrived = []
            try:
                with suppress(Empty):
                    # With a timeout, since Windows delivers Ctrl-C only between waits.
                    arrived = [events.get(timeout=0.2), *(events.get() for _ in range(events.qsize()))]
            except KeyboardInterrupt as interrupt:
                if deadline:
                    raise
                failure, deadline = interrupt, time.monotonic() + INTERRUPT_SECONDS
                stopping.set()
            running -= arrived.count(None)
            failure = failure or next((event for event in arrived if isinstance(event, BaseException)), None)
            yield dict(event for event in arrived if isinstance(event, tuple))
    finally:
        stopping.set()
    if failure:
        raise failure
