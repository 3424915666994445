"""Builds requests in the form that a server supports, with or without a constraint."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from icl.core.reasoning import without_reasoning
from icl.core.records import Constraint, Generation, Message, Prompt
from icl.engines.api import responses_api
from icl.engines.api.responses import Json
from icl.engines.api.transport import Request

#: vLLM's own field; llama.cpp's for plain completions; `response_format`; and that as OpenAI takes it, with
#: every field required.
ConstraintForm = Literal["structured_outputs", "json_schema", "response_format", "all_required"]

#: `response_format` takes only an object, so any other answer goes into this field of one.
ANSWER_FIELD = "answer"
#: The room that a reply needs for that object, or for the white space that a server allows in JSON.
WRAPPER_TOKENS = 16


@dataclass(frozen=True)
class ServerCapabilities:
    """What a server supports for one model, as found by `Probe`."""

    chat: bool
    #: Whether it gives prompt log-probabilities through `echo`, or through vLLM's `logprob_token_ids`.
    echo: bool = False
    next_tokens: bool = False
    #: How many alternatives to a generated token the server gives.
    top_logprobs: int = 0
    #: The request field that limits the length of a reply. It also tells the Responses API from a chat.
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
            if capabilities.limit_key == responses_api.LIMIT_KEY:
                body[capabilities.limit_key] = max_tokens = max(max_tokens, responses_api.MIN_OUTPUT_TOKENS)
                return self._request(
                    "/responses", "input", prompt, responses_api.from_chat_fields(body), max_tokens
                )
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


def constraint_fields(constraint: Constraint, form: ConstraintForm, *, chat: bool) -> Json:
    if form == "structured_outputs":
        return {
            form: {"json": constraint.schema}
            if constraint.schema
            else {"choice": constraint.replies(after_space=not chat)}
        }
    schema = dict(constraint.schema or {"type": "string", "enum": list(constraint.choices)})
    if form == "json_schema":
        return {form: schema}
    if schema.get("type") != "object":
        schema = {
            "type": "object",
            "properties": {ANSWER_FIELD: schema},
            "required": [ANSWER_FIELD],
            "additionalProperties": False,
        }
    if form == "all_required":
        schema = _all_required(schema)
    return {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": ANSWER_FIELD, "strict": True, "schema": schema},
        }
    }


def unwrapped(reply: Generation, constraint: Constraint) -> Generation:
    """The reply with the answer alone as its text, as an unconstrained model would write it."""
    if constraint.schema and constraint.schema.get("type") == "object":
        return reply
    try:
        answer = json.loads(without_reasoning(reply.text))
    except (ValueError, RecursionError):
        return reply
    if isinstance(answer, dict) and answer.keys() == {ANSWER_FIELD}:
        answer = answer[ANSWER_FIELD]
    elif not isinstance(answer, str):
        return reply
    return replace(
        reply,
        text=answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False),
        cut_off=False,
    )


def _all_required(schema: Any) -> Any:
    """An optional field becomes a required one that may be null, which reading the reply undoes."""
    if isinstance(schema, list):
        return list(map(_all_required, schema))
    if not isinstance(schema, dict):
        return schema
    changed = schema | {key: _all_required(schema[key]) for key in ("items", "anyOf") if key in schema}
    if "properties" in schema:
        changed["required"] = list(schema["properties"])
        changed["properties"] = {
            name: _all_required(field)
            if name in schema.get("required", ())
            else {"anyOf": [_all_required(field), {"type": "null"}]}
            for name, field in schema["properties"].items()
        }
    return changed
