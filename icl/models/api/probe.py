"""Finding, with a few tiny requests, what a server really gives."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from icl.core.errors import IclError, TransportError, suggest
from icl.models.api.capabilities import Requests, ServerCapabilities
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

TEXT = "Count on: one, two, three,"
LIMIT = 16
# A server that ignores an option does so every time; more looks tell that from a passing fault.
LOOKS = 3


class Probe:
    def __init__(self, transport: Transport, requests: Requests, listing: Listing) -> None:
        self._transport = transport
        self._requests = requests
        self._listing = listing
        self._rejections: list[RejectedError] = []

    def run(
        self, chat: bool | None, tokenizer: BaseTokenizer | None, prefer_plain: bool
    ) -> ServerCapabilities:
        """Unless `chat` says which: plain text where that gives prompt log-probabilities, and else chat."""
        try:
            echo = not chat and bool(self._try(self._requests.echo(TEXT), partial(read_echo, text=TEXT)))
        except TransportError as error:
            raise TransportError(
                f"{error} If the server takes only chat requests, set chat to true."
            ) from None
        next_tokens = tokenizer is not None and (echo or bool(chat)) and self._gives_next_tokens(tokenizer)
        plain = echo or prefer_plain
        for as_chat in [chat] if chat is not None else [not plain, plain]:
            if capabilities := self._generation(as_chat):
                scores = not capabilities.reasoning and not (as_chat and prefer_plain)
                return replace(capabilities, echo=echo and not as_chat, next_tokens=next_tokens and scores)
        name = self._requests.model
        unlisted = self._listing.names and name not in self._listing.names
        advice = f" It lists no such model. {suggest(name, self._listing.names)}" if unlisted else ""
        reasons = " Then: ".join(dict.fromkeys(map(str, self._rejections))) or "No reply had a known shape."
        raise IclError(f"The model {name!r} cannot be used. {reasons}{advice}")

    def _gives_next_tokens(self, tokenizer: BaseTokenizer) -> bool:
        context = tokenizer.encode(TEXT)[0]
        ids = sorted(set(context))
        return bool(self._try(self._requests.next_tokens(context, ids), partial(read_next_tokens, ids=ids)))

    def _generation(self, chat: bool) -> ServerCapabilities | None:
        """The plainest request that works, and then whatever more the server takes."""
        # max_tokens first: a server that does not know the newer name ignores it, and writes on without end.
        for limit_key in ["max_tokens", "max_completion_tokens"] if chat else ["max_tokens"]:
            capabilities = ServerCapabilities(chat, limit_key=limit_key, temperature=False)
            if reply := self._try(self._requests.generation(capabilities, TEXT, LIMIT), _whole_reply):
                break
        else:
            return None
        self._check_model(reply)
        capabilities = replace(capabilities, reasoning=shows_reasoning(reply))
        if self._takes(replace(capabilities, temperature=True)):
            capabilities = replace(capabilities, temperature=True)
        for count in () if capabilities.reasoning else (20, 5):
            rejections = len(self._rejections)
            if self._takes(replace(capabilities, top_logprobs=count)):
                return replace(capabilities, top_logprobs=count)
            if len(self._rejections) == rejections:
                break
        return capabilities

    def _takes(self, capabilities: ServerCapabilities) -> bool:
        def read(reply: Json) -> bool:
            generation = read_generation(reply, with_logprobs=bool(capabilities.top_logprobs))
            return bool(generation.first_tokens or not capabilities.top_logprobs)

        return bool(self._try(self._requests.generation(capabilities, TEXT, LIMIT), read))

    def _check_model(self, reply: Json) -> None:
        """Some servers answer to any name with the one model they have."""
        name, names, answered = self._requests.model, self._listing.names, str(reply.get("model") or "")
        is_alias = name in answered and answered not in ("", name)
        if names and name not in names and not is_alias and (len(names) == 1 or answered in names):
            raise IclError(f"{self._transport.url} answers, but not with {name!r}. {suggest(name, names)}")

    def _try(self, request: Request, read: Callable[[Json], T]) -> T | None:
        """None if the server does not offer this. A server that merely fails raises, and settles nothing."""

        def read_if_there(reply: Json) -> T | None:
            try:
                return read(reply)
            except MALFORMED:
                return None

        for _ in range(LOOKS):
            try:
                if found := self._transport.complete(request, read_if_there):
                    return found
            except RejectedError as error:
                self._rejections.append(error)
                break
        return None


def _whole_reply(reply: Json) -> Json:
    read_generation(reply, with_logprobs=False)
    return reply
