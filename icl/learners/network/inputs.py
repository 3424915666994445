"""Turns examples into a network's inputs, in the same way for training and for a saved model.

A long text is shortened, but never the prompt's cue or its mask.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from icl.core.errors import IclError
from icl.core.hashing import digest
from icl.core.records import Example
from icl.core.tokenization import FastTokenizer
from icl.prompts.render import Renderer
from icl.tasks.task import Task
from icl.tasks.template import check_template, fill

DEFAULT_CONTEXT = 256
#: A network's arguments by name, with a row for each input.
Batch = dict[str, NDArray[np.int64]]


@dataclass(frozen=True)
class ClozePrompt:
    """A prompt with a mask. `template` is true for the task's own, and false for a mask after the text."""

    template: bool | str
    mask_id: int
    opening_id: int | None
    closing_id: int | None


@dataclass(frozen=True)
class InputFormat:
    """How an example becomes tokens. It is data and not code, so that a saved model can hold it."""

    max_tokens: int = DEFAULT_CONTEXT
    pad_id: int = 0
    #: Whether the network also gets `token_type_ids`, which tell the two texts of a pair apart.
    token_types: bool = False
    #: Whether several inputs are a pair of texts. Otherwise they are one text, as an embedder sees them.
    pairs: bool = True
    #: Goes before the text, as an embedder's prompt does.
    prefix: str = ""
    #: With it, the network gets the text inside this prompt, and also `mask_positions`.
    cloze: ClozePrompt | None = None


class Tokens(NamedTuple):
    ids: list[int]
    types: Sequence[int] = ()
    mask_at: int = 0
    shortened: bool = False


@dataclass(frozen=True)
class Encoded:
    """One tokenised example. `plain` is its text alone, or a pair of text and choice for each choice."""

    plain: Sequence[Tokens]
    cloze: Tokens | None

    @property
    def rows(self) -> Sequence[Tokens]:
        """What the network gets."""
        return [self.cloze] if self.cloze else self.plain

    @property
    def length(self) -> int:
        return sum(len(tokens.ids) for tokens in self.rows)

    @property
    def shortened(self) -> bool:
        return any(tokens.shortened for tokens in self.rows)


@lru_cache(maxsize=2)
def load_tokenizer(definition: str) -> FastTokenizer:
    # A "<mask>" in a user's text stays text.
    return FastTokenizer(definition, special_as_text=True)


class Inputs:
    """Tokenises one task's examples. Only a `tokenizer` that is the text of a tokenizer.json can be saved."""

    def __init__(self, task: Task, tokenizer: str | FastTokenizer, input_format: InputFormat) -> None:
        self.task, self.format = task, input_format
        self.definition = tokenizer if isinstance(tokenizer, str) else None
        self.tokenizer = load_tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer
        self._renderer = Renderer(task.updated(instruction=""))
        if input_format.cloze and isinstance(template := input_format.cloze.template, str):
            if "mask" in task.inputs:
                raise IclError(
                    "template: {{ mask }} could mean the input of that name. Use `template: true`."
                )
            try:
                check_template(template, [*task.inputs, "mask"], optional=["mask"])
            except ValueError as error:
                raise IclError(f"{error}.") from None
        if self.encode(task.placeholder).shortened:
            raise IclError("max_context leaves no room for the text beside its prompt.")

    def encode(self, example: Example) -> Encoded:
        output_type = self.task.output_type
        texts = [example.fields[name] for name in output_type.text_inputs if example.fields[name]]
        if choices := output_type.choices(example):
            return Encoded([self._plain(" ".join(texts), choice) for choice in choices], None)
        first, *others = texts if texts and self.format.pairs else [example.text]
        cloze = self._truncate(example.fields, self._cloze) if self.format.cloze else None
        return Encoded([self._plain(first, " ".join(others))], cloze)

    def batch(self, items: Sequence[Encoded]) -> Batch:
        if not self.format.cloze:
            return self.plain_batch(items)
        rows = [row for item in items for row in item.rows]
        return self._padded(rows) | {"mask_positions": np.array([row.mask_at for row in rows], np.int64)}

    def plain_batch(self, items: Sequence[Encoded]) -> Batch:
        """The texts without a prompt."""
        rows = [row for item in items for row in item.plain]
        types = {"token_type_ids": _pad([row.types for row in rows], 0)} if self.format.token_types else {}
        return self._padded(rows) | types

    def token_ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def _padded(self, rows: Sequence[Tokens]) -> Batch:
        return {
            "input_ids": _pad([row.ids for row in rows], self.format.pad_id),
            "attention_mask": _pad([[1] * len(row.ids) for row in rows], 0),
        }

    def _plain(self, first: str, second: str) -> Tokens:
        def join(parts: Mapping[str, str]) -> Tokens:
            found = self.tokenizer.encode(self.format.prefix + parts["first"], parts["second"] or None)
            return Tokens(found.ids, found.type_ids)

        return self._truncate({"first": first, "second": second}, join)

    def _cloze(self, fields: Mapping[str, str]) -> Tokens:
        prompt = self.format.cloze
        assert prompt
        if isinstance(prompt.template, str):
            # The mask's place is marked by the texts' hash, which the texts themselves cannot contain.
            mark = digest(fields)
            sides = fill(prompt.template, {**fields, "mask": mark}).split(mark)
            if len(sides) != 2:
                raise IclError("template: write {{ mask }} exactly once, where the label's word belongs.")
        elif prompt.template:
            sides = [str(self._renderer.render([], Example("", fields))), "."]
        else:
            sides = [Example("", fields).text, ""]
        before, after = self.token_ids(sides[0].rstrip(" ")), self.token_ids(sides[1])
        before = before if prompt.opening_id is None else [prompt.opening_id, *before]
        after = after if prompt.closing_id is None else [*after, prompt.closing_id]
        return Tokens([*before, prompt.mask_id, *after], mask_at=len(before))

    def _truncate(self, fields: Mapping[str, str], build: Callable[[Mapping[str, str]], Tokens]) -> Tokens:
        """Builds the tokens, after cutting the ends off the longest fields until the whole fits."""
        tokens, room = build(fields), self.format.max_tokens
        if len(tokens.ids) <= room:
            return tokens
        lengths = [len(self.token_ids(text)) for text in fields.values()]

        def tokens_kept(limit: int) -> int:
            return sum(min(limit, length) for length in lengths)

        limit = room
        while True:
            tokens = build({name: self._cut(text, limit) for name, text in fields.items()})
            excess = len(tokens.ids) - room
            if excess <= 0:
                return tokens._replace(shortened=True)
            if limit <= 0:
                raise IclError("The prompt is over max_context even without any text.")
            # The largest limit that drops at least the excess.
            limit = max(0, bisect_right(range(limit), tokens_kept(limit) - excess, key=tokens_kept) - 1)

    def _cut(self, text: str, limit: int) -> str:
        """The text up to where its token after the first `limit` starts."""
        kept = self.tokenizer.first_tokens(text, limit)
        if len(self.token_ids(kept)) < limit:
            # Line breaks are other tokens at a text's end than before a word, so they were left out.
            kept = text[: len(text) - len(text[len(kept) :].lstrip())]
        return kept.rstrip(" ")


def _pad(rows: Sequence[Sequence[int]], value: int) -> NDArray[np.int64]:
    padded = np.full((len(rows), max(1, *map(len, rows))), value, np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded
