"""Sends requests to a server, with rate limiting, cost tracking and retries."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlsplit

import tenacity

from icl.core.cache import Cache
from icl.core.errors import IclError, TransportError
from icl.core.hashing import generator
from icl.core.records import Prompt
from icl.core.spending import Price, Usage, active_trackers, has_cost_limit
from icl.engines.api.concurrent import pause
from icl.engines.api.connection import Connections, UnreachableError
from icl.engines.api.errors import ExhaustedError, MalformedError, RetryableError, error_for, status_within
from icl.engines.api.rate_limiting import RateLimiter
from icl.engines.api.responses import MALFORMED, Json, read_usage
from icl.engines.estimate import estimate_tokens, most_tokens

T = TypeVar("T")

OPENAI_URL = "https://api.openai.com/v1"
#: The backoff, in seconds: FIRST_WAIT is doubled for each failed attempt, up to MAX_WAIT.
FIRST_WAIT = 0.1
MAX_WAIT = 10.0
#: A request that timed out may be billed all the same, so it is sent at most this many times.
MAX_TIMEOUTS = 3
#: A shorter key is a stand-in such as "none", and hiding it would garble messages.
MIN_SECRET_LENGTH = 6
MESSAGE_CHARACTERS = 300


@dataclass(frozen=True)
class Request:
    """A completion request. `prompt` and `max_output` repeat the body, for the cost and rate limits."""

    path: str
    body: Json
    prompt: Prompt | list[int]
    max_output: int


def _is_plain_url(url: str) -> bool:
    """Return whether this is an HTTP(S) URL with a host, and with no credentials or query."""
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and "@" not in parts.netloc and not parts.query


def _backoff(state: tenacity.RetryCallState) -> float:
    """Return the seconds to wait: a jittered exponential backoff, or the server's Retry-After if longer."""
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, RetryableError)
    wait = tenacity.wait_exponential(multiplier=2 * FIRST_WAIT, max=MAX_WAIT)(state)
    # tenacity's own jitter would draw from the global `random` state.
    jitter = generator(threading.get_ident(), state.attempt_number).uniform(0.5, 1)
    return max(jitter * wait, error.retry_after)


class Transport:
    """The connection to one server, shared by all threads."""

    def __init__(
        self,
        base_url: str | None,
        key_variable: str,
        timeout: float,
        retries: int,
        rate_limiter: RateLimiter,
        price: Price | None,
        concurrency: int,
    ) -> None:
        self.url = (base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
        if not _is_plain_url(self.url):
            raise IclError(
                "base_url must look like http://host:8000/v1, with no key, password or query in it."
            )
        if not key_variable.isidentifier() or (
            key_variable != "OPENAI_API_KEY" and not os.getenv(key_variable)
        ):
            raise IclError("api_key_env must be the name of an environment variable that is set.")
        self._key_variable = key_variable
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise IclError(f"{key_variable} holds a character that no key has. Set it again.")
        self.lacks_key = not self._key and self.url == OPENAI_URL
        self._connections = Connections(self._key or "none", timeout, concurrency)
        self._retries = retries
        self._rate_limiter = rate_limiter
        self._price = price
        self._hidden_tokens = 0

    def check_price(self) -> None:
        if has_cost_limit() and self._price is None:
            raise IclError(
                f"A cost limit needs a price for the model at {self.url}: `price: "
                f"{{input: 0.15, output: 0.6}}`."
            )

    def complete(self, request: Request, read: Callable[[Json], T], *, retries: int | None = None) -> T:
        """Send a paid request, and return its reply as parsed by `read`. A malformed reply is retried."""
        self.check_price()
        # At hundreds of requests a second Python is the bottleneck. So tokens are estimated only if a limit
        # needs them.
        tokens = 0
        if self._rate_limiter.limits_tokens:
            tokens = estimate_tokens(request.prompt) + request.max_output

        def attempt() -> T:
            pause(self._rate_limiter.delay(tokens, time.monotonic()))
            with self._tracking_cost(request) as record:
                reply = self._send(self.url + request.path, request.body)
                record(reply)
            return read(reply)

        return self._retry(attempt, retries)

    def fetch(
        self, path: str, read: Callable[[Json], T], *, body: Json | None = None, retries: int | None = None
    ) -> T:
        """Send a request that is not billed: a POST if there is a `body`, and otherwise a GET.

        `path` is relative to the base URL, so "../tokenize" is the server's /tokenize and not /v1/tokenize.
        """
        url = self.url + path
        if path.startswith("../"):
            url = self.url.removesuffix("/v1") + path.removeprefix("..")
        return self._retry(lambda: read(self._send(url, body)), retries)

    def _send(self, url: str, body: Json | None) -> Json:
        response = self._connections.send(url, body)
        if response.status < HTTPStatus.MULTIPLE_CHOICES:
            reply: Json = json.loads(response.content)
            if not (status := status_within(reply)):
                return reply
            response = response._replace(status=status)
        raise error_for(response, self.url, self._key_variable, self._redact)

    @contextmanager
    def _tracking_cost(self, request: Request) -> Iterator[Callable[[Json], None]]:
        """Reserve a request's maximum cost for the block, and yield a function that records its usage."""
        prompt_tokens = most_tokens(request.prompt)
        max_usage = Usage(1, prompt_tokens + self._hidden_tokens, request.max_output)
        max_cost = self._price.at_most(max_usage) if self._price else 0
        usage: Usage | None = None

        def record(reply: Json) -> None:
            nonlocal usage
            usage = read_usage(reply)
            if usage:
                # A server may add a prompt of its own, and bill for it.
                self._hidden_tokens = max(self._hidden_tokens, usage.input_tokens - prompt_tokens)

        reserved = []
        try:
            for tracker in active_trackers():
                tracker.reserve(max_cost)
                reserved.append(tracker)
            yield record
        except (IclError, RetryableError, UnreachableError):
            # A request that gets an error status, or is never sent, is not billed.
            usage = Usage()
            raise
        finally:
            for tracker in reserved:
                tracker.settle(max_cost, usage, self._price)

    def _retry(self, attempt: Callable[[], T], retries: int | None) -> T:
        """Call `attempt` until it succeeds. `retries` can lower the configured number of retries."""
        if self.lacks_key:
            raise IclError(f"Set {self._key_variable}, or give the base_url of a server that needs no key.")
        tries = 1 + (self._retries if retries is None else min(retries, self._retries))
        causes: list[Exception] = []

        def checked_attempt() -> T:
            try:
                return attempt()
            except IclError:  # It is a ValueError, which MALFORMED would catch.
                raise
            except RetryableError as error:
                causes.append(error)
                raise
            except (OSError, *MALFORMED) as error:
                causes.append(error)
                is_worded = isinstance(error, OSError) or type(error) is ValueError
                raise RetryableError(
                    self._redact(str(error) if is_worded else f"a wrong shape ({error!r})")
                ) from None

        def should_stop(_: tenacity.RetryCallState) -> bool:
            return (
                len(causes) >= tries
                or sum(isinstance(cause, TimeoutError) for cause in causes) >= MAX_TIMEOUTS
            )

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(RetryableError),
            stop=should_stop,
            wait=_backoff,
            sleep=pause,
            reraise=True,
        )
        try:
            return retrying(checked_attempt)
        except RetryableError as error:
            message = f"{self.url} gave no valid reply in {len(causes)} tries. The last: {error}"
        if all(isinstance(cause, MALFORMED) for cause in causes):
            probes = Cache("probes").path
            raise MalformedError(f"{message}. If the server has changed, delete {probes} to probe it again.")
        raise (TransportError if isinstance(causes[-1], UnreachableError) else ExhaustedError)(message)

    def _redact(self, text: str) -> str:
        """Remove the API key from a server's message, and shorten the message to one line."""
        if len(self._key) >= MIN_SECRET_LENGTH:
            text = text.replace(self._key, "[key]")
        return " ".join(text.split())[:MESSAGE_CHARACTERS]
