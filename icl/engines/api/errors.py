"""What can go wrong with a request, and whether the request or the server is at fault."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple, TypeVar

from icl.core.errors import IclError, RequestError, TransportError
from icl.core.records import PredictionStatus

#: The headers by which a server tells the SDK whether and when to retry.
_ADVICE = ("x-should-retry", "retry-after", "retry-after-ms")
#: Gemini gives its wait in the body instead.
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')
#: The client errors that may pass with time.
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
#: OpenAI sends these codes and types with HTTP 429, as it does a rate limit.
_OUT_OF_CREDIT = re.compile(
    r"insufficient_quota|credit_balance|(spend|usage)_limit_exceeded|billing_(hard_limit|not_active)"
)
#: The codes that say for certain that a filter stopped the prompt, as it would again.
FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
_FILTERED = re.compile(
    r"content[_ ](filter|policy|management|exists risk)|invalid_prompt|moderation|flagged|safety "
    r"(system|filter)|prohibited",
    re.I,
)
_TOO_LONG = re.compile(
    r"context[_ ](length|window|size)|maximum model length|(prompt|input) is too long|token count "
    r".{0,20}exceeds",
    re.I,
)
_ABOUT_CONSTRAINT = re.compile(r"schema|response_format|grammar|structured.output", re.I)
T = TypeVar("T")

#: After this many requests in a row have used up their retries, the next ones get none until one succeeds.
MAX_EXHAUSTED_IN_A_ROW = 32
#: The test request may be rejected by chance, as the other was.
TEST_ATTEMPTS = 3
#: The outcome of a test stands for this long, so that many failures at once cost one test.
TRUSTED_SECONDS = 1.0


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class UnreachableError(ConnectionError):
    """Raised when no connection could be made, so that nothing was sent."""


class WrongKeyError(IclError):
    """Raised when the server rejects the API key, at least for this endpoint."""


class RejectedError(TransportError):
    """Raised when the server rejects a request for a reason that retrying cannot fix.

    `status` is what that means for the query. `code` is the server's own.
    """

    def __init__(
        self, message: str, status: PredictionStatus, code: object, *, is_about_constraint: bool
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.is_about_constraint = is_about_constraint


class ExhaustedError(TransportError):
    """Raised when a server that can be reached gave no valid reply in any attempt."""


class MalformedError(ExhaustedError):
    """Raised when every attempt got an HTTP 200 that lacked what was asked for."""


class RetryableError(Exception):
    """One attempt failed, and another may succeed. `advice` holds the server's headers about that."""

    def __init__(self, problem: str, advice: Mapping[str, str] | None = None) -> None:
        super().__init__(problem)
        self.advice = advice or {}


def error_for(response: Response, url: str, key_variable: str, redact: Callable[[str], str]) -> Exception:
    """The error to raise for an HTTP error status: a RetryableError if retrying may help."""
    status, text = response.status, response.content.decode(errors="replace")
    details = _error_details(text)
    message = str(details.get("message", text))
    codes = f"{details.get('code')} {details.get('type')}"
    problem = f"HTTP {status}: {redact(message)}"
    if status == HTTPStatus.UNAUTHORIZED:
        return WrongKeyError(f"{url} refused the API key in {key_variable}. {problem}")
    if status == HTTPStatus.PAYMENT_REQUIRED or _OUT_OF_CREDIT.search(codes):
        return IclError(f"The account at {url} is out of credit. {problem}")
    is_client_error = status < HTTPStatus.INTERNAL_SERVER_ERROR
    if status == HTTPStatus.NOT_IMPLEMENTED or (is_client_error and status not in _TRANSIENT_STATUSES):
        reason = f"{codes} {message}"
        meaning: PredictionStatus = "error"
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _TOO_LONG.search(reason):
            meaning = "too_long"
        elif status == HTTPStatus.FORBIDDEN or _FILTERED.search(reason):
            meaning = "refused"
        is_about_constraint = meaning == "error" and bool(_ABOUT_CONSTRAINT.search(text))
        return RejectedError(
            f"{url} refused the request. {problem}",
            meaning,
            details.get("code"),
            is_about_constraint=is_about_constraint,
        )
    advice = {name: response.headers[name] for name in _ADVICE if name in response.headers}
    if delay := _RETRY_DELAY.search(text):
        advice.setdefault("retry-after", delay[1])
    return RetryableError(problem, advice)


def status_within(reply: object) -> int | None:
    """The HTTP status of an error that came with HTTP 200, as OpenRouter's do once it has begun to reply."""
    error = reply.get("error") if isinstance(reply, dict) else None
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and HTTPStatus.BAD_REQUEST <= code < 600 else None


def _error_details(text: str) -> dict[str, object]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    # Gemini sends a list of one.
    content = content[0] if isinstance(content, list) and content else content
    details = content.get("error", content) if isinstance(content, dict) else content
    return details if isinstance(details, dict) else {"message": details}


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
