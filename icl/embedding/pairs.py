"""How the two texts of a pair relate. One embedding of both together says what they are about, but not that.

Of an example with several inputs, the first is one text, and the others together are the second.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.embedding.space import EmbeddingSpace
from icl.embedding.words import Terms, hash_term, tokenize

#: The columns that `relation_features` gives.
RELATION_FEATURES = 6
#: The weight of a word that only the second text has. The first word of all has 1.
NEW_WORD_WEIGHT = 0.7


def split_pair(example: Example) -> tuple[str, str]:
    first, *others = example.fields.values()
    return first, "\n".join(filter(None, others))


def are_pairs(examples: Sequence[Example]) -> bool:
    """Whether most of the examples have both texts."""
    return 2 * sum(all(split_pair(example)) for example in examples) > len(examples)


def new_words(example: Example) -> Terms:
    """The words that only the second text has, such as a negation, as terms of their own."""
    first, second = map(tokenize, split_pair(example))
    known = set(first)
    return {hash_term(f"+\n{word}"): NEW_WORD_WEIGHT for word in second if word not in known}


def relation_features(examples: Sequence[Example], space: EmbeddingSpace) -> Vectors:
    """For each pair: the cosine of its texts, the words that they share, and the ratio of their lengths."""
    pairs = list(map(split_pair, examples))
    # Some embedders refuse an empty text.
    whole = [row for row, pair in enumerate(pairs) if all(pair)]
    firsts, seconds = (space.embed_texts([pairs[row][side] for row in whole]) for side in (0, 1))
    cosines = np.zeros(len(pairs))
    cosines[whole] = np.einsum("ij,ij->i", firsts, seconds)
    # Twice, so that the cosine is not outweighed by the four features of words.
    rows = [(cosine, cosine, *_word_overlap(*pair)) for cosine, pair in zip(cosines, pairs, strict=True)]
    return np.array(rows, dtype=np.float32).reshape(len(pairs), RELATION_FEATURES)


def _word_overlap(first_text: str, second_text: str) -> tuple[float, float, float, float]:
    first, second = tokenize(first_text), tokenize(second_text)
    first_words, second_words = set(first), set(second)
    first_bigrams, second_bigrams = set(pairwise(first)), set(pairwise(second))
    shared = len(first_words & second_words)
    return (
        shared / max(len(first_words), 1),
        shared / max(len(second_words), 1),
        len(first_bigrams & second_bigrams) / max(len(second_bigrams), 1),
        math.log((len(first_words) + 1) / (len(second_words) + 1)),
    )
