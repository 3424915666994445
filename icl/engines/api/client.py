"""The `openai` SDK, with a deadline and a size cap on each reply. Importing it takes about a second."""

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from contextvars import ContextVar
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import httpx2
import openai
from socksio import SOCKSError

from icl.core import limits
from icl.core.errors import IclError
from icl.engines.api.errors import Response, RetryableError, UnreachableError
from icl.engines.api.responses import Json

T = TypeVar("T")
#: Sends a request once. It raises TimeoutError or ConnectionError if no whole reply comes.
Send = Callable[[], Response]

#: What any host may see. httpx2 itself drops the key from a redirect to another.
_PLAIN_HEADERS = {
    "accept",
    "accept-encoding",
    "authorization",
    "content-length",
    "content-type",
    "user-agent",
}
#: What this thread's request does for each attempt.
_attempt: ContextVar[Callable[[Send], None]] = ContextVar("attempt")


class _FatalError(openai.OpenAIError):
    """Carries its cause out of the SDK, which never retries an error of its own."""


class Client(httpx2.Client):
    """The SDK builds each request, and decides whether and when to retry it. Each attempt goes to `send`."""

    def __init__(
        self,
        url: str,
        api_version: str | None,
        key: str,
        timeout: float,
        concurrency: int,
        *,
        is_default: bool,
    ) -> None:
        """`is_default` says that this is the server which the OPENAI_* variables are meant for."""
        try:
            super().__init__(
                follow_redirects=True,
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=concurrency),
                event_hooks={"request": [self._withhold_headers]},
            )
        except (ValueError, httpx2.InvalidURL):
            raise IclError(
                "The proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY cannot be used. It must start with "
                "http://, https:// or socks5://. Or unset it."
            ) from None
        self._origin = _origin(httpx2.URL(url))
        self._is_default = is_default
        self._seconds = timeout
        self._slots = threading.Semaphore(concurrency)
        # Given as a header too, or one in OPENAI_CUSTOM_HEADERS would take the key's place.
        self._key_headers = {"Authorization": f"Bearer {key}"} | ({"api-key": key} if api_version else {})
        self._sdk = openai.OpenAI(
            base_url=url,
            api_key=key,
            timeout=timeout,
            default_headers=self._key_headers,
            default_query={"api-version": api_version} if api_version else None,
            http_client=self,
        )

    def call(self, url: str, body: Json | None, retries: int, attempt: Callable[[Send], T]) -> T:
        """POST the body, or without one GET, until `attempt` returns.

        If it raises RetryableError, the SDK may try again. Otherwise its error is raised from here.
        """
        results: list[T] = []
        token = _attempt.set(lambda send: results.append(attempt(send)))
        options: openai.RequestOptions = {"max_retries": retries}
        try:
            if body is None:
                self._sdk.get(url, cast_to=httpx2.Response, options=options)
            else:
                # The SDK's own encoder fails on a lone surrogate.
                content = json.dumps(body).encode()
                self._sdk.post(url, cast_to=httpx2.Response, content=content, options=options)
        except openai.APIStatusError as error:
            raise error.response.extensions["error"] from None
        except _FatalError as error:
            raise error.args[0] from None
        finally:
            _attempt.reset(token)
        return results[0]

    def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        """Make one attempt, and tell the SDK how it went. To the SDK, every HTTP 200 would be a success."""
        try:
            _attempt.get()(partial(self._send_in_time, request))
        except RetryableError as error:
            status, extensions = HTTPStatus.SERVICE_UNAVAILABLE, {"error": error}
            return httpx2.Response(status, headers=error.advice, request=request, extensions=extensions)
        except Exception as error:
            raise _FatalError(error) from None
        return httpx2.Response(HTTPStatus.OK, request=request)

    def _withhold_headers(self, request: httpx2.Request) -> None:
        """The SDK adds an organisation, a project and custom headers from the environment, for any host."""
        is_server = _origin(request.url) == self._origin
        if not (is_server and self._is_default):
            plain = {name: value for name, value in request.headers.items() if name in _PLAIN_HEADERS}
            request.headers = httpx2.Headers({"host": request.url.netloc.decode()} | plain)
        if is_server:
            request.headers.update(self._key_headers)

    def _send_in_time(self, request: httpx2.Request) -> Response:
        reply: Future[Response] = Future()
        with self._slots:
            # The SDK's timeout is for each read, and so never ends a reply that trickles in.
            threading.Thread(target=self._exchange, args=[request, reply], daemon=True).start()
            try:
                return reply.result(self._seconds)
            except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
                raise UnreachableError(str(error)) from None
            except SOCKSError as error:
                raise UnreachableError(f"the SOCKS proxy gave no valid answer: {error}") from None
            except (TimeoutError, httpx2.TimeoutException):
                problem = f"no whole reply within the timeout of {self._seconds:g} seconds"
                raise TimeoutError(problem) from None
            except httpx2.RequestError as error:
                raise ConnectionError(str(error)) from None

    def _exchange(self, request: httpx2.Request, reply: Future[Response]) -> None:
        deadline = time.monotonic() + self._seconds
        content = bytearray()
        try:
            with closing(super().send(request, stream=True)) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    if len(content) > limits.REPLY_BYTES:
                        raise ConnectionError(f"the reply is over the limit of {limits.REPLY_BYTES:,} bytes")
            reply.set_result(Response(response.status_code, response.headers, bytes(content)))
        except Exception as error:
            reply.set_exception(error)


def _origin(url: httpx2.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc
