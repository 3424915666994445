"""Parses a server's replies. Even an HTTP 200 can be malformed, so the parsers check its shape."""

import math
from collections.abc import Sequence
from typing import Any

from icl.core.errors import IclError
from icl.core.reasoning import has_reasoning
from icl.core.records import ChoiceScore, Generation
from icl.core.spending import Usage

Json = dict[str, Any]

#: The errors that a parser raises on a malformed reply.
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
# OpenAI's placeholder for a log-probability that it does not give.
UNKNOWN_LOGPROB = -9999
Echo = Sequence[tuple[str, float | None]]


def read_usage(reply: Json) -> Usage | None:
    """Return the token counts of a reply, or None if it has none."""
    try:
        usage = reply["usage"]
        input_tokens = int(usage["prompt_tokens"])
        total = int(usage.get("total_tokens") or 0)
        # Some servers do not count tokens, and report 0.
        if not input_tokens:
            return None
        # Some servers include reasoning tokens only in the total.
        output_tokens = max(int(usage.get("completion_tokens") or 0), total - input_tokens)
        # OpenAI's names, and then DeepSeek's and LiteLLM's. All are part of the prompt's tokens.
        details = usage.get("prompt_tokens_details") or {}
        cached = (
            details.get("cached_tokens")
            or usage.get("prompt_cache_hit_tokens")
            or usage.get("cache_read_input_tokens")
        )
        written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
        cached, written = int(cached or 0), int(written or 0)
        # Anthropic's own count leaves both out.
        if cached + written > input_tokens:
            input_tokens += cached + written
        return Usage(1, input_tokens, output_tokens, cached, written)
    except MALFORMED:
        return None


def read_generation(reply: Json, *, with_logprobs: bool) -> Generation:
    """Parse a chat or completion reply. With `with_logprobs`, text must come with log-probabilities."""
    choice = reply["choices"][0]
    message = choice.get("message")
    finish_reason = choice.get("finish_reason")
    refusal = message and message.get("refusal")
    usage = read_usage(reply)
    tokens = usage.output_tokens if usage else 0
    # Gemini adds its reason, as in "content_filter: RECITATION", and sends no message.
    if refusal or str(finish_reason).lower().startswith(("content_filter", "refusal", "safety")):
        return Generation(
            str(refusal or _content(message or {}) or choice.get("text") or ""), tokens, refused=True
        )
    text = choice["text"] if message is None else _content(message)
    if finish_reason in ("error", "abort", "insufficient_system_resource") or not (text or finish_reason):
        raise ValueError(f"the server broke off its reply ({finish_reason})")
    lacks_content = message is not None and "content" not in message and finish_reason != "length"
    if not isinstance(text, str | None) or lacks_content:
        raise TypeError("the reply is not text")
    # The first tokens of a model that reasons say nothing about its answer.
    if not (text and with_logprobs) or shows_reasoning(reply):
        return Generation(text or "", tokens, cut_off=finish_reason == "length")
    logprobs, alternatives = _read_output_logprobs(choice.get("logprobs") or {})
    first_tokens: dict[str, float] = {}
    for token, logprob in alternatives:
        if logprob is not None and logprob > UNKNOWN_LOGPROB:
            first_tokens[token] = max(_finite(logprob), first_tokens.get(token, -math.inf))
    # DeepSeek may give 0 for what it wrote, and the placeholder for all else, whatever it believes.
    if logprobs and not any([*logprobs, *first_tokens.values()]):
        return Generation(text, len(logprobs), cut_off=finish_reason == "length")
    if not logprobs or not first_tokens:
        raise ValueError("the reply has no log-probabilities")
    all_known = all(_finite(logprob) > UNKNOWN_LOGPROB for logprob in logprobs)
    total = sum(logprobs) if all_known else None
    return Generation(
        text, len(logprobs), total, first_tokens=first_tokens, cut_off=finish_reason == "length"
    )


def _content(message: Json) -> Any:
    """A message's text. Mistral sends a list of parts, with the reasoning in a part of another type."""
    content = message.get("content")
    if isinstance(content, list):
        return "".join(
            part["text"] for part in content if part.get("type", "text") in ("text", "output_text")
        )
    return content


def _read_output_logprobs(block: Json) -> tuple[list[float], list[tuple[str, float | None]]]:
    """Return each generated token's log-probability, and the alternatives to the first token."""
    # llama.cpp uses the chat shape for completions too.
    if steps := block.get("content"):
        alternatives = [(item["token"], item["logprob"]) for item in steps[0].get("top_logprobs") or []]
        return [step["logprob"] for step in steps], alternatives
    return block.get("token_logprobs") or [], list((block.get("top_logprobs") or [{}])[0].items())


def read_echo(reply: Json, text: str) -> list[tuple[str, float | None]]:
    """Return the tokens of the prompt `text` with their log-probabilities. The first may have none."""
    choice = reply["choices"][0]
    block = choice.get("logprobs") or {}
    pairs = list(zip(block.get("tokens") or [], block.get("token_logprobs") or [], strict=True))
    usage = read_usage(reply)
    # The echo ends with one generated token, which has no text if the model stopped at once.
    generated = choice["text"].partition(text)[2]
    has_extra_token = usage is not None and len(pairs) == usage.input_tokens + 1
    if generated or has_extra_token:
        pairs = pairs[:-1]
    if len(pairs) < 2 or text not in choice["text"]:
        raise ValueError("the reply has no log-probabilities for the prompt")
    return [pairs[0], *((token, _finite(logprob)) for token, logprob in pairs[1:])]


def read_next_tokens(reply: Json, ids: Sequence[int]) -> list[float]:
    """Return the log-probability of each of `ids` from vLLM's reply to `logprob_token_ids`."""
    top_logprobs = ((reply["choices"][0].get("logprobs") or {}).get("top_logprobs") or [{}])[0]
    if any(f"token_id:{token}" not in top_logprobs for token in ids):
        raise ValueError("the reply has no log-probabilities for the tokens asked for")
    return [_finite(top_logprobs[f"token_id:{token}"]) for token in ids]


def served_model(reply: Json) -> str:
    """Return what the reply calls the model that wrote it, or "" if it does not say."""
    return str(reply.get("model") or "")


def shows_reasoning(reply: Json) -> bool:
    """Return whether a reply shows that the model reasons before it answers."""
    choice = reply["choices"][0]
    message = choice.get("message") or {}
    details = (reply.get("usage") or {}).get("completion_tokens_details") or {}
    text = _content(message) or ""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    used_hidden_tokens = bool(message) and not text and choice.get("finish_reason") == "length"
    reasoning_fields = (
        details.get("reasoning_tokens"),
        message.get("reasoning_content"),
        message.get("reasoning"),
        *(part.get("type") in ("thinking", "reasoning") for part in parts),
    )
    return any(reasoning_fields) or used_hidden_tokens or has_reasoning(text)


def _finite(logprob: float) -> float:
    if not math.isfinite(logprob):
        raise ValueError("a log-probability is not a number")
    return float(logprob)


def scores_from_echoes(echoes: Sequence[Echo], choices: Sequence[str]) -> list[ChoiceScore]:
    """Score each choice from the echo of the prompt followed by that choice.

    All choices are scored after the same tokens: the prefix that every echo shares.
    """
    shared = min(map(_choice_start, echoes, choices))
    tokens = [[token for token, _ in echo] for echo in echoes]
    while any(row[:shared] != tokens[0][:shared] for row in tokens):
        shared -= 1
    if shared < 1:
        raise IclError("The prompt is too short to continue from.")
    return [
        ChoiceScore(sum(logprob or 0 for _, logprob in echo[shared:]), len(echo) - shared) for echo in echoes
    ]


def _choice_start(echo: Echo, choice: str) -> int:
    """Return the index of the token in which the choice starts.

    It counts back from the end, since servers differ in how they show the start of a prompt.
    """
    start = len(echo)
    covered = 0
    while start > 0 and covered < len(choice):
        start -= 1
        covered += _character_count(echo[start][0])
    return start


def _character_count(token: str) -> int:
    """Count the characters that start in a token. Partial ones are spelt like `bytes:\\xe4\\xbd`."""
    if not token.startswith("bytes:"):
        return len(token)
    raw = token.removeprefix("bytes:").encode().decode("unicode_escape")
    # UTF-8 continuation bytes start no character.
    return sum(not 0x80 <= ord(byte) < 0xC0 for byte in raw)
