"""Turns prompts into token ids, in the same way for counting, scoring and generating."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from jinja2 import TemplateError

from icl.core.errors import IclError, first_line
from icl.core.installation import require_library
from icl.core.reasoning import closing_for, is_part_of_mark
from icl.core.records import Message, Prompt

# Unicode reserves this code point for a program's internal use, so no real text holds it.
_ESCAPE = "\ufdd0"
# transformers changes a tokenizer's settings for each call, so two threads must not call it at once.
_LOCK = threading.Lock()
#: Shows what a chat template puts around a message.
SAMPLE_CHAT = [Message(role="user", content="Hello")]


class Continuations(NamedTuple):
    """A tokenized prompt with its choices: the shared `context`, and at least one token per choice."""

    context: list[int]
    choices: list[list[int]]

    @property
    def longest(self) -> int:
        """The number of tokens in the context and the longest choice together."""
        return len(self.context) + max(map(len, self.choices))


class BaseTokenizer(ABC):
    """The interface of local and server-side tokenizers. Subclasses define `encode`."""

    name: str

    @abstractmethod
    def encode(self, prompt: Prompt, endings: Sequence[str] = ("",)) -> list[list[int]]:
        """Return the token ids of the prompt followed by each ending, tokenized as one text."""

    @abstractmethod
    def opens_reasoning(self) -> bool:
        """Whether the model's chat template ends inside a block of reasoning."""

    def count(self, prompt: Prompt, choices: Sequence[str] = ()) -> int:
        """Count the tokens of the prompt together with its longest choice."""
        return self.split(prompt, choices).longest if choices else len(self.encode(prompt)[0])

    def split(self, prompt: Prompt, choices: Sequence[str]) -> Continuations:
        """Tokenize a prompt with its choices, and split off the context that they all share.

        If tokens at the end of the prompt merge with any choice, they are moved into every choice.
        """
        prompt_ids, *joined_ids = self.encode(prompt, ["", *choices])
        shared = min(len(prompt_ids), *(len(ids) - 1 for ids in joined_ids))
        while shared > 0 and any(ids[:shared] != prompt_ids[:shared] for ids in joined_ids):
            shared -= 1
        if shared < 0:
            raise IclError(f"{self.name} makes no tokens of one of the choices {list(choices)}.")
        return Continuations(self.non_empty(prompt_ids[:shared]), [ids[shared:] for ids in joined_ids])

    def non_empty(self, context: list[int]) -> list[int]:
        """Return a context with at least one token, which a model needs to continue from."""
        if not context:
            raise IclError("The prompt is too short to continue from. Name a tokenizer, or lengthen it.")
        return context


class Tokenizer(BaseTokenizer):
    """Wraps a Hugging Face tokenizer.

    Users' text is always ordinary text: `<|endoftext|>` in a prompt never becomes the special token. A chat
    template is told not to reason, and a block of reasoning that it opens all the same is closed, so that
    what follows a prompt is the answer. `template_kwargs` with `enable_thinking` leave it open.
    """

    def __init__(
        self,
        name: str,
        *,
        revision: str | None = None,
        trust_remote_code: bool = False,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        require_library("transformers")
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
        self._template_kwargs = {"enable_thinking": False, **(template_kwargs or {})}
        added = self.inner.added_tokens_decoder.items()
        self._special_ids = {token.content: token_id for token_id, token in added if token.special}
        self._reasoning_ids = {
            token_id for text, token_id in self._special_ids.items() if is_part_of_mark(text)
        }
        spellings = sorted(self._special_ids, key=len, reverse=True)
        # Matches any special token, the longest first. If there are none, (?!) matches nothing.
        self._special_pattern = re.compile(f"({'|'.join(map(re.escape, spellings)) or '(?!)'})")
        # A start token belongs in a prompt; an end token, which some tokenizers append, does not.
        marked = self.inner("a", return_special_tokens_mask=True)
        leading = sum(takewhile(bool, marked["special_tokens_mask"]))
        self._start_ids: list[int] = marked["input_ids"][:leading]
        trailing = sum(takewhile(bool, reversed(marked["special_tokens_mask"])))
        self._end_ids: list[int] = marked["input_ids"][len(marked["input_ids"]) - trailing :]

    def encode(self, prompt: Prompt, endings: Sequence[str] = ("",)) -> list[list[int]]:
        if isinstance(prompt, str):
            return [self._start_ids + ids for ids in self._encode([prompt + ending for ending in endings])]
        if not self.has_chat_template:
            raise IclError(f"{self.name} has no chat template. Set chat to false.")
        messages = [
            {**message, "content": self._escape_special_tokens(message["content"])} for message in prompt
        ]
        rendered = self._render(messages)
        texts = [rendered + self._escape_special_tokens(ending) for ending in endings]
        if any(_ESCAPE in text for text in texts):
            return [self._encode_escaped(text) for text in texts]
        return self._encode(texts, parse_special=True)

    def opens_reasoning(self) -> bool:
        return self.has_chat_template and bool(closing_for(self._apply_template(SAMPLE_CHAT, {})))

    def template_changes(self) -> list[object]:
        """What makes chats differ from those of the checkpoint's template alone, for cache keys."""
        if not self.has_chat_template:
            return []
        rendered = self._render(SAMPLE_CHAT)
        is_plain = len(self._template_kwargs) == 1 and rendered == self._apply_template(SAMPLE_CHAT, {})
        return [] if is_plain else [self._template_kwargs]

    def non_empty(self, context: list[int]) -> list[int]:
        start = self.inner.bos_token_id
        return context or [self.inner.eos_token_id if start is None else start]

    def decode(self, ids: Sequence[int]) -> str:
        """The text without special tokens, except those that mark reasoning."""
        keeps_marks = not self._reasoning_ids.isdisjoint(ids)
        if keeps_marks:
            dropped = set(self._special_ids.values()) - self._reasoning_ids
            ids = [token for token in ids if token not in dropped]
        with _LOCK:
            text: str = self.inner.decode(
                ids, skip_special_tokens=not keeps_marks, clean_up_tokenization_spaces=False
            )
        return text

    def eos_ids(self, declared: int | list[int] | None) -> list[int]:
        """The tokenizer's end token, and those that the checkpoint's generation config has `declared`."""
        ids = [*(declared if isinstance(declared, list) else [declared]), self.inner.eos_token_id]
        return sorted({token for token in ids if token is not None})

    def _render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        rendered = self._apply_template(messages, self._template_kwargs)
        return rendered if self._template_kwargs["enable_thinking"] else rendered + closing_for(rendered)

    def _apply_template(self, messages: Sequence[Mapping[str, Any]], kwargs: Mapping[str, Any]) -> str:
        try:
            return str(
                self.inner.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **kwargs)
            )
        except (TemplateError, TypeError) as error:
            raise IclError(f"The chat template of {self.name} fails: {first_line(error)}") from None

    def _encode(self, texts: list[str], *, parse_special: bool = False) -> list[list[int]]:
        with _LOCK:
            ids: list[list[int]] = self.inner(
                texts,
                add_special_tokens=False,
                split_special_tokens=not parse_special,
                return_attention_mask=False,
                verbose=False,
            )["input_ids"]
        return ids

    def _escape_special_tokens(self, text: str) -> str:
        """Break up special tokens in a message, to tell them from those that the chat template adds."""
        return self._special_pattern.sub(lambda match: _ESCAPE.join(match[0]), text)

    def _encode_escaped(self, text: str) -> list[int]:
        """Tokenize a rendered chat, treating only the unescaped special tokens as special."""
        ids: list[int] = []
        for position, piece in enumerate(self._special_pattern.split(text)):
            # `split` puts the matched special tokens at the odd positions.
            if position % 2:
                ids.append(self._special_ids[piece])
            else:
                ids += self._encode([piece.replace(_ESCAPE, "")])[0]
        return ids


class Seq2SeqTokenizer(Tokenizer):
    """For an encoder-decoder model. Prompt and answer are texts of their own, each with its end token."""

    def encode(self, prompt: Prompt, endings: Sequence[str] = ("",)) -> list[list[int]]:
        return [ids + self._end_ids for ids in super().encode(prompt, endings)]

    def split(self, prompt: Prompt, choices: Sequence[str]) -> Continuations:
        answers = self.encode("", [choice.strip() for choice in choices])
        if self.inner.unk_token_id is not None and len(set(map(tuple, answers))) < len(
            {choice.strip() for choice in choices}
        ):
            raise IclError(
                f"{self.name} cannot tell the choices {list(choices)} apart, since it lacks their letters."
            )
        return Continuations(self.encode(prompt)[0], answers)
