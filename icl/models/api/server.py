"""What a server tells for free: its models, their window, and its tokenizer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from icl.core.errors import TransportError
from icl.core.records import Prompt
from icl.models.api.responses import Json
from icl.models.api.transport import MalformedError, RejectedError, Transport, WrongKeyError
from icl.models.tokenizer import BaseTokenizer

#: Enough to outlast a passing fault, and few enough for a server that is down to be reported at once.
FEW_RETRIES = 4


@dataclass(frozen=True)
class Listing:
    """`served` describes the model behind the name, so that swapping it changes every cache key."""

    names: tuple[str, ...] = ()
    served: object = None
    window: int | None = None
    is_vllm: bool = False


def read_listing(transport: Transport, name: str) -> Listing:
    def read(reply: Json) -> Listing:
        models = {entry["id"]: entry for entry in reply["data"]}
        # A server with one model may answer to any name.
        entry = models.get(name) or (next(iter(models.values())) if len(models) == 1 else {})
        meta = entry.get("meta") or {}
        served = [entry.get("id", name), entry.get("root"), meta.get("n_params"), meta.get("size")]
        window = entry.get("max_model_len") or meta.get("n_ctx")
        return Listing(tuple(models), served, window, entry.get("owned_by") == "vllm")

    # A key may be good for completions alone.
    with suppress(RejectedError, MalformedError, WrongKeyError):
        return transport.ask("/models", None, read, FEW_RETRIES)
    return Listing()


class ServerTokenizer(BaseTokenizer):
    """`/tokenize`, as vLLM (`prompt` or `messages`) or llama.cpp (`content`) offers it."""

    def __init__(self, transport: Transport, name: str, field: str) -> None:
        self.name = name
        self._transport = transport
        self._field = field
        self._tokens = lru_cache(maxsize=1024)(self._fetch)

    def encode(self, prompt: Prompt, endings: Sequence[str] = ("",)) -> list[list[int]]:
        if isinstance(prompt, str):
            return [self._tokens(prompt + ending, True) for ending in endings]
        if self._field == "prompt":
            head = self._transport.ask("../tokenize", {"model": self.name, "messages": prompt}, _read_tokens)
        else:
            text = self._transport.ask(
                "../apply-template", {"messages": prompt}, lambda reply: reply["prompt"]
            )
            head = self._tokens(text, True)
        return [head + (self._tokens(ending, False) if ending else []) for ending in endings]

    def _fetch(self, text: str, with_start: bool, retries: int | None = None) -> list[int]:
        flag = "add_special_tokens" if self._field == "prompt" else "add_special"
        body = {"model": self.name, self._field: text, flag: with_start}
        return self._transport.ask("../tokenize", body, _read_tokens, retries)

    @classmethod
    def find(cls, transport: Transport, name: str) -> "ServerTokenizer | None":
        for field in "prompt", "content":
            tokenizer = cls(transport, name, field)
            # llama.cpp answers the other field with a 200 and no tokens.
            with suppress(TransportError, WrongKeyError):
                if tokenizer._fetch("One two three", False, FEW_RETRIES):
                    return tokenizer
        return None


def _read_tokens(reply: Json) -> list[int]:
    return [int(token) for token in reply["tokens"]]
