"""Token counts without a tokenizer."""

import math
import re
from collections.abc import Callable, Sequence

from icl.core.records import Prompt

# What a chat template may add: role markers, and a default system prompt.
PER_MESSAGE, PER_CHAT = 6, 40

_PIECES = re.compile(r" ?([A-Z]?[a-z]{1,12}(?![A-Za-z]))| ?([A-Za-z]+)|(.)", re.DOTALL)


def estimate_tokens(prompt: Prompt | Sequence[int]) -> int:
    """Cautious: a token for 4 letters of a word, 1.5 of an odd run of letters, or one other byte."""

    def in_text(text: str) -> int:
        return sum(
            math.ceil(len(word) / 4 + len(letters) / 1.5) + len(other.encode())
            for word, letters, other in _PIECES.findall(text)
        )

    return with_chat_overhead(prompt, in_text)


def most_tokens(prompt: Prompt | Sequence[int]) -> int:
    """A bound: no tokenizer makes more tokens than there are bytes."""
    return with_chat_overhead(prompt, lambda text: len(text.encode()))


def with_chat_overhead(prompt: Prompt | Sequence[int], in_text: Callable[[str], int]) -> int:
    if isinstance(prompt, str):
        return 1 + in_text(prompt)
    messages = [item for item in prompt if isinstance(item, dict)]
    return PER_CHAT + sum(PER_MESSAGE + in_text(m["content"]) for m in messages) if messages else len(prompt)
