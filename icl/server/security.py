"""Decides who may ask the server, and refuses a body that would take long to read."""

import ipaddress
import json
import re
import secrets
from contextlib import suppress
from contextvars import ContextVar
from hashlib import sha256
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from icl.core import limits
from icl.core.errors import IclError

MIN_TOKEN_CHARACTERS = 16
_TOO_LARGE = f"The body is over the limit of {limits.REQUEST_BYTES:,} bytes. Send fewer queries at a time."
#: The page loads nothing from elsewhere, and runs no script that is written into it.
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
#: The headers that proxies and tunnels add.
_PROXY_HEADER = re.compile(r"via|(.*-)?forwarded(-.*)?|.*-(real|client|connecting)-ip")

#: That of the current request. Its body has been read, so the next message is that the client has hung up.
next_message: ContextVar[Receive] = ContextVar("next_message")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def token_for(host: str, given: str | None) -> str | None:
    """The token that requests must bring. Any address but a loopback one needs it, so one is made up."""
    if not given:
        return None if is_loopback(host) else secrets.token_urlsafe(24)
    if len(given) < MIN_TOKEN_CHARACTERS or not all("!" <= character <= "~" for character in given):
        raise IclError(f"A token has {MIN_TOKEN_CHARACTERS} or more ASCII characters, and no spaces.")
    return given


class Guard:
    """ASGI middleware in front of every route."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        # A browser sends a cookie to every port of a host, so each token has a name of its own.
        self._cookie_name = f"icl-{sha256(f'name {token}'.encode()).hexdigest()[:8]}"
        self._cookie = sha256(f"cookie {token}".encode()).hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        # A client that has hung up needs no reply.
        with suppress(ClientDisconnect):
            body = self._intercept(HTTPConnection(scope)) or await _read_body(Request(scope, receive))
            if isinstance(body, Response):
                await body(scope, receive, send_with_headers)
                return
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def receive_again() -> Message:
                return unread.pop() if unread else await receive()

            next_message.set(receive)
            await self._app(scope, receive_again, send_with_headers)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        if not _is_from_own_page(headers):
            return refusal(403, "A page of another site may not use this server.")
        if self._token is None and path != "/healthz" and not _is_from_this_machine(headers):
            return refusal(403, "This server answers only to localhost. Behind a proxy, give it ICL_TOKEN.")
        if self._token and path == "/" and _are_equal(request.query_params.get("token", ""), self._token):
            # So that the token does not stay in the address bar.
            response = RedirectResponse("./", 303)
            is_secure = request.scope["scheme"] == "https"
            response.set_cookie(self._cookie_name, self._cookie, httponly=True, secure=is_secure)
            return response
        if self._token and path != "/healthz" and not self._is_authorised(request, self._token):
            message = "Open the address that the server printed, or send `Authorization: Bearer TOKEN`."
            return refusal(401, message, {"WWW-Authenticate": "Bearer"})
        is_too_large = int(headers.get("content-length", 0)) > limits.REQUEST_BYTES
        return refusal(413, _TOO_LARGE) if is_too_large else None

    def _is_authorised(self, request: HTTPConnection, token: str) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and _are_equal(given.strip(), token)
        return has_token or _are_equal(request.cookies.get(self._cookie_name, ""), self._cookie)


def _is_from_this_machine(headers: Headers) -> bool:
    """Another site can point its own name at this machine, and a proxy here connects from it."""
    hosts = [headers.get("host", ""), *(origin.partition("://")[2] for origin in headers.getlist("origin"))]
    is_proxied = any(map(_PROXY_HEADER.fullmatch, headers.keys()))
    return not is_proxied and all(is_loopback(_host_name(host)) for host in hosts)


def _is_from_own_page(headers: Headers) -> bool:
    """Or from a program, which sends no `Origin`."""
    if "origin" not in headers:
        return True
    # A browser says so itself, but only to localhost and over HTTPS.
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    origin = headers["origin"].partition("://")[2].lower()
    hosts = {headers[name].lower() for name in ("host", "x-forwarded-host") if name in headers}
    # A proxy may drop the port.
    return bool(origin and hosts & {origin, re.sub(r":\d+$", "", origin)})


async def _read_body(request: Request) -> bytes | Response:
    """The body, or its refusal."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.REQUEST_BYTES:
            return refusal(413, _TOO_LARGE)
    if _count_values(body) > limits.REQUEST_VALUES:
        return refusal(422, f"The body is over the limit of {limits.REQUEST_VALUES:,} JSON values.")
    return bytes(body)


def _count_values(body: bytearray) -> int:
    """Counts the commas and opening brackets outside of strings, in far less time than parsing takes."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    # A value has four quotes at most, with its key.
    between_strings = b"".join(unescaped.split(b'"', 4 * limits.REQUEST_VALUES + 4)[::2])
    return sum(map(between_strings.count, b",[{"))


def _are_equal(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    return ""


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    """Escaped to ASCII, since a message may quote half of a character."""
    return Response(json.dumps({"detail": message}), status, headers, media_type="application/json")
