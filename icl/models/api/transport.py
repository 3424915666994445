"""Sends requests through the OpenAI SDK, with rate limiting, cost tracking and retries."""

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

import openai
import tenacity

from icl.core.cache import Cache
from icl.core.errors import IclError, TransportError
from icl.core.hashing import generator
from icl.core.records import Prompt
from icl.core.spending import CostTracker, Price, Usage
from icl.models.api.rate_limiting import RateLimiter, retry_after
from icl.models.api.responses import MALFORMED, Json, read_usage
from icl.models.estimate import estimate_tokens, most_tokens

T = TypeVar("T")

OPENAI_URL = "https://api.openai.com/v1"
#: The backoff, in seconds: FIRST_WAIT is doubled for each failed attempt, up to MAX_WAIT.
FIRST_WAIT = 0.1
MAX_WAIT = 10.0
#: If the server asks for a longer wait than this, the request fails instead.
MAX_RETRY_AFTER = 600.0
#: The client errors that may pass with time.
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
#: A shorter key is a stand-in such as "none", and hiding it would garble messages.
MIN_SECRET_LENGTH = 6
MESSAGE_CHARACTERS = 300


class WrongKeyError(IclError):
    """Raised when the server rejects the API key, at least for this endpoint."""


class RejectedError(TransportError):
    """Raised when the server rejects a request for a reason that retrying cannot fix."""

    def __init__(self, message: str, code: object) -> None:
        super().__init__(message)
        self.code = code


class MalformedError(TransportError):
    """Raised when every attempt got an HTTP 200 that lacked what was asked for."""


class _RetryableError(Exception):
    """One attempt failed, and another may succeed. `retry_after` is the wait that the server asks for."""

    def __init__(self, problem: str, retry_after: float = 0.0) -> None:
        super().__init__(problem)
        self.retry_after = retry_after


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
    assert isinstance(error, _RetryableError)
    wait = tenacity.wait_exponential(multiplier=2 * FIRST_WAIT, max=MAX_WAIT)(state)
    # tenacity's own jitter would draw from the global `random` state.
    jitter = generator(threading.get_ident(), state.attempt_number).uniform(0.5, 1)
    return max(jitter * wait, error.retry_after)


class Transport:
    """The connection to one server, shared by all threads. Setting `stopping` interrupts their waits."""

    def __init__(
        self,
        base_url: str | None,
        key_variable: str,
        timeout: float,
        retries: int,
        rate_limiter: RateLimiter,
        price: Price | None,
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
        # The SDK's retries are off, since they do not cover malformed or incomplete replies.
        self._client = openai.OpenAI(
            base_url=self.url, api_key=self._key or "none", timeout=timeout, max_retries=0
        )
        self._retries = retries
        self._rate_limiter = rate_limiter
        self._price = price
        self._hidden_tokens = 0
        self.cost_tracker = CostTracker()
        self.stopping = threading.Event()

    def complete(self, request: Request, read: Callable[[Json], T]) -> T:
        """Send a paid request, and return its reply as parsed by `read`. A malformed reply is retried."""
        # At hundreds of requests a second Python is the bottleneck. So tokens are estimated only if a limit
        # needs them, and the URL is joined here, which is faster than in the SDK.
        tokens = 0
        if self._rate_limiter.limits_tokens:
            tokens = estimate_tokens(request.prompt) + request.max_output
        url = self.url + request.path

        def attempt() -> T:
            self._sleep(self._rate_limiter.delay(tokens, time.monotonic()))
            with self._tracking_cost(request) as record:
                reply = json.loads(self._client.post(url, body=request.body, cast_to=str))
                record(reply)
            return read(reply)

        return self._retry(attempt, retries=None)

    def fetch(
        self, path: str, read: Callable[[Json], T], *, body: Json | None = None, retries: int | None = None
    ) -> T:
        """Send a request that is not billed: a POST if there is a `body`, and otherwise a GET.

        `path` is relative to the base URL, so "../tokenize" is the server's /tokenize and not /v1/tokenize.
        """
        url = path
        if path.startswith("../"):
            url = self.url.removesuffix("/v1") + path.removeprefix("..")

        def attempt() -> T:
            if body:
                return read(json.loads(self._client.post(url, body=body, cast_to=str)))
            return read(json.loads(self._client.get(url, cast_to=str)))

        return self._retry(attempt, retries)

    @contextmanager
    def _tracking_cost(self, request: Request) -> Iterator[Callable[[Json], None]]:
        """Reserve a request's maximum cost for the block, and yield a function that records its usage."""
        prompt_tokens = most_tokens(request.prompt)
        max_usage = Usage(1, prompt_tokens + self._hidden_tokens, request.max_output)
        max_cost = self._price.of(max_usage) if self._price else 0
        usage: Usage | None = None

        def record(reply: Json) -> None:
            nonlocal usage
            usage = read_usage(reply)
            if usage:
                # A server may add a prompt of its own, and bill for it.
                self._hidden_tokens = max(self._hidden_tokens, usage.input_tokens - prompt_tokens)

        self.cost_tracker.reserve(max_cost)
        try:
            yield record
        except openai.APIStatusError:
            # A request that gets an error status is not billed.
            usage = Usage()
            raise
        finally:
            self.cost_tracker.settle(max_cost, usage, self._price)

    def _retry(self, attempt: Callable[[], T], retries: int | None) -> T:
        """Call `attempt` until it succeeds. `retries` can lower the configured number of retries."""
        if self.lacks_key:
            raise IclError(f"Set {self._key_variable}, or give the base_url of a server that needs no key.")
        tries = 1 + (self._retries if retries is None else min(retries, self._retries))
        only_malformed = True

        def checked_attempt() -> T:
            nonlocal only_malformed
            try:
                return attempt()
            except IclError:  # It is a ValueError, which MALFORMED would catch.
                raise
            except openai.APIStatusError as error:
                only_malformed = False
                raise self._status_error(error) from None
            except openai.APIConnectionError as error:
                only_malformed = False
                raise _RetryableError(self._redact(str(error.__cause__ or error))) from None
            except MALFORMED as error:
                problem = str(error) if type(error) is ValueError else f"a wrong shape ({error!r})"
                raise _RetryableError(self._redact(problem)) from None

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_RetryableError),
            stop=tenacity.stop_after_attempt(tries),
            wait=_backoff,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(checked_attempt)
        except _RetryableError as error:
            message = f"{self.url} gave no valid reply in {tries} tries. The last: {error}"
        if only_malformed:
            probes = Cache("probes").path
            raise MalformedError(f"{message}. If the server has changed, delete {probes} to probe it again.")
        raise TransportError(message)

    def _status_error(self, error: openai.APIStatusError) -> Exception:
        """Return the error to raise for an HTTP error status: a _RetryableError if retrying may help."""
        status = error.status_code
        detail = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        problem = f"HTTP {status}: {self._redact(str(detail))}"
        if status == HTTPStatus.UNAUTHORIZED:
            return WrongKeyError(f"{self.url} refused the API key in {self._key_variable}. {problem}")
        if status == HTTPStatus.PAYMENT_REQUIRED or error.code == "insufficient_quota":
            return IclError(f"The account at {self.url} is out of credit. {problem}")
        is_client_error = status < HTTPStatus.INTERNAL_SERVER_ERROR
        if status == HTTPStatus.NOT_IMPLEMENTED or (is_client_error and status not in _TRANSIENT_STATUSES):
            return RejectedError(f"{self.url} refused the request. {problem}", error.code)
        wait = retry_after(error.response.headers)
        if wait > MAX_RETRY_AFTER:
            return TransportError(f"{self.url} asks for a wait of {wait:.0f} seconds: {problem}")
        return _RetryableError(problem, wait)

    def _redact(self, text: str) -> str:
        """Remove the API key from a server's message, and shorten the message to one line."""
        if len(self._key) >= MIN_SECRET_LENGTH:
            text = text.replace(self._key, "[key]")
        return " ".join(text.split())[:MESSAGE_CHARACTERS]

    def _sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise TransportError("Stopped.")
