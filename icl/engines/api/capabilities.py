"""Describes what a server supports, and builds requests to match."""

from collections.abc import Sequence
from dataclasses import dataclass

from icl.core.records import Message, Prompt
from icl.engines.api.responses import Json
from icl.engines.api.transport import Request


@dataclass(frozen=True)
class ServerCapabilities:
    """What a server supports for one model, as found by `Probe`."""

    chat: bool
    #: Whether it gives prompt log-probabilities through `echo`, or through vLLM's `logprob_token_ids`.
    echo: bool = False
    next_tokens: bool = False
    #: How many alternatives to a generated token the server gives.
    top_logprobs: int = 0
    #: The request field that limits the length of a reply.
    limit_key: str = "max_tokens"
    #: Whether it accepts a temperature of 0.
    temperature: bool = True
    #: Whether the model spends output tokens on reasoning before it answers.
    reasoning: bool = False


@dataclass(frozen=True)
class RequestBuilder:
    """Builds the requests for one model. The `extra` fields are added to every body."""

    model: str
    extra: Json

    def generation(
        self,
        capabilities: ServerCapabilities,
        prompt: Prompt | list[int],
        max_tokens: int,
        stop: Sequence[str] = (),
        more_fields: Json | None = None,
    ) -> Request:
        """Build a request to continue `prompt`."""
        body: Json = {capabilities.limit_key: max_tokens, **(more_fields or {})}
        if capabilities.temperature:
            body["temperature"] = 0
        if capabilities.chat:
            if isinstance(prompt, str):
                prompt = [Message(role="user", content=prompt)]
            if capabilities.top_logprobs:
                body |= {"logprobs": True, "top_logprobs": capabilities.top_logprobs}
            # No `stop`: some chat servers reject it, and the engine cuts the reply itself anyway.
            return self._request("/chat/completions", "messages", prompt, body, max_tokens)
        if capabilities.top_logprobs:
            body["logprobs"] = capabilities.top_logprobs
        if stop:
            body["stop"] = list(stop)
        return self._request("/completions", "prompt", prompt, body, max_tokens)

    def echo(self, text: str) -> Request:
        """Build a request for the log-probability of each token of `text`."""
        body = {"max_tokens": 1, "temperature": 0, "logprobs": 1, "echo": True}
        return self._request("/completions", "prompt", text, body, max_tokens=1)

    def next_tokens(self, context: list[int], ids: Sequence[int]) -> Request:
        """Build a vLLM request for the log-probability of each of `ids` as the token after `context`."""
        body = {"max_tokens": 1, "temperature": 0, "logprobs": 1}
        options = {"logprob_token_ids": list(ids), "return_tokens_as_token_ids": True}
        return self._request("/completions", "prompt", context, body | options, max_tokens=1)

    def _request(
        self, path: str, field: str, prompt: Prompt | list[int], body: Json, max_tokens: int
    ) -> Request:
        return Request(path, {"model": self.model, field: prompt, **body, **self.extra}, prompt, max_tokens)
