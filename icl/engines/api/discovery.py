"""Finds what a server can do and how long a prompt it takes: from the cache, or else by probing it."""

import json
import threading
from collections.abc import Callable
from dataclasses import asdict

from icl.core.cache import Cache
from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.spending import is_dry_run
from icl.engines.api.capabilities import RequestBuilder, ServerCapabilities
from icl.engines.api.constraints import ConstraintForm
from icl.engines.api.probe import TOP_LOGPROBS_LIMITS, Probe
from icl.engines.api.server import Listing
from icl.engines.api.transport import Transport
from icl.engines.tokenizer import BaseTokenizer

DEFAULT_CONTEXT = 2048
#: Ollama's context on a small GPU. It cuts a longer prompt without an error.
OLLAMA_CONTEXT = 4096


class Discovery:
    """What is found is cached under `server_key`."""

    def __init__(
        self, name: str, transport: Transport, requests: RequestBuilder, listing: Listing, server_key: str
    ) -> None:
        self._name, self._listing, self._server_key = name, listing, server_key
        self._transport, self._requests = transport, requests
        self._probing = threading.Lock()
        self._knows_constraint_form = False
        self._constraint_form: ConstraintForm | None = None

    def capabilities(
        self,
        chat: bool | None,
        tokenizer: BaseTokenizer | None,
        check_model: Callable[[str], None],
        *,
        lacks_template: bool,
    ) -> ServerCapabilities:
        """`check_model` gets the model's name from the replies. A dry run guesses, and sends nothing."""
        cache, key = Cache("probes"), digest(self._server_key, chat)
        if stored := cache.get([key]):
            return ServerCapabilities(**json.loads(stored[key]))
        if is_dry_run():
            return self._guess(not (self._listing.is_vllm or lacks_template) if chat is None else chat)
        probe = Probe(self._transport, self._requests, self._listing)
        capabilities = probe.run(chat, tokenizer, lacks_template)
        check_model(probe.served_model)
        cache.put({key: json.dumps(asdict(capabilities)).encode()})
        return capabilities

    def _guess(self, chat: bool) -> ServerCapabilities:
        notify(
            f"{self._name} has not been probed, since a dry run sends no completion. The forecast "
            f"assumes {'chat' if chat else 'plain'} prompts and no reasoning; if the server scores "
            "by echo, it takes one request for each label. Any real run, however short, probes it."
        )
        return ServerCapabilities(
            chat, echo=False, next_tokens=self._listing.is_vllm, top_logprobs=max(TOP_LOGPROBS_LIMITS)
        )

    def constraint_form(
        self, capabilities: ServerCapabilities, reasoning_tokens: int
    ) -> ConstraintForm | None:
        """The form of constraint that the server honours, if any."""
        with self._probing:
            if not self._knows_constraint_form:
                cache, key = Cache("probes"), digest(self._server_key, capabilities.chat, "constraints")
                if stored := cache.get([key]):
                    self._constraint_form = json.loads(stored[key])
                elif is_dry_run():
                    return None
                # The user's own would replace ours.
                elif "response_format" not in self._requests.extra:
                    probe = Probe(self._transport, self._requests, self._listing)
                    self._constraint_form = probe.constraint_form(capabilities, reasoning_tokens)
                    cache.put({key: json.dumps(self._constraint_form).encode()})
                self._knows_constraint_form = True
            return self._constraint_form

    def max_context(self, requested: int | None, reasoning_tokens: int) -> int:
        """The length to pack prompts to, checked against the model's window if the server states one."""
        name, window = self._name, self._listing.context_window
        available = None if window is None else window - reasoning_tokens
        context = requested or min(DEFAULT_CONTEXT, available or DEFAULT_CONTEXT)
        if available is not None and not 0 < context <= available:
            note = f", of which reasoning_tokens takes {reasoning_tokens}" if reasoning_tokens else ""
            raise IclError(f"max_context is {context}, but {name} has a window of {window}{note}.")
        if self._listing.is_ollama and context + reasoning_tokens > OLLAMA_CONTEXT:
            notify(
                f"{name}: Ollama cuts a prompt at its own context, which may be {OLLAMA_CONTEXT} tokens. "
                f"Start it with OLLAMA_CONTEXT_LENGTH={context + reasoning_tokens} or more."
            )
        if requested is None and context != available:
            notify(f"{name}: prompts are packed to {context} tokens. Set max_context to choose.")
        return context
