"""Estimates token counts when no tokenizer is available."""

import math
import re
from collections.abc import Callable, Sequence

from icl.core.records import Prompt

# The tokens that a chat template may add: role markers per message, and a default system prompt.
PER_MESSAGE = 6
PER_CHAT = 40

#: Three groups: an ordinary word (short, and in lower case after its first letter), any other run of letters,
#: or one other character. A space before letters joins their token.
_PIECES = re.compile(r" ?([A-Z]?[a-z]{1,12}(?![A-Za-z]))| ?([A-Za-z]+)|(.)", re.DOTALL)
#: Thai, Japanese and Chinese.
_WITHOUT_SPACES = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")


def estimate_tokens(prompt: Prompt | Sequence[int]) -> int:
    """Estimate the tokens of a prompt, erring on the high side.

    It counts one token per 4 letters of an ordinary word, per 1.5 letters of any other run of letters, and
    per byte of everything else.
    """

    def count_text(text: str) -> int:
        return sum(
            math.ceil(len(word) / 4 + len(letters) / 1.5) + len(other.encode())
            for word, letters, other in _PIECES.findall(text)
        )

    return with_chat_overhead(prompt, count_text)


def most_tokens(prompt: Prompt | Sequence[int]) -> int:
    """Return an upper bound on the tokens of a prompt: no tokenizer makes more tokens than bytes."""
    return with_chat_overhead(prompt, lambda text: len(text.encode()))


def fewest_tokens(prompt: Prompt) -> int:
    """Return a lower bound on the tokens of a prompt: one for each word, or for three Chinese characters."""
    texts = [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]
    return sum(len(text.split()) + len(_WITHOUT_SPACES.findall(text)) // 3 for text in texts)


def with_chat_overhead(prompt: Prompt | Sequence[int], count_text: Callable[[str], int]) -> int:
    """Count a prompt with `count_text`, adding an allowance for a start token or a chat template."""
    if isinstance(prompt, str):
        return 1 + count_text(prompt)
    messages = [item for item in prompt if isinstance(item, dict)]
    if not messages:  # The prompt is token ids.
        return len(prompt)
    return PER_CHAT + sum(PER_MESSAGE + count_text(message["content"]) for message in messages)
