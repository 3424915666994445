"""Sends requests to a server, with rate limiting, cost tracking and retries."""

import json
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from icl.core.cache import Cache
from icl.core.errors import IclError, TransportError
from icl.core.records import Prompt
from icl.core.spending import Price, Usage, active_trackers, has_cost_limit
from icl.engines.api.concurrent import pause
from icl.engines.api.errors import (
    ExhaustedError,
    MalformedError,
    Response,
    RetryableError,
    UnreachableError,
    error_for,
    status_within,
)
from icl.engines.api.responses import MALFORMED, Json, read_usage
from icl.engines.api.responses_api import as_chat_reply
from icl.engines.estimate import estimate_tokens, most_tokens

if TYPE_CHECKING:
    from icl.engines.api.client import Client, Send

T = TypeVar("T")

OPENAI_URL = "https://api.openai.com/v1"
#: The SDK waits just as long as a server asks, which may be milliseconds each time. So that this does not use
#: up the retries at once, these seconds are added, times the square of how often it has asked.
FIRST_WAIT = 0.1
MAX_WAIT = 15.0
#: A request that timed out may be billed all the same, so it is sent at most this many times.
MAX_TIMEOUTS = 3
#: A shorter key is a stand-in such as "none", and hiding it would garble messages.
MIN_SECRET_LENGTH = 6
MESSAGE_CHARACTERS = 300
#: OpenAI and Azure may send this with HTTP 400, in place of a reply that was cut off while it reasoned.
_OUT_OF_TOKENS = b"max_tokens or model output limit was reached"


@dataclass(frozen=True)
class Request:
    """A completion request. `prompt` and `max_output` repeat the body, for the cost and rate limits."""

    path: str
    body: Json
    prompt: Prompt | list[int]
    max_output: int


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


def _split_url(url: str) -> tuple[str, str | None]:
    """Return the base of an HTTP(S) URL, and Azure's API version. Any other query might hold a key."""
    base, _, query = url.partition("?")
    version = re.fullmatch(r"api-version=([\w.-]+)", query)
    with suppress(ValueError):
        parts = urlsplit(base)
        has_host = parts.hostname and parts.port != 0 and "@" not in parts.netloc
        if parts.scheme in ("http", "https") and has_host and (version or not query):
            return base.rstrip("/"), version[1] if version else None
    raise IclError(
        "base_url must look like http://host:8000/v1, with no key, password or query in it "
        "other than ?api-version=."
    )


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
        default_url = os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        self._base, self._api_version = _split_url(base_url or default_url)
        self._is_default = self._base == default_url.partition("?")[0].rstrip("/")
        self.url = self._base + (f"?api-version={self._api_version}" if self._api_version else "")
        if not key_variable.isidentifier() or (
            key_variable != "OPENAI_API_KEY" and not os.getenv(key_variable)
        ):
            raise IclError("api_key_env must be the name of an environment variable that is set.")
        self._key_variable = key_variable
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise IclError(f"{key_variable} holds a character that no key has. Set it again.")
        self.lacks_key = not self._key and self.url == OPENAI_URL
        self._timeout, self._retries, self._concurrency = timeout, retries, concurrency
        self._client: Client | None = None
        self._connecting = threading.Lock()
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

        def attempt(send: "Send") -> T:
            pause(self._rate_limiter.delay(tokens, time.monotonic()))
            with self._tracking_cost(request) as record:
                reply = self._reply_in(send())
                record(reply)
            return read(reply)

        return self._call(self._base + request.path, request.body, retries, attempt)

    def fetch(
        self, path: str, read: Callable[[Json], T], *, body: Json | None = None, retries: int | None = None
    ) -> T:
        """Send a request that is not billed: a POST if there is a `body`, and otherwise a GET.

        `path` is relative to the base URL, so "../tokenize" is the server's /tokenize and not /v1/tokenize.
        """
        url = self._base + path
        if path.startswith("../"):
            url = self._base.removesuffix("/v1") + path.removeprefix("..")
        return self._call(url, body, retries, lambda send: read(self._reply_in(send())))

    def _reply_in(self, response: Response) -> Json:
        if response.status < HTTPStatus.MULTIPLE_CHOICES:
            reply: Json = json.loads(response.content)
            if not (status := status_within(reply)):
                return as_chat_reply(reply) if "output" in reply and "choices" not in reply else reply
            response = response._replace(status=status)
        if response.status == HTTPStatus.BAD_REQUEST and _OUT_OF_TOKENS in response.content:
            # It has no usage, so it counts as a request that may have been billed.
            return {"choices": [{"finish_reason": "length", "message": {"content": ""}}]}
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

    def _call(self, url: str, body: Json | None, retries: int | None, attempt: Callable[["Send"], T]) -> T:
        """Call `attempt` until it succeeds. `retries` can lower the configured number of retries."""
        if self.lacks_key:
            raise IclError(f"Set {self._key_variable}, or give the base_url of a server that needs no key.")
        causes: list[Exception] = []

        def checked_attempt(send: "Send") -> T:
            advised = sum(isinstance(cause, RetryableError) and bool(cause.advice) for cause in causes)
            pause(min(FIRST_WAIT * advised**2, MAX_WAIT))
            try:
                return attempt(send)
            except IclError:  # It is a ValueError, which MALFORMED would catch.
                raise
            except RetryableError as error:
                causes.append(error)
                raise
            except (OSError, *MALFORMED) as error:
                causes.append(error)
                is_worded = isinstance(error, OSError) or type(error) is ValueError
                problem = self._redact(str(error) if is_worded else f"a wrong shape ({error!r})")
                is_last = sum(isinstance(cause, TimeoutError) for cause in causes) >= MAX_TIMEOUTS
                raise RetryableError(problem, {"x-should-retry": "false"} if is_last else None) from None

        retries = self._retries if retries is None else min(retries, self._retries)
        try:
            return self._connect().call(url, body, retries, checked_attempt)
        except RetryableError as error:
            message = f"{self.url} gave no valid reply in {len(causes)} tries. The last: {error}"
            if wait := error.advice.get("retry-after"):
                message += f" (Retry-After: {self._redact(wait)})"
        if all(isinstance(cause, MALFORMED) for cause in causes):
            probes = Cache("probes").path
            raise MalformedError(f"{message}. If the server has changed, delete {probes} to probe it again.")
        raise (TransportError if isinstance(causes[-1], UnreachableError) else ExhaustedError)(message)

    def _connect(self) -> "Client":
        from icl.engines.api.client import Client

        with self._connecting:
            settings = self._base, self._api_version, self._key or "none", self._timeout, self._concurrency
            self._client = self._client or Client(*settings, is_default=self._is_default)
            return self._client

    def _redact(self, text: str) -> str:
        """Remove the API key from a server's message, and shorten the message to one line."""
        if len(self._key) >= MIN_SECRET_LENGTH:
            text = text.replace(self._key, "[key]")
        return " ".join(text.split())[:MESSAGE_CHARACTERS]
