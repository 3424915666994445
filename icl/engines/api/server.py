"""What a server says about its model, at no cost: its name, its limits and its tokenization."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter

from icl.core.cache import Cache
from icl.core.errors import IclError, TransportError, notify
from icl.core.hashing import digest
from icl.core.reasoning import closing_for
from icl.core.records import Message, Prompt
from icl.engines.api.errors import MalformedError, RejectedError, WrongKeyError
from icl.engines.api.responses import Json
from icl.engines.api.transport import Transport
from icl.engines.tokenizer import SAMPLE_CHAT, BaseTokenizer

#: Enough to outlast a transient fault, yet few enough to report quickly that a server is down.
FEW_RETRIES = 3
#: These are not part of OpenAI's protocol, so servers put them beside /v1 and not under it.
TOKENIZE_PATH = "../tokenize"
DETOKENIZE_PATH = "../detokenize"
APPLY_TEMPLATE_PATH = "../apply-template"
DEFAULT_CONTEXT = 2048
#: Ollama's context on a small GPU. It cuts a longer prompt without an error.
OLLAMA_CONTEXT = 4096


@dataclass(frozen=True)
class Listing:
    """What the server's /models endpoint says."""

    #: The names of all its models.
    names: tuple[str, ...] = ()
    #: The id, path, parameter count and file size of the model behind our name, as far as they are stated.
    #: They are part of the cache keys, so swapping the model invalidates them.
    fingerprint: list[object] | None = None
    #: The most tokens that this model takes, for a prompt and its reply together.
    context_window: int | None = None
    is_vllm: bool = False
    is_ollama: bool = False
    #: Whether our name is among them. Ollama adds `:latest` to a name without a tag.
    has_model: bool = False

    def max_context(self, name: str, requested: int | None, reasoning_tokens: int) -> int:
        """The length to pack prompts to, checked against the model's window if the server states one."""
        window = self.context_window
        available = None if window is None else window - reasoning_tokens
        context = requested or min(DEFAULT_CONTEXT, available or DEFAULT_CONTEXT)
        if available is not None and not 0 < context <= available:
            note = f", of which reasoning_tokens takes {reasoning_tokens}" if reasoning_tokens else ""
            raise IclError(f"max_context is {context}, but {name} has a window of {window}{note}.")
        if self.is_ollama and context + reasoning_tokens > OLLAMA_CONTEXT:
            notify(
                f"{name}: Ollama cuts a prompt at its own context, which may be {OLLAMA_CONTEXT} tokens. "
                f"Start it with OLLAMA_CONTEXT_LENGTH={context + reasoning_tokens} or more."
            )
        if requested is None and context != available:
            notify(f"{name}: prompts are packed to {context} tokens. Set max_context to choose.")
        return context


def read_listing(transport: Transport, name: str) -> Listing:
    """Fetch what the server says about the model `name`. The listing is empty if it will not say."""

    def read(reply: Json) -> Listing:
        models = {entry["id"]: entry for entry in reply["data"]}
        # A server with one model may answer to any name.
        entry = models.get(name) or (next(iter(models.values())) if len(models) == 1 else {})
        # vLLM sends `root` and `max_model_len`. llama.cpp sends `meta`. OpenAI sends none of them.
        meta = entry.get("meta") or {}
        return Listing(
            names=tuple(models),
            fingerprint=[entry.get("id", name), entry.get("root"), meta.get("n_params"), meta.get("size")],
            context_window=entry.get("max_model_len") or meta.get("n_ctx"),
            is_vllm=entry.get("owned_by") == "vllm",
            is_ollama=any(one.get("owned_by") == "library" for one in models.values()),
            has_model=name in models or f"{name}:latest" in models,
        )

    # A server may lack the endpoint, and an API key may be valid for completions only. Any other
    # TransportError means that the server is down, which this first request should report.
    with suppress(RejectedError, MalformedError, WrongKeyError):
        return transport.fetch("/models", read, retries=FEW_RETRIES)
    return Listing()


class ServerTokenizer(BaseTokenizer):
    """Tokenizes through a server's /tokenize endpoint, in vLLM's request format or else in llama.cpp's."""

    def __init__(
        self, transport: Transport, name: str, template_kwargs: Json | None, *, is_vllm: bool
    ) -> None:
        self._template_fields = {"chat_template_kwargs": template_kwargs} if template_kwargs else {}
        self.name = name
        self._transport = transport
        self._is_vllm = is_vllm
        self._tokenize_cached = lru_cache(maxsize=1024)(self._tokenize)

    def encode(self, prompt: Prompt, endings: Sequence[str] = ("",)) -> list[list[int]]:
        """Return the token ids of the prompt followed by each ending, such as each label to be scored."""
        if isinstance(prompt, str):
            return [self._tokenize_cached(prompt + ending, add_special_tokens=True) for ending in endings]
        prompt_ids = self._tokenize_chat(prompt)
        return [
            prompt_ids + (self._tokenize_cached(ending, add_special_tokens=False) if ending else [])
            for ending in endings
        ]

    def opens_reasoning(self) -> bool:
        # A server may lack a chat template, or these endpoints.
        with suppress(MalformedError, RejectedError):
            if not self._is_vllm:
                return bool(closing_for(self._apply_template(SAMPLE_CHAT)))
            body = {"model": self.name, "tokens": self._tokenize_chat(SAMPLE_CHAT)}
            rendered = self._transport.fetch(
                DETOKENIZE_PATH, itemgetter("prompt"), body=body, retries=FEW_RETRIES
            )
            return bool(closing_for(rendered))
        return False

    def _tokenize(self, text: str, *, add_special_tokens: bool, retries: int | None = None) -> list[int]:
        if self._is_vllm:
            body = {"model": self.name, "prompt": text, "add_special_tokens": add_special_tokens}
        else:
            body = {"model": self.name, "content": text, "add_special": add_special_tokens}
        return self._transport.fetch(TOKENIZE_PATH, _read_tokens, body=body, retries=retries)

    def _tokenize_chat(self, messages: list[Message]) -> list[int]:
        if self._is_vllm:
            body = {"model": self.name, "messages": messages, **self._template_fields}
            return self._transport.fetch(TOKENIZE_PATH, _read_tokens, body=body)
        # llama.cpp tokenizes only text, so it must first apply its chat template.
        return self._tokenize_cached(self._apply_template(messages), add_special_tokens=True)

    def _apply_template(self, messages: list[Message]) -> str:
        body = {"messages": messages, **self._template_fields}
        return str(self._transport.fetch(APPLY_TEMPLATE_PATH, itemgetter("prompt"), body=body))

    @classmethod
    def find(cls, transport: Transport, name: str, template_kwargs: Json | None) -> "ServerTokenizer | None":
        """Return a tokenizer for the server, or None if it has no /tokenize endpoint that works."""
        for is_vllm in True, False:
            tokenizer = cls(transport, name, template_kwargs, is_vllm=is_vllm)
            # `read_listing` has shown that the server is up, so any failure only means no such endpoint.
            with suppress(TransportError, WrongKeyError):
                tokens = tokenizer._tokenize("One two three", add_special_tokens=False, retries=FEW_RETRIES)
                # llama.cpp answers a request in vLLM's format with HTTP 200 and no tokens.
                if tokens:
                    return tokenizer
        return None


def _read_tokens(reply: Json) -> list[int]:
    return [int(token) for token in reply["tokens"]]


class ServedModel:
    """Remembers, beside the probes, what the replies to one name call their model, so that two never mix."""

    def __init__(self, url: str, server_key: str, *, is_checked: bool) -> None:
        self._url, self._is_checked = url, is_checked
        self._key = digest(server_key, "served model")
        self._cache = Cache("probes")
        stored = self._cache.get([self._key])
        #: The model that first answered to the name, and the one that this engine expects.
        self._first, self._expected = map(str, json.loads(stored[self._key]) if stored else ["", ""])
        self._lock = threading.Lock()
        #: The key of this model's probes and replies. The first model keeps the server's own.
        self.key = server_key if self._first == self._expected else digest(server_key, self._expected)
        if not is_checked:
            self.key = digest(server_key, "any model")

    def check(self, name: str) -> None:
        """Raises if a reply names another model. The next engine to connect then expects that one."""
        with self._lock:
            if not (self._is_checked and name) or name == self._expected:
                return
            self._first = self._first or name
            self._cache.put({self._key: json.dumps([self._first, name]).encode()}, overwrite=True)
            if not self._expected:
                self._expected = name
                return
        raise TransportError(
            f"The model at {self._url} has changed from {self._expected!r:.80} to {name!r:.80}. "
            "Run again to ask the new one about every row. If the server routes between models on purpose, "
            "set check_model to false."
        )
