"""Tells the user if the embedder cannot read some of the texts, or some of the classes' names."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from operator import or_

from icl.core.errors import notify
from icl.core.records import Example
from icl.core.tokenization import FastTokenizer
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import MULTILINGUAL_EMBEDDER
from icl.embedding.model_files import MAX_TOKEN_CHARACTERS
from icl.embedding.windows import MAX_READ_CHARACTERS

#: Of more texts, so many are checked, at even steps.
MAX_COUNTED_TEXTS = 5000
MAX_LANGUAGE_TEXTS = 500
CHECKED_CHARACTERS = 500
#: A multilingual model has more tokens than this.
MULTILINGUAL_VOCABULARY = 100_000
#: An English model has a token for each of these, and for this share of a text's letters, in whole words.
ENGLISH_WORDS = "the which would because people through government yesterday"
MIN_KNOWN_SHARE = 0.4
#: A text is unreadable if the tokenizer lacks this share of its tokens.
MAX_UNKNOWN_SHARE = 0.4
#: Some texts of any English pool are only names or slang. So it takes this share, and this many.
NOTABLE_SHARE, NOTABLE_TEXTS = 0.2, 8


def notify_if_unsuited(embedder: Embedder, examples: Sequence[Example], names: Iterable[str] = ()) -> None:
    """`names` are those of the classes."""
    notify_if_cut(embedder, examples, "texts")
    if not embedder.source.tokenizer:
        return
    texts = [text[:CHECKED_CHARACTERS] for text in _spread(examples, MAX_LANGUAGE_TEXTS)]
    remedy = f"use a multilingual embedder, such as {MULTILINGUAL_EMBEDDER}"
    tokenizer, enough = embedder.source.tokenizer, max(NOTABLE_SHARE * len(texts), NOTABLE_TEXTS)
    # Emoji count too, though their names are read: those say less than they do.
    is_unknown = [tokenizer.unknown_share(text) >= MAX_UNKNOWN_SHARE for text in texts]
    if (count := sum(map(or_, is_unknown, _are_foreign(tokenizer, texts)))) >= enough:
        notify(
            f"{embedder.name} knows few of the words or symbols in {count / len(texts):.0%} of these texts. "
            f"If they are in another language, or mostly emoji, {remedy}."
        )
    elif name := next((name for name in names if _is_unreadable(embedder, name)), None):
        notify(f"{embedder.name} cannot read the name {name!r}. Describe the class in English, or {remedy}.")


def notify_if_cut(embedder: Embedder, examples: Sequence[Example], kind: str) -> bool:
    """Returns whether any is longer than what the embedder reads."""
    source, texts = embedder.source, _spread(examples, MAX_COUNTED_TEXTS)
    if source.reading.whole_text:
        count = sum(len(text) > MAX_READ_CHARACTERS for text in texts)
        problem = (
            f"{MAX_READ_CHARACTERS:,} characters, so passages from all through them are read. Split them."
        )
    elif window := source.window:
        # A token has at least one byte, and a few more mark the text's ends.
        long = [
            embedder.prompt + text for text in texts if len((embedder.prompt + text).encode()) + 4 > window
        ]
        if not (long and (tokenizer := source.tokenizer)):
            return False
        count = sum(
            len(tokenizer.encode(text[: window * MAX_TOKEN_CHARACTERS]).ids) > window for text in long
        )
        problem = (
            f"the {window} tokens that {embedder.name} reads here, and the rest is cut off. "
            "A new bank reads whole texts: export the labels into one."
        )
    else:
        return False
    if count:
        about = "About " if len(texts) < len(examples) else ""
        total = round(count * len(examples) / len(texts))
        notify(f"{about}{total:,} of {len(examples):,} {kind} are longer than {problem}")
    return bool(count)


def _spread(examples: Sequence[Example], most: int) -> list[str]:
    return [example.text for example in examples[:: len(examples) // most + 1]]


def _is_unreadable(embedder: Embedder, text: str) -> bool:
    assert embedder.source.tokenizer
    reader = embedder.source.window_reader(embedder.prompt)
    read = reader.windows(text)[0] if reader else text
    return embedder.source.tokenizer.unknown_share(read) >= MAX_UNKNOWN_SHARE


def _are_foreign(tokenizer: FastTokenizer, texts: Sequence[str]) -> Iterable[bool]:
    """For each text, whether the tokenizer is for English and the text is not."""

    @cache
    def is_known(word: str) -> bool:
        ids = tokenizer.encode(f" {word}", add_special_tokens=False).ids
        return len(ids) == 1 and not tokenizer.unknown_share(word)

    is_english = tokenizer.vocabulary_size <= MULTILINGUAL_VOCABULARY and all(
        map(is_known, ENGLISH_WORDS.split())
    )
    for text in texts:
        words = re.findall(r"[^\W\d_]{3,}", text.lower()) if is_english else []
        yield sum(map(len, filter(is_known, words))) < MIN_KNOWN_SHARE * sum(map(len, words))
