"""Puts a constraint into a request in the form that a server honours, and reads the reply that it gives."""

import json
from dataclasses import replace
from typing import Any, Literal

from icl.core.reasoning import without_reasoning
from icl.core.records import Constraint, Generation
from icl.engines.api.responses import Json

#: vLLM's own field; llama.cpp's for plain completions; `response_format`; and that as OpenAI takes it, with
#: every field required.
ConstraintForm = Literal["structured_outputs", "json_schema", "response_format", "all_required"]

#: `response_format` takes only an object, so any other answer goes into this field of one.
ANSWER_FIELD = "answer"
#: The room that a reply needs for that object, or for the white space that a server allows in JSON.
WRAPPER_TOKENS = 16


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
