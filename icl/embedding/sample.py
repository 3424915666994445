"""A sample of the pool in a form without its texts, which is all that `hybrid` needs of the pool."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.hashing import digest
from icl.core.numerics import blocks
from icl.core.records import Example
from icl.core.serialization import Array
from icl.embedding.features import (
    RELATION_FEATURES,
    Features,
    LayerScaler,
    are_pairs,
    new_words,
    relation_features,
)
from icl.embedding.geometry import Vectors, centre
from icl.embedding.graph import Indices
from icl.embedding.space import EmbeddingSpace
from icl.embedding.words import (
    Buckets,
    Terms,
    common_terms,
    hash_term,
    hash_terms,
    shared_vocabulary,
    term_matrix,
    terms_of,
)

#: `hybrid` inverts a matrix of all pairs of these rows.
MAX_SAMPLE_ROWS = 3000
#: Keeps a feature that hardly varies in the sample from dominating when it does vary.
MIN_RELATION_STD = 0.01

Arrays = Mapping[str, NDArray[Any]]


class HashedRows:
    """The base of a record that has a row for each of some texts, and their `text_hashes`."""

    hashes: Array

    def rows_of(self, examples: Sequence[Example]) -> Indices:
        """Each text's row, or -1 if it is not among these."""
        return self.rows_of_hashes(text_hashes(examples))

    def rows_of_hashes(self, hashes: Array) -> Indices:
        return np.array([self._row_by_hash.get(key, -1) for key in hashes.tolist()], np.intp)

    @cached_property
    def _row_by_hash(self) -> dict[int, int]:
        return {key: row for row, key in enumerate(self.hashes.tolist())}


@dataclass(frozen=True, eq=False)
class KnownTexts(HashedRows):
    """Some texts by their vectors, and by hashes that recognise a copy of one."""

    vectors: Array
    hashes: Array

    def __len__(self) -> int:
        return len(self.vectors)

    def cosines_to_others(self, vectors: Vectors, rows: Indices) -> Vectors:
        """Each vector's cosines to these texts. That to its own row is -1, as if it were a new text."""
        cosines: Vectors = vectors @ self.vectors.T
        cosines[rows >= 0, rows[rows >= 0]] = -1
        return cosines

    def nearest_cosines(self, vectors: Vectors, rows: Indices) -> Vectors:
        """The largest of those, which is low for a text that is unlike these."""
        parts = [
            self.cosines_to_others(vectors[part], rows[part]).max(axis=1)
            for part in blocks(len(rows), len(self))
        ]
        return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Featurizer:
    """Computes the features of texts that are not in the sample. It holds none of the sample's words."""

    sample: KnownTexts
    layer_scaler: LayerScaler
    buckets: Buckets
    #: Those of the sample's `relation_features`. They are empty unless its texts are pairs.
    relation_mean: Array
    relation_std: Array

    def __call__(self, examples: Sequence[Example], space: EmbeddingSpace) -> Features:
        vectors, layers = space.embed_with_layers(examples)
        has_pairs = bool(len(self.relation_mean))
        relation = relation_features(examples, space) if has_pairs else _no_columns(len(examples))
        return Features(
            vectors,
            *self.layer_scaler(layers),
            self.buckets.matrix(_terms(examples, has_pairs)),
            self.standardize(relation),
            np.full(len(examples), -1),
        )

    def standardize(self, relation: Array) -> Array:
        standardized: Array = (relation - self.relation_mean) / self.relation_std
        return standardized


class PoolSample:
    """The features of the sampled texts. It gives the same features for any other text.

    `arrays` is its stored form. It has no text, but much of the texts' wording can be inferred from it, so it
    stays in the bank. A fitted model takes only the `featurizer`.
    """

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.texts = KnownTexts(arrays["vectors"], arrays["text_hashes"])
        self._vocabulary = arrays["vocabulary"]
        self._words = csr_array(
            (np.ones(len(arrays["word_columns"]), np.float32), arrays["word_columns"], arrays["word_starts"]),
            shape=(len(self.texts), len(self._vocabulary)),
        )
        self._relation: Vectors = arrays["relation"]
        self.layers: Vectors = arrays.get("layers", _no_columns(len(self.texts)))

    @classmethod
    def of(cls, examples: Sequence[Example], space: EmbeddingSpace) -> Self:
        rows = space.embedder.embed_with_layers([example.text for example in examples])
        raw, layers = space.embedder.source.reading.split(rows)
        has_pairs = are_pairs(examples)
        terms = _terms(examples, has_pairs)
        vocabulary = shared_vocabulary(terms)
        words = term_matrix(terms, vocabulary)
        arrays: Arrays = {
            "vectors": centre(raw, space.mean),
            "layers": np.ascontiguousarray(layers),
            "vocabulary": vocabulary,
            "word_columns": words.indices,
            "word_starts": words.indptr,
            "relation": relation_features(examples, space) if has_pairs else _no_columns(len(examples)),
            "text_hashes": text_hashes(examples),
        }
        return cls(arrays)

    @classmethod
    def stored(cls, arrays: Arrays, width: int) -> Self:
        """Rebuilds a sample from its saved `arrays`. Raises ValueError if they are not valid."""
        try:
            sample = cls(arrays)
            sample._words.check_format()
            rows = len(sample)
            is_valid = (
                0 < rows <= MAX_SAMPLE_ROWS
                and sample.texts.vectors.shape == (rows, width)
                and sample.layers.shape[:-1] == (rows,)
                and sample._relation.shape in ((rows, 0), (rows, RELATION_FEATURES))
                and arrays["text_hashes"].shape == (rows,)
                and all(np.isfinite(array).all() for array in arrays.values())
            )
        except (KeyError, TypeError):
            is_valid = False
        if not is_valid:
            raise ValueError("these are not the arrays of a pool's sample")
        return sample

    def __len__(self) -> int:
        return len(self.texts)

    def without_layers(self) -> Self:
        return type(self)({name: array for name, array in self.arrays.items() if name != "layers"})

    def texts_with(self, word: str) -> int:
        """How many of the texts have the word. One that only a single text has counts as in none."""
        return self._text_counts.get(hash_term(word), 0)

    @cached_property
    def digest(self) -> str:
        return digest(
            {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in self.arrays.items()}
        )

    @cached_property
    def featurizer(self) -> Featurizer:
        return Featurizer(
            self.texts,
            LayerScaler.of(self.layers),
            self._common_terms[0],
            self._relation.mean(axis=0),
            np.maximum(self._relation.std(axis=0), MIN_RELATION_STD),
        )

    @cached_property
    def features(self) -> Features:
        """Those of the sample's own texts."""
        vectors, featurizer = self.texts.vectors, self.featurizer
        relation = featurizer.standardize(self._relation)
        return Features(
            vectors,
            *featurizer.layer_scaler(self.layers),
            self._common_terms[1],
            relation,
            np.arange(len(self)),
        )

    def features_of(self, examples: Sequence[Example], space: EmbeddingSpace) -> Features:
        """A text of the sample needs no embedder."""
        rows = self.texts.rows_of(examples)
        is_new = rows < 0
        if not is_new.any():
            return self.features[rows]
        known = self.features[rows[~is_new]]
        new = self.featurizer(list(compress(examples, is_new)), space)
        return known.concatenate(new)[np.argsort(np.argsort(is_new, kind="stable"))]

    @cached_property
    def _common_terms(self) -> tuple[Buckets, csr_array]:
        return common_terms(self._words, self._vocabulary)

    @cached_property
    def _text_counts(self) -> dict[int, int]:
        counts = np.bincount(self._words.indices, minlength=len(self._vocabulary))
        return dict(zip(self._vocabulary.tolist(), counts.tolist(), strict=True))


def vector_features(vectors: Vectors) -> Features:
    """The features of centred vectors that have no texts."""
    nothing = _no_columns(len(vectors))
    return Features(vectors, nothing, nothing, csr_array(nothing), nothing, np.full(len(vectors), -1))


def text_hashes(examples: Sequence[Example]) -> NDArray[np.int64]:
    return np.array([int(digest(example.key)[:15], 16) for example in examples], np.int64)


def _terms(examples: Sequence[Example], has_pairs: bool) -> list[Terms]:
    return [hash_terms(terms_of(one.text) + (new_words(one) if has_pairs else [])) for one in examples]


def _no_columns(rows: int) -> Vectors:
    return np.zeros((rows, 0), np.float32)
