"""How to word requests for one server and model."""

from collections.abc import Sequence
from dataclasses import dataclass

from icl.core.records import Message, Prompt
from icl.models.api.responses import Json
from icl.models.api.transport import Request


@dataclass(frozen=True)
class ServerCapabilities:
    """What the probe found."""

    chat: bool
    #: Prompt log-probabilities, by `echo` or by vLLM's `logprob_token_ids`.
    echo: bool = False
    next_tokens: bool = False
    #: How many alternatives to a generated token the server gives.
    top_logprobs: int = 0
    limit_key: str = "max_tokens"
    temperature: bool = True
    reasoning: bool = False


@dataclass(frozen=True)
class Requests:
    model: str
    extra: Json

    def generation(
        self,
        capabilities: ServerCapabilities,
        prompt: Prompt | list[int],
        limit: int,
        stop: Sequence[str] = (),
    ) -> Request:
        body: Json = {capabilities.limit_key: limit} | (
            {"temperature": 0} if capabilities.temperature else {}
        )
        if capabilities.chat:
            # No `stop`: some chat servers refuse it, and the reply is cut here in any case.
            prompt = [Message(role="user", content=prompt)] if isinstance(prompt, str) else prompt
            body |= (
                {"logprobs": True, "top_logprobs": capabilities.top_logprobs}
                if capabilities.top_logprobs
                else {}
            )
            return self._request("/chat/completions", "messages", prompt, body, limit)
        body |= {"logprobs": capabilities.top_logprobs} if capabilities.top_logprobs else {}
        body |= {"stop": list(stop)} if stop else {}
        return self._request("/completions", "prompt", prompt, body, limit)

    def echo(self, text: str) -> Request:
        body = {"max_tokens": 1, "temperature": 0, "logprobs": 1, "echo": True}
        return self._request("/completions", "prompt", text, body, 1)

    def next_tokens(self, context: list[int], ids: Sequence[int]) -> Request:
        body = {"max_tokens": 1, "temperature": 0, "logprobs": 1}
        asked = {"logprob_token_ids": list(ids), "return_tokens_as_token_ids": True}
        return self._request("/completions", "prompt", context, body | asked, 1)

    def _request(self, path: str, field: str, prompt: Prompt | list[int], body: Json, limit: int) -> Request:
        return Request(path, {"model": self.model, field: prompt, **body, **self.extra}, prompt, limit)
