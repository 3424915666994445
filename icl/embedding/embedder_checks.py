"""Tells the user if an embedder cuts their texts short, or does not know their language."""

import re
from collections.abc import Sequence

from icl.core.errors import notify
from icl.core.records import Example
from icl.embedding.embedder import Embedder
from icl.embedding.model_files import MAX_TOKEN_CHARACTERS

#: Of more texts, so many are checked, at even steps.
MAX_COUNTED_TEXTS = 5000
MAX_LANGUAGE_TEXTS = 500
#: A multilingual model has more tokens than this.
MULTILINGUAL_VOCABULARY = 100_000
#: An English model has a token for each of these, and for this share of an English pool's words.
ENGLISH_WORDS = "the which would because people through government yesterday"
MIN_KNOWN_SHARE = 0.55
MIN_WORDS = 50
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def notify_if_unsuited(embedder: Embedder, examples: Sequence[Example]) -> None:
    notify_if_cut(embedder, examples, "texts")
    if _is_foreign(embedder, _spread(examples, MAX_LANGUAGE_TEXTS)):
        notify(
            f"{embedder.name} is made for English, and knows few of these texts' words. "
            f"If they are in another language, use a multilingual embedder, such as {MULTILINGUAL_EMBEDDER}."
        )


def notify_if_cut(embedder: Embedder, examples: Sequence[Example], kind: str) -> bool:
    """Returns whether any is longer than the embedder's window."""
    window, texts = embedder.source.window, _spread(examples, MAX_COUNTED_TEXTS)
    # A token has at least one byte, and a few more mark the text's ends.
    long = [
        embedder.prompt + text
        for text in texts
        if window and len((embedder.prompt + text).encode()) + 4 > window
    ]
    if not (window and long and (tokenizer := embedder.source.tokenizer)):
        return False
    count = sum(len(tokenizer.encode(text[: window * MAX_TOKEN_CHARACTERS]).ids) > window for text in long)
    if count:
        number = (
            f"{count:,}"
            if len(texts) == len(examples)
            else f"About {round(count * len(examples) / len(texts)):,}"
        )
        notify(
            f"{number} of {len(examples):,} {kind} are longer than the {window} tokens that {embedder.name} "
            "reads, "
            "and the rest is cut off. Put the deciding input first, or use an embedder with a longer window."
        )
    return bool(count)


def _spread(examples: Sequence[Example], most: int) -> list[str]:
    return [example.text for example in examples[:: len(examples) // most + 1]]


def _is_foreign(embedder: Embedder, texts: Sequence[str]) -> bool:
    tokenizer = embedder.source.tokenizer
    if not tokenizer or tokenizer.vocabulary_size > MULTILINGUAL_VOCABULARY:
        return False

    def is_known(word: str) -> bool:
        ids = tokenizer.encode(f" {word}", add_special_tokens=False).ids
        return len(ids) == 1 and tokenizer.id_to_token(ids[0]).upper() not in ("[UNK]", "<UNK>")

    words = [word for text in texts for word in re.findall(r"[^\W\d_]{3,}", text[:500].lower())]
    known = set(filter(is_known, set(words)))
    is_english = all(map(is_known, ENGLISH_WORDS.split()))
    return (
        is_english
        and len(words) >= MIN_WORDS
        and sum(word in known for word in words) < MIN_KNOWN_SHARE * len(words)
    )
