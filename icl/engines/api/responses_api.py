"""Translates to and from OpenAI's Responses API, which is all that some models have."""

from icl.engines.api.responses import Json

#: Its field for the length of a reply, and the least that OpenAI takes there.
LIMIT_KEY = "max_output_tokens"
MIN_OUTPUT_TOKENS = 16
#: A chat's `finish_reason`, by a reply's status, the reason why it is incomplete, or its error's code.
_FINISH_REASONS = {
    "completed": "stop",
    "max_output_tokens": "length",
    "content_filter": "content_filter",
    "invalid_prompt": "content_filter",
    "bio_policy": "content_filter",
}


def from_chat_fields(chat: Json) -> Json:
    """The fields of a chat request, as this API names them."""
    # Unlike a chat, it would be stored on the server.
    fields: Json = chat | {"store": False}
    if fields.pop("logprobs", False):
        fields["include"] = ["message.output_text.logprobs"]
    if form := fields.pop("response_format", None):
        fields["text"] = {"format": {"type": form["type"], **form["json_schema"]}}
    return fields


def as_chat_reply(reply: Json) -> Json:
    """The reply in the shape of a chat's, which the parsers read."""
    items = reply["output"]
    # Commentary is what a model says before its answer.
    messages = [item for item in items if item["type"] == "message" and item.get("phase") != "commentary"]
    parts = [part for message in messages for part in message["content"]]
    ending = (
        (reply.get("error") or {}).get("code")
        or (reply.get("incomplete_details") or {}).get("reason")
        or reply["status"]
    )
    choice = {
        "finish_reason": _FINISH_REASONS.get(ending, "error"),
        "message": {
            "content": "".join(part["text"] for part in parts if part["type"] == "output_text"),
            "refusal": "".join(part["refusal"] for part in parts if part["type"] == "refusal"),
            "reasoning": any(item["type"] == "reasoning" for item in items),
        },
        "logprobs": {"content": [step for part in parts for step in part.get("logprobs") or []]},
    }
    counts = reply.get("usage") or {}
    usage = {
        "prompt_tokens": counts.get("input_tokens"),
        "prompt_tokens_details": counts.get("input_tokens_details"),
        "completion_tokens": counts.get("output_tokens"),
        "completion_tokens_details": counts.get("output_tokens_details"),
        "total_tokens": counts.get("total_tokens"),
    }
    return {"model": reply.get("model"), "choices": [choice], "usage": usage}
