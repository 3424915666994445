"""Threads take turns at the encoders, since an encoder and its tokenizer may keep state.

While a server runs, turns are short, so that no request waits for another's texts or for a refit's.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

#: A short turn reads so many characters, which is about two batches for each core.
SHORT_TURN_CHARACTERS = 4000 * min(16, os.cpu_count() or 1)

#: Called between turns. It raises if no one wants the vectors any more.
before_turn: ContextVar[Callable[[], None]] = ContextVar("before_turn", default=lambda: None)


class Turns:
    """A reentrant lock with fair queueing: few characters go ahead of many, and no thread starves."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._owner: int | None = None
        #: How many characters each thread would have had read by now, had all shared the encoder equally.
        self._progress = 0.0
        #: For each waiting thread, the progress at which its turn would then end.
        self._ends: dict[int, float] = {}
        self._servers = 0

    @contextmanager
    def kept_short(self) -> Iterator[None]:
        """For all threads. Elsewhere turns are long, since a GPU is fastest on large batches."""
        self._servers += 1
        try:
            yield
        finally:
            self._servers -= 1

    def split(self, texts: Sequence[str], most: int) -> Iterator[list[str]]:
        """The texts of each turn, which are `most` at most."""
        part: list[str] = []
        characters = 0
        for text in texts:
            is_too_long = self._servers and characters + len(text) > SHORT_TURN_CHARACTERS
            if part and (len(part) == most or is_too_long):
                yield part
                part, characters = [], 0
            part.append(text)
            characters += len(text)
        if part:
            yield part

    @contextmanager
    def turn(self, texts: Sequence[str] = ()) -> Iterator[None]:
        if self._owner == threading.get_ident():
            yield
            return
        try:
            self._acquire(texts)
            yield
        finally:
            self._release()

    def give_way(self, next_texts: Sequence[str]) -> None:
        """Ends this thread's turn, if it has one, and waits for its next."""
        if self._servers and self._owner == threading.get_ident():
            self._release()
            self._acquire(next_texts)

    def _acquire(self, texts: Sequence[str]) -> None:
        thread, characters = threading.get_ident(), min(sum(map(len, texts)), SHORT_TURN_CHARACTERS)
        with self._changed:
            self._ends[thread] = self._progress + characters
            self._changed.wait_for(
                lambda: self._owner is None and thread == min(self._ends, key=self._ends.__getitem__)
            )
            self._owner = thread
            self._progress += characters / len(self._ends)
            del self._ends[thread]
        before_turn.get()()

    def _release(self) -> None:
        """After Ctrl-C, the thread may still be in the queue."""
        thread = threading.get_ident()
        with self._changed:
            self._ends.pop(thread, None)
            if self._owner == thread:
                self._owner = None
            self._changed.notify_all()


ENCODER_TURNS = Turns()
