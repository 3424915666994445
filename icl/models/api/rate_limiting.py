"""When a request may be sent: the rate limit, and the wait before another try."""

import math
import threading
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime


class RateLimiter:
    """Spaces requests evenly, since servers enforce a limit per minute over shorter spans too."""

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._request_gap = 60 / (requests_per_minute or math.inf)
        self._token_gap = 60 / (tokens_per_minute or math.inf)
        self.limits_tokens = tokens_per_minute is not None
        self._free_at = 0.0
        self._lock = threading.Lock()

    def delay(self, tokens: int, now: float) -> float:
        """Book the next turn, and give the seconds until it."""
        with self._lock:
            turn = max(now, self._free_at)
            self._free_at = turn + max(self._request_gap, tokens * self._token_gap)
        return turn - now


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that the server asks for, as a number or a date; 0 if it does not say."""
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        value = headers.get("retry-after", "0")
        return parsedate_to_datetime(value).timestamp() - time.time() if ":" in value else float(value)
    except ValueError:
        return 0
