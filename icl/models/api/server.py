"""Uses a server's free endpoints: its list of models, their context windows, and its tokenizer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from icl.core.errors import TransportError
from icl.core.records import Prompt
from icl.models.api.responses import Json
from icl.models.api.transport import MalformedError, RejectedError, Transport, WrongKeyError
from icl.models.tokenizer import BaseTokenizer

#: Enough to outlast a transient fault, yet few enough to report quickly that a server is down.
FEW_RETRIES = 4


@dataclass(frozen=True)
class Listing:
    """What the server's /models endpoint says.

    `served` describes the model behind the name. It is part of the cache keys, so swapping the model
    invalidates them.
    """

    names: tuple[str, ...] = ()
    served: object = None
    window: int | None = None
    is_vllm: bool = False


def read_listing(transport: Transport, name: str) -> Listing:
    """Fetch what the server says about the model `name`. The listing is empty if it will not say."""

    def read(reply: Json) -> Listing:
        models = {entry["id"]: entry for entry in reply["data"]}
        # A server with one model may answer to any name.
        entry = models.get(name) or (next(iter(models.values())) if len(models) == 1 else {})
        meta = entry.get("meta") or {}
        served = [entry.get("id", name), entry.get("root"), meta.get("n_params"), meta.get("size")]
        window = entry.get("max_model_len") or meta.get("n_ctx")
        return Listing(tuple(models), served, window, entry.get("owned_by") == "vllm")

    # An API key may be valid for completions only.
    with suppress(RejectedError, MalformedError, WrongKeyError):
        return transport.fetch("/models", None, read, FEW_RETRIES)
    return Listing()


class ServerTokenizer(BaseTokenizer):
    """Tokenizes through a server's /tokenize endpoint.

    `field` is the request field for the text: `prompt` for vLLM, or `content` for llama.cpp.
    """

    def __init__(self, transport: Transport, name: str, field: str) -> None:
        self.name = name
        self._transport = transport
        self._field = field
        self._tokens = lru_cache(maxsize=1024)(self._fetch)

    def encode(self, prompt: Prompt, endings: Sequence[str] = ("",)) -> list[list[int]]:
        if isinstance(prompt, str):
            return [self._tokens(prompt + ending, True) for ending in endings]
        if self._field == "prompt":
            prompt_ids = self._transport.fetch(
                "../tokenize", {"model": self.name, "messages": prompt}, _read_tokens
            )
        else:
            text = self._transport.fetch(
                "../apply-template", {"messages": prompt}, lambda reply: reply["prompt"]
            )
            prompt_ids = self._tokens(text, True)
        return [prompt_ids + (self._tokens(ending, False) if ending else []) for ending in endings]

    def _fetch(self, text: str, add_special_tokens: bool, retries: int | None = None) -> list[int]:
        flag = "add_special_tokens" if self._field == "prompt" else "add_special"
        body = {"model": self.name, self._field: text, flag: add_special_tokens}
        return self._transport.fetch("../tokenize", body, _read_tokens, retries)

    @classmethod
    def find(cls, transport: Transport, name: str) -> "ServerTokenizer | None":
        """Return a tokenizer for the server, or None if it has no /tokenize endpoint that works."""
        for field in "prompt", "content":
            tokenizer = cls(transport, name, field)
            # llama.cpp answers vLLM's field with HTTP 200 and no tokens.
            with suppress(TransportError, WrongKeyError):
                if tokenizer._fetch("One two three", False, FEW_RETRIES):
                    return tokenizer
        return None


def _read_tokens(reply: Json) -> list[int]:
    return [int(token) for token in reply["tokens"]]
