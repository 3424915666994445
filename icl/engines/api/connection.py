"""Sends one HTTP request at a time for each of a bounded number of threads, with a deadline on each."""

import json
import os
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from queue import LifoQueue
from typing import NamedTuple

import httpx2

from icl.core import limits
from icl.engines.api.responses import Json

#: The headers that OpenAI's own client takes from the environment.
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class UnreachableError(ConnectionError):
    """Raised when no connection could be made, so that nothing was sent."""


class Connections:
    """Keeps up to `size` connections, which bounds the requests in flight however many threads ask.

    Each has a client of its own: a shared one scans all of its connections for every request.
    """

    def __init__(self, key: str, timeout: float, size: int) -> None:
        self._headers = {
            "Authorization": f"Bearer {key}",
            "Content-Type": "application/json",
            "Accept": "application/json",
        }
        self._headers |= {
            name: os.environ[variable] for name, variable in _ACCOUNT_HEADERS.items() if os.getenv(variable)
        }
        self._timeout = timeout
        self._tls = httpx2.create_ssl_context()
        self._idle: LifoQueue[httpx2.Client | None] = LifoQueue()
        for _ in range(size):
            self._idle.put(None)

    def send(self, url: str, body: Json | None) -> Response:
        """POSTs the body, or without one GETs. Raises TimeoutError or ConnectionError if no reply comes."""
        client = self._idle.get() or httpx2.Client(
            headers=self._headers, timeout=self._timeout, verify=self._tls, follow_redirects=True
        )
        reply: Future[Response] = Future()
        # The client's own timeout is for each read, and so never ends a reply that trickles in.
        threading.Thread(target=self._exchange, args=[client, url, body, reply], daemon=True).start()
        try:
            return reply.result(self._timeout)
        except TimeoutError:
            raise TimeoutError(f"no whole reply within the timeout of {self._timeout:g} seconds") from None
        finally:
            # A client that is still busy closes itself.
            self._idle.put(client if reply.done() and not client.is_closed else None)

    def _exchange(self, client: httpx2.Client, url: str, body: Json | None, reply: Future[Response]) -> None:
        deadline = time.monotonic() + self._timeout
        content = bytearray()
        try:
            sent = None if body is None else json.dumps(body).encode()
            with client.stream("GET" if body is None else "POST", url, content=sent) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    if len(content) > limits.REPLY_BYTES:
                        raise ConnectionError(f"the reply is over the limit of {limits.REPLY_BYTES:,} bytes")
            reply.set_result(Response(response.status_code, response.headers, bytes(content)))
        except Exception as error:
            client.close()
            reply.set_exception(_as_built_in(error))


def _as_built_in(error: Exception) -> Exception:
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return UnreachableError(str(error))
    if isinstance(error, httpx2.TimeoutException):
        return TimeoutError()
    return ConnectionError(str(error)) if isinstance(error, httpx2.RequestError) else error
