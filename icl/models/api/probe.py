"""Finds out what a server supports by sending it a few tiny requests."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from icl.core.errors import IclError, TransportError, suggest
from icl.models.api.capabilities import RequestBuilder, ServerCapabilities
from icl.models.api.responses import (
    MALFORMED,
    Json,
    read_echo,
    read_generation,
    read_next_tokens,
    shows_reasoning,
)
from icl.models.api.server import Listing
from icl.models.api.transport import RejectedError, Request, Transport
from icl.models.tokenizer import BaseTokenizer

T = TypeVar("T")

PROMPT = "Count on: one, two, three,"
MAX_TOKENS = 16
# A server that ignores an option does so every time. Repeating tells that from a transient fault.
ATTEMPTS = 3
#: The usual limits on the alternatives to a token: that of chat completions, and that of plain completions.
TOP_LOGPROBS_LIMITS = (20, 5)


class Probe:
    """Tests which request formats and options a server supports for one model."""

    def __init__(self, transport: Transport, requests: RequestBuilder, listing: Listing) -> None:
        self._transport = transport
        self._requests = requests
        self._listing = listing
        self._rejections: list[RejectedError] = []

    def run(
        self, chat: bool | None, tokenizer: BaseTokenizer | None, prefer_plain: bool
    ) -> ServerCapabilities:
        """Return the server's capabilities.

        If `chat` is None, plain text is tried first when it gives prompt log-probabilities or `prefer_plain`
        is set. Otherwise chat is tried first.
        """
        try:
            echo = not chat and bool(self._try(self._requests.echo(PROMPT), partial(read_echo, text=PROMPT)))
        except TransportError as error:
            raise TransportError(
                f"{error} If the server takes only chat requests, set chat to true."
            ) from None
        next_tokens = tokenizer is not None and (echo or bool(chat)) and self._gives_next_tokens(tokenizer)
        plain = echo or prefer_plain
        chat_modes = [not plain, plain] if chat is None else [chat]
        for as_chat in chat_modes:
            capabilities = self._probe_generation(as_chat)
            if capabilities:
                can_score = not capabilities.reasoning and not (as_chat and prefer_plain)
                return replace(capabilities, echo=echo and not as_chat, next_tokens=next_tokens and can_score)
        name = self._requests.model
        unlisted = self._listing.names and name not in self._listing.names
        advice = f" It lists no such model. {suggest(name, self._listing.names)}" if unlisted else ""
        reasons = " Then: ".join(dict.fromkeys(map(str, self._rejections))) or "No reply had a known shape."
        raise IclError(f"The model {name!r} cannot be used. {reasons}{advice}")

    def _gives_next_tokens(self, tokenizer: BaseTokenizer) -> bool:
        context = tokenizer.encode(PROMPT)[0]
        ids = sorted(set(context))
        return bool(self._try(self._requests.next_tokens(context, ids), partial(read_next_tokens, ids=ids)))

    def _probe_generation(self, chat: bool) -> ServerCapabilities | None:
        """Find the simplest generation request that works, then add each option that the server supports."""
        # max_tokens first: a server that does not know the newer name ignores it and generates without limit.
        limit_keys = ["max_tokens", "max_completion_tokens"] if chat else ["max_tokens"]
        for limit_key in limit_keys:
            capabilities = ServerCapabilities(chat, limit_key=limit_key, temperature=False)
            reply = self._try(self._requests.generation(capabilities, PROMPT, MAX_TOKENS), _validated_reply)
            if reply:
                break
        else:
            return None
        self._check_model(reply)
        capabilities = replace(capabilities, reasoning=shows_reasoning(reply))
        if self._supports(replace(capabilities, temperature=True)):
            capabilities = replace(capabilities, temperature=True)
        if capabilities.reasoning:
            return capabilities
        for count in TOP_LOGPROBS_LIMITS:
            rejections = len(self._rejections)
            if self._supports(replace(capabilities, top_logprobs=count)):
                return replace(capabilities, top_logprobs=count)
            # A smaller count can help only if this one was rejected, rather than ignored.
            if len(self._rejections) == rejections:
                break
        return capabilities

    def _supports(self, capabilities: ServerCapabilities) -> bool:
        def read(reply: Json) -> bool:
            generation = read_generation(reply, with_logprobs=bool(capabilities.top_logprobs))
            return bool(generation.first_tokens or not capabilities.top_logprobs)

        return bool(self._try(self._requests.generation(capabilities, PROMPT, MAX_TOKENS), read))

    def _check_model(self, reply: Json) -> None:
        """Raise if another model answered, as happens on servers that accept any model name."""
        name = self._requests.model
        names = self._listing.names
        reply_model = str(reply.get("model") or "")
        is_alias = name in reply_model and reply_model not in ("", name)
        if names and name not in names and not is_alias and (len(names) == 1 or reply_model in names):
            raise IclError(f"{self._transport.url} answers, but not with {name!r}. {suggest(name, names)}")

    def _try(self, request: Request, read: Callable[[Json], T]) -> T | None:
        """Return the parsed reply, or None if the server does not support the request.

        A server that is merely failing raises an error, since that says nothing about what it supports.
        """

        def read_or_none(reply: Json) -> T | None:
            try:
                return read(reply)
            except MALFORMED:
                return None

        for _ in range(ATTEMPTS):
            try:
                result = self._transport.complete(request, read_or_none)
                if result:
                    return result
            except RejectedError as error:
                self._rejections.append(error)
                break
        return None


def _validated_reply(reply: Json) -> Json:
    read_generation(reply, with_logprobs=False)
    return reply
