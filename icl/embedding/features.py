"""Several views of the same texts, and a kernel on each. `hybrid` learns with them, and `adaptive` picks.

One view is how the two texts of a pair relate. An embedding of both says what they are about, but not that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import vstack

from icl.core.records import Example
from icl.core.serialization import Array, SparseArray
from icl.embedding.geometry import Vectors, l2_normalize
from icl.embedding.graph import Indices
from icl.embedding.space import EmbeddingSpace
from icl.embedding.words import tokenize

Matrix = NDArray[np.float32]
Rows = Indices | slice

#: The columns that `relation_features` gives.
RELATION_FEATURES = 6
#: Each dimension's variance counts as if so many more texts had the mean of all the variances.
PRIOR_ROWS = 10


@dataclass(frozen=True)
class Features:
    """Each attribute has a row for each text. A view that the texts lack has no columns."""

    #: Centred on the pool's mean, and of unit length.
    vectors: Array
    #: The states of the encoder's two middle layers, by `LayerScaler`.
    lower: Array
    upper: Array
    words: SparseArray
    #: How the two texts of a pair relate, in standard units.
    relation: Array
    #: Each text's row in the pool's sample, or -1 if it is not in it.
    sample_rows: Array

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Rows) -> "Features":
        return Features(
            self.vectors[rows],
            self.lower[rows],
            self.upper[rows],
            self.words[rows],
            self.relation[rows],
            self.sample_rows[rows],
        )

    def concatenate(self, other: "Features") -> "Features":
        return Features(
            np.concatenate([self.vectors, other.vectors]),
            np.concatenate([self.lower, other.lower]),
            np.concatenate([self.upper, other.upper]),
            vstack([self.words, other.words], format="csr"),
            np.concatenate([self.relation, other.relation]),
            np.concatenate([self.sample_rows, other.sample_rows]),
        )

    @property
    def kernels(self) -> list[str]:
        """The names of the kernels whose views these texts have."""
        return [name for name in _KERNELS if getattr(self, name).shape[1]]

    def without_words(self) -> "Features":
        return replace(self, words=self.words[:, :0])


@dataclass(frozen=True, eq=False)
class LayerScaler:
    """Standardises each dimension of the middle layers' states, since a few dwarf all others."""

    mean: Array
    std: Array

    @classmethod
    def of(cls, states: Vectors) -> Self:
        variances = states.var(axis=0)
        usual = variances.sum() / max(len(variances), 1) or 1
        shrunk = (len(states) * variances + PRIOR_ROWS * usual) / (len(states) + PRIOR_ROWS)
        return cls(states.mean(axis=0), np.sqrt(shrunk))

    def __call__(self, states: Vectors) -> tuple[Vectors, Vectors]:
        """The lower and the upper layer, each of unit length."""
        lower, upper = np.hsplit(np.asarray((states - self.mean) / self.std, np.float32), 2)
        return l2_normalize(lower), l2_normalize(upper)


def kernel(left: Features, right: Features, weights: Mapping[str, float]) -> Matrix:
    """The weighted sum of the named kernels, between each text on the left and each on the right.

    A view that the texts on the right lack is left out.
    """
    total = np.zeros((len(left), len(right)), np.float32)
    for name in right.kernels:
        if weight := weights.get(name):
            similarities = _KERNELS[name](left, right)
            similarities *= weight
            total += similarities
    return total


def _gaussian(left: Vectors, right: Vectors, sharpness: float) -> Matrix:
    """The Gaussian kernel, which for unit vectors is exp(sharpness · (cosine - 1))."""
    exponents: Matrix = left @ right.T
    exponents -= np.einsum("ij,ij->i", left, left)[:, None] / 2
    exponents -= np.einsum("ij,ij->i", right, right) / 2
    exponents *= sharpness
    return np.exp(exponents, out=exponents)


_KERNELS: dict[str, Callable[[Features, Features], Matrix]] = {
    "vectors": lambda left, right: _gaussian(left.vectors, right.vectors, 2),
    "lower": lambda left, right: _gaussian(left.lower, right.lower, 0.5),
    "upper": lambda left, right: _gaussian(left.upper, right.upper, 0.5),
    # This way round, it is the few queries that are transposed, and not the sample.
    "words": lambda left, right: (right.words @ left.words.T).toarray().T,
    "relation": lambda left, right: _gaussian(left.relation, right.relation, 0.05),
}


def split_pair(example: Example) -> tuple[str, str]:
    """The first input is one text, and the others together are the second."""
    first, *others = example.fields.values()
    return first, "\n".join(filter(None, others))


def are_pairs(examples: Sequence[Example]) -> bool:
    """Whether most of the examples have both texts."""
    return 2 * sum(all(split_pair(example)) for example in examples) > len(examples)


def new_words(example: Example) -> list[str]:
    """The words that only the second text has, such as a negation, as terms of their own."""
    first, second = map(tokenize, split_pair(example))
    known = set(first)
    return [f"+\n{word}" for word in second if word not in known]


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
