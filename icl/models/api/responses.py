"""Reading a server's replies. A 200 proves nothing, so each reader raises unless the shape is right."""

import math
from collections.abc import Sequence
from typing import Any

from icl.core.records import Generation
from icl.core.spending import Usage

Json = dict[str, Any]

#: What a reader raises on a reply of the wrong shape.
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)
# OpenAI's mark for a token whose probability it does not give.
UNKNOWN_LOGPROB = -9999


def read_usage(reply: Json) -> Usage | None:
    try:
        usage = reply["usage"]
        sent, total = int(usage["prompt_tokens"]), int(usage.get("total_tokens") or 0)
        # Some servers count reasoning in the total alone, and some count nothing and say 0.
        return Usage(1, sent, max(int(usage.get("completion_tokens") or 0), total - sent)) if sent else None
    except MALFORMED:
        return None


def read_generation(reply: Json, *, with_logprobs: bool) -> Generation:
    choice = reply["choices"][0]
    message = choice.get("message")
    text = choice["text"] if message is None else message.get("content")
    ending = choice.get("finish_reason")
    refusal = message and message.get("refusal")
    usage = read_usage(reply)
    tokens = usage.output_tokens if usage else 0
    if refusal or ending in ("content_filter", "refusal"):
        return Generation(str(refusal or text or ""), tokens, refused=True)
    if ending in ("error", "abort", "insufficient_system_resource") or not (text or ending):
        raise ValueError(f"the server broke off its reply ({ending})")
    if not isinstance(text, str | None) or (
        message is not None and "content" not in message and ending != "length"
    ):
        raise TypeError("the reply is not text")
    if not (text and with_logprobs):
        return Generation(text or "", tokens, cut_off=ending == "length")
    logprobs, alternatives = _read_output_logprobs(choice.get("logprobs") or {})
    first: dict[str, float] = {}
    for token, logprob in alternatives:
        if logprob is not None and logprob > UNKNOWN_LOGPROB:
            first[token] = max(_number(logprob), first.get(token, -math.inf))
    if not logprobs or not first:
        raise ValueError("the reply has no log-probabilities")
    known = all(_number(logprob) > UNKNOWN_LOGPROB for logprob in logprobs)
    total = sum(logprobs) if known else None
    return Generation(text, len(logprobs), total, first_tokens=first, cut_off=ending == "length")


def _read_output_logprobs(block: Json) -> tuple[list[float], list[tuple[str, float | None]]]:
    # llama.cpp uses the chat shape for completions too.
    if steps := block.get("content"):
        alternatives = [(item["token"], item["logprob"]) for item in steps[0].get("top_logprobs") or []]
        return [step["logprob"] for step in steps], alternatives
    return block.get("token_logprobs") or [], list((block.get("top_logprobs") or [{}])[0].items())


def read_echo(reply: Json, text: str) -> list[tuple[str, float | None]]:
    """The tokens of the prompt `text`, each with its log-probability. The first may have none."""
    choice = reply["choices"][0]
    block = choice.get("logprobs") or {}
    pairs = list(zip(block.get("tokens") or [], block.get("token_logprobs") or [], strict=True))
    usage = read_usage(reply)
    # What follows the prompt is the one token that was generated, or nothing if the model ended at once.
    generated = choice["text"].partition(text)[2]
    has_all = usage is not None and len(pairs) == usage.input_tokens + 1
    pairs = pairs[:-1] if generated or has_all else pairs
    if len(pairs) < 2 or text not in choice["text"]:
        raise ValueError("the reply has no log-probabilities for the prompt")
    return [pairs[0], *((token, _number(logprob)) for token, logprob in pairs[1:])]


def read_next_tokens(reply: Json, ids: Sequence[int]) -> list[float]:
    """The log-probabilities that vLLM gives for `logprob_token_ids`."""
    found = ((reply["choices"][0].get("logprobs") or {}).get("top_logprobs") or [{}])[0]
    if any(f"token_id:{token}" not in found for token in ids):
        raise ValueError("the reply has no log-probabilities for the tokens asked for")
    return [_number(found[f"token_id:{token}"]) for token in ids]


def shows_reasoning(reply: Json) -> bool:
    choice = reply["choices"][0]
    message = choice.get("message") or {}
    details = (reply.get("usage") or {}).get("completion_tokens_details") or {}
    text = message.get("content") or ""
    spent_unseen = bool(message) and not text and choice.get("finish_reason") == "length"
    marks = details.get("reasoning_tokens"), message.get("reasoning_content"), message.get("reasoning")
    return any(marks) or spent_unseen or text.lstrip().startswith("<think>")


def _number(logprob: float) -> float:
    if not math.isfinite(logprob):
        raise ValueError("a log-probability is not a number")
    return float(logprob)
