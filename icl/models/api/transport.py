"""Sending requests through the OpenAI SDK: paced, metered, and tried again until a reply is valid."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

import openai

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
FIRST_WAIT, LONGEST_WAIT, LONGEST_RETRY_AFTER = 0.1, 10.0, 600.0


class WrongKeyError(IclError):
    """The server does not take the key, at least on this path."""


class RejectedError(TransportError):
    """The server will never take this request."""

    def __init__(self, message: str, code: object) -> None:
        super().__init__(message)
        self.code = code


class MalformedError(TransportError):
    """Every try was answered with a 200 that lacked what was asked for."""


@dataclass(frozen=True)
class Request:
    """`prompt` and `max_output` repeat what the body holds, for the meter and the pacer."""

    path: str
    body: Json
    prompt: Prompt | list[int]
    max_output: int


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and "@" not in parts.netloc and not parts.query


class Transport:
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
        # Our own retries also cover replies that are broken or incomplete, which the SDK's do not.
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
        # At hundreds of requests a second the interpreter sets the pace, so needless work is spared:
        # an estimate that no limit reads, and the SDK's joining of addresses.
        tokens = (
            estimate_tokens(request.prompt) + request.max_output if self._rate_limiter.limits_tokens else 0
        )
        url = self.url + request.path

        def attempt() -> T:
            self._sleep(self._rate_limiter.delay(tokens, time.monotonic()))
            with self._metered(request) as record:
                reply = json.loads(self._client.post(url, body=request.body, cast_to=str))
                record(reply)
            return read(reply)

        return self._retry(attempt, None)

    def ask(self, path: str, body: Json | None, read: Callable[[Json], T], retries: int | None = None) -> T:
        """A request that costs nothing. A path that starts with ../ lies beside /v1."""
        url = self.url.removesuffix("/v1") + path[2:] if path.startswith("../") else path

        def attempt() -> T:
            client = self._client
            return read(
                json.loads(client.post(url, body=body, cast_to=str) if body else client.get(url, cast_to=str))
            )

        return self._retry(attempt, retries)

    @contextmanager
    def _metered(self, request: Request) -> Iterator[Callable[[Json], None]]:
        visible = most_tokens(request.prompt)
        most = (
            self._price.of(Usage(1, visible + self._hidden_tokens, request.max_output)) if self._price else 0
        )
        usage: Usage | None = None

        def record(reply: Json) -> None:
            nonlocal usage
            if usage := read_usage(reply):
                # A server may add a prompt of its own, and bill for it.
                self._hidden_tokens = max(self._hidden_tokens, usage.input_tokens - visible)

        self.cost_tracker.hold(most)
        try:
            yield record
        except openai.APIStatusError:
            usage = Usage()
            raise
        finally:
            self.cost_tracker.settle(most, usage, self._price)

    def _retry(self, attempt: Callable[[], T], retries: int | None) -> T:
        if self.lacks_key:
            raise IclError(f"Set {self._key_variable}, or give the base_url of a server that needs no key.")
        tries = 1 + (self._retries if retries is None else min(retries, self._retries))
        only_malformed = True
        for number in range(1, tries + 1):
            asked = 0.0
            try:
                return attempt()
            except IclError:
                raise
            except openai.APIStatusError as error:
                problem, only_malformed = self._describe(error), False
                asked = retry_after(error.response.headers)
            except openai.APIConnectionError as error:
                problem, only_malformed = self._redact(str(error.__cause__ or error)), False
            except MALFORMED as error:
                problem = self._redact(
                    str(error) if type(error) is ValueError else f"a wrong shape ({error!r})"
                )
            if asked > LONGEST_RETRY_AFTER:
                raise TransportError(f"{self.url} asks for a wait of {asked:.0f} seconds: {problem}")
            if number < tries:
                jitter = generator(threading.get_ident(), number).uniform(0.5, 1)
                self._sleep(max(jitter * min(FIRST_WAIT * 2 ** min(number, 20), LONGEST_WAIT), asked))
        message = f"{self.url} gave no valid reply in {tries} tries. The last: {problem}"
        if only_malformed:
            probes = Cache("probes").path
            raise MalformedError(f"{message}. If the server has changed, delete {probes} to probe it again.")
        raise TransportError(message)

    def _describe(self, error: openai.APIStatusError) -> str:
        """What went wrong, if another try could mend it. Otherwise raises."""
        status = error.status_code
        detail = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        problem = f"HTTP {status}: {self._redact(str(detail))}"
        if status == 401:
            raise WrongKeyError(
                f"{self.url} refused the API key in {self._key_variable}. {problem}"
            ) from None
        if status == 402 or error.code == "insufficient_quota":
            raise IclError(f"The account at {self.url} is out of credit. {problem}") from None
        if status == 501 or (status < 500 and status not in (408, 409, 429)):
            raise RejectedError(f"{self.url} refused the request. {problem}", error.code) from None
        return problem

    def _redact(self, text: str) -> str:
        return " ".join((text.replace(self._key, "[key]") if len(self._key) > 5 else text).split())[:300]

    def _sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise TransportError("Stopped.")
