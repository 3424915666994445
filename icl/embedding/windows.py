"""Lets an encoder read all of a text: what lies past its window, and symbols that it has no token for."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from icl.core.tokenization import FastTokenizer
from icl.embedding.geometry import Vectors
from icl.embedding.turns import ENCODER_TURNS

#: Of a longer text, this much is read, in passages from its start to its end. It is about 70 pages.
MAX_READ_CHARACTERS = 200_000
PASSAGE_CHARACTERS = 2000
#: Windows are cut by characters, so this leaves room for one to have more tokens than the others.
FILL = 0.9
#: A cut moves back to a space by this many characters at most.
MAX_WORD_CHARACTERS = 30
#: The encoder gets so many windows at a time.
WINDOWS_PER_CALL = 256
_NOT_ASCII_OR_LETTER = re.compile(r"[^\w\x00-\x7f]")


def within_limit(text: str) -> str:
    if len(text) <= MAX_READ_CHARACTERS:
        return text
    starts = np.linspace(0, len(text) - PASSAGE_CHARACTERS, MAX_READ_CHARACTERS // PASSAGE_CHARACTERS)
    return " ".join(text[start : start + PASSAGE_CHARACTERS] for start in starts.astype(int))


class WindowReader:
    """`window` is the most tokens that the encoder reads, with `prompt` and its special tokens."""

    def __init__(self, tokenizer: FastTokenizer, window: int | None, prompt: str) -> None:
        self._tokenizer = tokenizer
        # One token more, since a word may be split differently after the prompt.
        self._room = window and max(1, window - len(tokenizer.encode(prompt).ids) - bool(prompt))

    def windows(self, text: str) -> list[str]:
        """Parts of about equal length, each of which fits."""
        text = within_limit(text)
        names = {sign: self._readable(sign) for sign in set(_NOT_ASCII_OR_LETTER.findall(text))}
        if any(name != sign for sign, name in names.items()):
            # A name is many times as long as its emoji.
            text = within_limit(text.translate(str.maketrans(names)))
        return self._split(text)

    def encode(self, encode: Callable[[list[str]], Vectors], texts: Sequence[str]) -> Vectors:
        """A text's vector is the mean of its windows' vectors, weighted by their lengths."""
        by_text = list(map(self.windows, texts))
        windows = [window for of_text in by_text for window in of_text]
        parts: list[Vectors] = []
        for part in ENCODER_TURNS.split(windows, WINDOWS_PER_CALL):
            if parts:
                ENCODER_TURNS.give_way(part)
            parts.append(encode(part))
        vectors = np.concatenate(parts)
        lengths = [np.array([len(window) + 1 for window in of_text]) for of_text in by_text]
        weights = np.concatenate([of_text / of_text.sum() for of_text in lengths]).astype(np.float32)
        means: Vectors = np.add.reduceat(weights[:, None] * vectors, np.cumsum([0, *map(len, by_text[:-1])]))
        return means

    def _split(self, text: str) -> list[str]:
        # A token has at least one byte, but for a mark of a word's start.
        if not self._room or len(text) == 1 or len(text.encode(errors="replace")) < self._room:
            return [text]
        tokens = len(self._tokenizer.encode(text, add_special_tokens=False).ids)
        if tokens <= self._room:
            return [text]
        count = min(len(text), math.ceil(tokens / (FILL * self._room)))
        reach = min(MAX_WORD_CHARACTERS, len(text) // (2 * count))
        cuts = (len(text) * part // count for part in range(1, count))
        at_spaces = [cut if (space := text.rfind(" ", cut - reach, cut)) < 0 else space + 1 for cut in cuts]
        parts = (text[start:end].strip() for start, end in pairwise([0, *at_spaces, len(text)]))
        return [window for part in parts if part for window in self._split(part)] or [""]

    def _readable(self, character: str) -> str:
        """An emoji that the tokenizer lacks becomes its Unicode name."""
        if unicodedata.category(character) in ("So", "Sk") and self._tokenizer.unknown_share(character):
            return f" {unicodedata.name(character, '').lower()} "
        return character
