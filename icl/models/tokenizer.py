"""Prompts to token ids, in one way for counting, scoring and generating."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from icl.core.errors import IclError, first_line
from icl.core.records import Prompt

# Unicode reserves this code point for a program's internal use, so no real text holds it.
_BREAK = "\ufdd0"


class Continuations(NamedTuple):
    """The tokens that all choices share, and each choice's own, of which there is at least one."""

    context: list[int]
    choices: list[list[int]]

    @property
    def longest(self) -> int:
        return len(self.context) + max(map(len, self.choices))


class BaseTokenizer(ABC):
    name: str

    @abstractmethod
    def encode(self, prompt: Prompt, endings: Sequence[str] = ("",)) -> list[list[int]]:
        """The prompt followed by each ending, tokenised together."""

    def count(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        return self.split(prompt, choices).longest if choices else len(self.encode(prompt)[0])

    def split(self, prompt: Prompt, choices: Sequence[str]) -> Continuations:
        """Tokens at the prompt's end that merge with any choice move from the context into every choice."""
        alone, *joint = self.encode(prompt, ["", *choices])
        shared = min(len(alone), *(len(ids) - 1 for ids in joint))
        while shared > 0 and any(ids[:shared] != alone[:shared] for ids in joint):
            shared -= 1
        if shared < 0:
            raise IclError(f"{self.name} makes no tokens of one of the choices {list(choices)}.")
        return Continuations(self.non_empty(alone[:shared]), [ids[shared:] for ids in joint])

    def non_empty(self, context: list[int]) -> list[int]:
        """A model needs one token to continue from."""
        if not context:
            raise IclError("The prompt is too short to continue from. Name a tokenizer, or lengthen it.")
        return context


class Tokenizer(BaseTokenizer):
    """Users' text stays text: `<|endoftext|>` in a prompt is never the control token."""

    def __init__(self, name: str, *, revision: str | None = None, trust_remote_code: bool = False) -> None:
        from transformers import AutoTokenizer

        try:
            self.inner = AutoTokenizer.from_pretrained(
                name, revision=revision, trust_remote_code=trust_remote_code
            )
        except (OSError, ValueError) as error:
            raise IclError(f"The tokenizer of {name} cannot be loaded: {first_line(error)}") from None
        if not self.inner("a", add_special_tokens=False)["input_ids"]:
            raise IclError(f"{name} has no tokenizer files. Save the tokenizer beside the weights.")
        self.name = name
        self.has_chat_template = bool(self.inner.chat_template)
        added = self.inner.added_tokens_decoder.items()
        self._controls = {token.content: number for number, token in added if token.special}
        spellings = sorted(self._controls, key=len, reverse=True)
        self._control_pattern = re.compile(f"({'|'.join(map(re.escape, spellings)) or '(?!)'})")
        # A start token belongs in a prompt; an end token, which some tokenizers append, does not.
        marked = self.inner("a", return_special_tokens_mask=True)
        leading = sum(takewhile(bool, marked["special_tokens_mask"]))
        self._start: list[int] = marked["input_ids"][:leading]

    def encode(self, prompt: Prompt, endings: Sequence[str] = ("",)) -> list[list[int]]:
        if isinstance(prompt, str):
            return [self._start + ids for ids in self._encode([prompt + ending for ending in endings])]
        if not self.has_chat_template:
            raise IclError(f"{self.name} has no chat template. Set chat to false.")
        messages = [{**message, "content": self._disarm(message["content"])} for message in prompt]
        head = self.inner.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        texts = [head + self._disarm(ending) for ending in endings]
        if any(_BREAK in text for text in texts):
            return [self._encode_disarmed(text) for text in texts]
        return self._encode(texts, controls=True)

    def non_empty(self, context: list[int]) -> list[int]:
        start = self.inner.bos_token_id
        return context or [self.inner.eos_token_id if start is None else start]

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self.inner.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return text

    def _encode(self, texts: list[str], *, controls: bool = False) -> list[list[int]]:
        ids: list[list[int]] = self.inner(
            texts,
            add_special_tokens=False,
            split_special_tokens=not controls,
            return_attention_mask=False,
            verbose=False,
        )["input_ids"]
        return ids

    def _disarm(self, text: str) -> str:
        """Break up control tokens in a message, to tell them from the chat template's own."""
        return self._control_pattern.sub(lambda match: _BREAK.join(match[0]), text)

    def _encode_disarmed(self, text: str) -> list[int]:
        ids: list[int] = []
        for position, piece in enumerate(self._control_pattern.split(text)):
            ids += [self._controls[piece]] if position % 2 else self._encode([piece.replace(_BREAK, "")])[0]
        return ids
