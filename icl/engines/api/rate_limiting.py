"""Decides when a request may be sent, from the rate limits and the server's Retry-After header."""

import math
import threading
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime


class RateLimiter:
    """Keeps requests under a limit of requests and of tokens per minute.

    It spaces them evenly, since servers also enforce a per-minute limit over shorter spans.
    """

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._request_gap = 60 / (requests_per_minute or math.inf)
        self._token_gap = 60 / (tokens_per_minute or math.inf)
        self.limits_tokens = tokens_per_minute is not None
        self._next_slot = 0.0
        self._lock = threading.Lock()

    def delay(self, tokens: int, now: float) -> float:
        """Reserve the next free slot for a request, and return the seconds to wait for it."""
        with self._lock:
            slot = max(now, self._next_slot)
            self._next_slot = slot + max(self._request_gap, tokens * self._token_gap)
        return slot - now


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that the server asks to wait (as a number or a date), or 0 if it does not say."""
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        value = headers.get("retry-after", "0")
        if ":" in value:  # Only a date has a time of day in it.
            return parsedate_to_datetime(value).timestamp() - time.time()
        return float(value)
    except ValueError:
        return 0
