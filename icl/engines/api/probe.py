"""Finds out what a server supports by sending it a few tiny requests."""

import json
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import TypeVar

from icl.core.cache import Cache
from icl.core.errors import IclError, TransportError, notify, suggest
from icl.core.hashing import digest
from icl.core.reasoning import without_reasoning
from icl.core.records import Constraint
from icl.core.spending import is_dry_run
from icl.engines.api import responses_api
from icl.engines.api.errors import ExhaustedError, RejectedError
from icl.engines.api.requests import ConstraintForm, RequestBuilder, ServerCapabilities, constraint_fields
from icl.engines.api.responses import (
    MALFORMED,
    Json,
    read_echo,
    read_generation,
    read_next_tokens,
    served_model,
    shows_reasoning,
)
from icl.engines.api.server import FEW_RETRIES, Listing, ServedModel
from icl.engines.api.transport import Request, Transport
from icl.engines.tokenizer import BaseTokenizer

T = TypeVar("T")

PROMPT = "Count on: one, two, three,"
MAX_TOKENS = 16
# A server that ignores an option does so every time. Repeating tells that from a transient fault.
ATTEMPTS = 3
#: The usual limits on the alternatives to a token: that of chat completions, and that of plain completions.
TOP_LOGPROBS_LIMITS = (20, 5)
#: For a chat and for plain text. A server that does not know the newer name ignores it, and has no limit.
_LIMIT_KEYS = {True: ["max_tokens", "max_completion_tokens"], False: ["max_tokens"]}
#: No model answers PROMPT so unless it is made to. OpenAI rejects the optional field.
_SAMPLE_ANSWER = {"colour": "teal"}
_SAMPLE_CONSTRAINT = Constraint(
    schema={
        "type": "object",
        "properties": {
            "colour": {"type": "string", "enum": ["teal"]},
            "shade": {"type": "string", "enum": ["dark"]},
        },
        "required": ["colour"],
        "additionalProperties": False,
    }
)
_SAMPLE_TOKENS = 48


class Probe:
    """Tests which request formats and options a server supports for one model, and caches what it finds."""

    def __init__(
        self, transport: Transport, requests: RequestBuilder, listing: Listing, served_model: ServedModel
    ) -> None:
        self._transport = transport
        self._requests = requests
        self._listing = listing
        self._served_model = served_model
        self._rejections: list[RejectedError] = []
        self._probing = threading.Lock()
        self._constraint_forms: dict[bool, ConstraintForm | None] = {}

    def capabilities(
        self, chat: bool | None, tokenizer: BaseTokenizer | None, *, prefer_plain: bool
    ) -> ServerCapabilities:
        """A dry run guesses, and sends nothing."""
        cache, key = Cache("probes"), digest(self._served_model.key, chat)
        if stored := cache.get([key]):
            return ServerCapabilities(**json.loads(stored[key]))
        if is_dry_run():
            return self._guess(not (self._listing.is_vllm or prefer_plain) if chat is None else chat)
        capabilities = self._find_capabilities(chat, tokenizer, prefer_plain)
        cache.put({key: json.dumps(asdict(capabilities)).encode()})
        return capabilities

    def constraint_form(
        self, capabilities: ServerCapabilities, reasoning_tokens: int
    ) -> ConstraintForm | None:
        """The form of constraint that the server honours, if any."""
        chat, known = capabilities.chat, self._constraint_forms
        with self._probing:
            if chat not in known:
                cache, key = Cache("probes"), digest(self._served_model.key, chat, "constraints")
                if stored := cache.get([key]):
                    known[chat] = json.loads(stored[key])
                # The user's own would replace ours.
                elif "response_format" in self._requests.extra:
                    known[chat] = None
                elif not is_dry_run():
                    known[chat] = self._find_constraint_form(capabilities, reasoning_tokens)
                    cache.put({key: json.dumps(known[chat]).encode()})
            return known.get(chat)

    def _guess(self, chat: bool) -> ServerCapabilities:
        notify(
            f"{self._requests.model} has not been probed, since a dry run sends no completion. The forecast "
            f"assumes {'chat' if chat else 'plain'} prompts, log-probabilities and no reasoning; if the "
            "server scores by echo, it takes one request for each label. "
            "Any real run, however short, probes it."
        )
        return ServerCapabilities(
            chat, echo=False, next_tokens=self._listing.is_vllm, top_logprobs=max(TOP_LOGPROBS_LIMITS)
        )

    def _find_capabilities(
        self, chat: bool | None, tokenizer: BaseTokenizer | None, prefer_plain: bool
    ) -> ServerCapabilities:
        """Return the server's capabilities.

        If `chat` is None, plain text is tried first when it gives prompt log-probabilities or `prefer_plain`
        is set. Otherwise chat is tried first. The Responses API comes last.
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
        forms = [(as_chat, key) for as_chat in chat_modes for key in _LIMIT_KEYS[as_chat]]
        if True in chat_modes:
            forms.append((True, responses_api.LIMIT_KEY))
        for as_chat, limit_key in forms:
            capabilities = self._probe_generation(as_chat, limit_key)
            if capabilities:
                can_score = not capabilities.reasoning and not (as_chat and prefer_plain)
                return replace(capabilities, echo=echo and not as_chat, next_tokens=next_tokens and can_score)
        name = self._requests.model
        unlisted = self._listing.names and name not in self._listing.names
        advice = f" It lists no such model. {suggest(name, self._listing.names)}" if unlisted else ""
        reasons = " Then: ".join(dict.fromkeys(map(str, self._rejections))) or "No reply had a known shape."
        raise IclError(f"The model {name!r} cannot be used. {reasons}{advice}")

    def _find_constraint_form(
        self, capabilities: ServerCapabilities, reasoning_tokens: int
    ) -> ConstraintForm | None:
        """Return the first form of a constraint that the server is seen to honour, if there is one."""

        def read(reply: Json) -> str:
            text = without_reasoning(read_generation(reply, with_logprobs=False).text)
            # A weak model may spend all of its tokens on white space after the first field.
            follows = "".join(text.split()).startswith(json.dumps(_SAMPLE_ANSWER, separators=(",", ":"))[:-1])
            return "honoured" if follows else "ignored"

        forms: list[ConstraintForm] = ["response_format", "all_required"]
        if self._listing.is_vllm:
            forms.insert(0, "structured_outputs")
        if not capabilities.chat:
            forms.append("json_schema")
        verdicts: dict[ConstraintForm, str | None] = {}
        for form in forms:
            # A stricter schema can help only if the first was rejected.
            if form == "all_required" and verdicts["response_format"] == "ignored":
                continue
            fields = constraint_fields(_SAMPLE_CONSTRAINT, form, chat=capabilities.chat)
            plain = replace(capabilities, top_logprobs=0)
            request = self._requests.generation(plain, PROMPT, _SAMPLE_TOKENS + reasoning_tokens, (), fields)
            try:
                verdicts[form] = self._try(request, read, retries=FEW_RETRIES)
            except ExhaustedError:
                # Some servers crash on a field that they do not know. This raises if it fails without it too.
                self._supports(plain)
                verdicts[form] = None
            if verdicts[form] == "honoured":
                return form
        return None

    def _gives_next_tokens(self, tokenizer: BaseTokenizer) -> bool:
        context = tokenizer.encode(PROMPT)[0]
        ids = sorted(set(context))
        return bool(self._try(self._requests.next_tokens(context, ids), partial(read_next_tokens, ids=ids)))

    def _probe_generation(self, chat: bool, limit_key: str) -> ServerCapabilities | None:
        """If the simplest request of this form works, add each option that the server supports."""
        capabilities = ServerCapabilities(chat, limit_key=limit_key, temperature=False)
        reply = self._try(self._requests.generation(capabilities, PROMPT, MAX_TOKENS), _validated_reply)
        if not reply:
            return None
        self._check_model(reply, capabilities)
        self._served_model.check(served_model(reply))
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

    def _check_model(self, reply: Json, capabilities: ServerCapabilities) -> None:
        """Raise if another model answered, as happens on servers that accept any model name."""
        name, names, reply_model = self._requests.model, self._listing.names, served_model(reply)
        is_alias = name in reply_model and reply_model not in ("", name)
        if not names or self._listing.has_model or is_alias or not (len(names) == 1 or reply_model in names):
            return
        # Azure lists no deployments. Unlike those servers, it rejects a name that is made up.
        made_up = replace(self._requests, model=f"{name}-that-does-not-exist")
        if self._try(made_up.generation(capabilities, PROMPT, MAX_TOKENS), _validated_reply):
            raise IclError(f"{self._transport.url} answers, but not with {name!r}. {suggest(name, names)}")

    def _try(self, request: Request, read: Callable[[Json], T], *, retries: int | None = None) -> T | None:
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
                result = self._transport.complete(request, read_or_none, retries=retries)
                if result:
                    return result
            except RejectedError as error:
                self._rejections.append(error)
                break
        return None


def _validated_reply(reply: Json) -> Json:
    read_generation(reply, with_logprobs=False)
    return reply
