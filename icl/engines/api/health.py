"""Tells a request that a server cannot answer from a server that answers none."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from icl.core.errors import RequestError
from icl.engines.api.errors import ExhaustedError, RejectedError

T = TypeVar("T")

#: After this many requests in a row have used up their retries, the next ones get none until one succeeds.
MAX_EXHAUSTED_IN_A_ROW = 32
#: The test request may be rejected by chance, as the other was.
TEST_ATTEMPTS = 3
#: The outcome of a test stands for this long, so that many failures at once cost one test.
TRUSTED_SECONDS = 1.0


class ServerHealth:
    """`send_test` sends a tiny request that any working server answers."""

    def __init__(self, send_test: Callable[[], object]) -> None:
        self._send_test = send_test
        self._last_verdict = True
        self._verdict_expires = 0.0
        self._exhausted_in_a_row = 0
        self._lock = threading.Lock()

    @property
    def retries(self) -> int | None:
        """How many retries are worth the wait, or None for all that the user allows."""
        return 0 if self._exhausted_in_a_row >= MAX_EXHAUSTED_IN_A_ROW else None

    def guard(self, send: Callable[[], T]) -> T:
        """Calls `send`.

        Its failure becomes a RequestError if the server works, and otherwise stays as it is.
        """
        try:
            result = send()
        except (ExhaustedError, RejectedError) as error:
            self._exhausted_in_a_row += isinstance(error, ExhaustedError)
            if not self.works():
                self._exhausted_in_a_row = 0
                raise
            raise RequestError(
                str(error), error.status if isinstance(error, RejectedError) else "error"
            ) from None
        self._exhausted_in_a_row = 0
        return result

    def works(self) -> bool:
        with self._lock:
            if time.monotonic() < self._verdict_expires:
                return self._last_verdict
            self._last_verdict = self._passes_test()
            self._verdict_expires = time.monotonic() + TRUSTED_SECONDS
            return self._last_verdict

    def _passes_test(self) -> bool:
        for _ in range(TEST_ATTEMPTS):
            try:
                self._send_test()
            except (ExhaustedError, RejectedError):
                continue
            return True
        return False
