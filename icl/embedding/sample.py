"""A sample of the pool in a form without its texts, which is all that `hybrid` needs of the pool."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from icl.core.arrays import blocks
from icl.core.hashing import digest
from icl.core.records import Example
from icl.embedding.features import Features
from icl.embedding.geometry import Vectors, centre
from icl.embedding.pairs import RELATION_FEATURES, are_pairs, new_words, relation_features
from icl.embedding.smoothing import Smoother, neighbour_count
from icl.embedding.space import EmbeddingSpace
from icl.embedding.words import Terms, hash_term, shared_vocabulary, term_matrix, weighted_terms

#: `hybrid` inverts a matrix of all pairs of these rows.
MAX_SAMPLE_ROWS = 3000
#: Keeps a feature that hardly varies in the sample from dominating when it does vary.
MIN_RELATION_STD = 0.01

Arrays = Mapping[str, NDArray[Any]]


class PoolSample:
    """The features of the sampled texts. It gives the same features for any other text.

    `arrays` is its stored form. It has no text, but the hashes of words that texts share are easily guessed.
    """

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self._vectors: Vectors = arrays["vectors"]
        self._vocabulary = arrays["vocabulary"]
        self._words = csr_array(
            (arrays["word_weights"], arrays["word_columns"], arrays["word_starts"]),
            shape=(len(self._vectors), len(self._vocabulary)),
        )
        self._relation: Vectors = arrays["relation"]
        self._row_by_hash = {text_hash: row for row, text_hash in enumerate(arrays["text_hashes"].tolist())}

    @classmethod
    def of(cls, examples: Sequence[Example], space: EmbeddingSpace) -> Self:
        raw = space.embedder.embed([example.text for example in examples])
        has_pairs = are_pairs(examples)
        terms = _terms(examples, has_pairs)
        vocabulary = shared_vocabulary(terms)
        words = term_matrix(terms, vocabulary)
        arrays: Arrays = {
            "vectors": centre(raw, space.mean),
            "radius": np.linalg.norm(raw - space.mean, axis=1).mean(keepdims=True),
            "vocabulary": vocabulary,
            "word_weights": words.data,
            "word_columns": words.indices,
            "word_starts": words.indptr,
            "relation": relation_features(examples, space) if has_pairs else _no_columns(len(examples)),
            "text_hashes": np.array(list(map(_text_hash, examples)), dtype=np.int64),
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
                and sample._vectors.shape == (rows, width)
                and sample._relation.shape in ((rows, 0), (rows, RELATION_FEATURES))
                and (arrays["text_hashes"].shape, arrays["radius"].shape) == ((rows,), (1,))
                and all(np.isfinite(array).all() for array in arrays.values())
            )
        except (KeyError, TypeError):
            is_valid = False
        if not is_valid:
            raise ValueError("these are not the arrays of a pool's sample")
        return sample

    def __len__(self) -> int:
        return len(self._vectors)

    @property
    def vectors(self) -> Vectors:
        return self._vectors

    def texts_with(self, word: str) -> int:
        """How many of the texts have the word. One that only a single text has counts as in none."""
        columns = np.flatnonzero(self._vocabulary == hash_term(word))
        return int((self._words.indices == columns[0]).sum()) if len(columns) else 0

    @property
    def has_pairs(self) -> bool:
        return bool(self._relation.shape[1])

    @property
    def radius(self) -> float:
        """The mean distance of the raw vectors from the pool's mean."""
        return float(self.arrays["radius"][0])

    @cached_property
    def digest(self) -> str:
        return digest(
            {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in self.arrays.items()}
        )

    @cached_property
    def features(self) -> Features:
        """Those of the sample's own texts."""
        smoothed = self._smoothed
        return Features(
            self._vectors, smoothed, self._words, self._standardize(self._relation), np.arange(len(self))
        )

    def rows_of(self, examples: Sequence[Example]) -> NDArray[np.intp]:
        """Each text's row in the sample, or -1 if it is not in it."""
        return np.array(
            [self._row_by_hash.get(_text_hash(example), -1) for example in examples], dtype=np.intp
        )

    def cosines_to_others(self, vectors: Vectors, rows: NDArray[np.intp]) -> Vectors:
        """Each vector's cosines to the sample. That to its own row is -1, as if it were a new text."""
        cosines: Vectors = vectors @ self._vectors.T
        cosines[rows >= 0, rows[rows >= 0]] = -1
        return cosines

    def nearest_cosines(self, vectors: Vectors, rows: NDArray[np.intp]) -> Vectors:
        """The largest of those, which is low for a text that is unlike the pool."""
        parts = [
            self.cosines_to_others(vectors[part], rows[part]).max(axis=1)
            for part in blocks(len(rows), len(self))
        ]
        return np.concatenate(parts)

    def features_of(self, examples: Sequence[Example], space: EmbeddingSpace) -> Features:
        rows = self.rows_of(examples)
        # A text of the sample needs no embedder. The rows of the others are then overwritten.
        known = self.features[rows]
        new = np.flatnonzero(rows < 0)
        if not len(new):
            return known
        new_examples = [examples[position] for position in new.tolist()]
        known.vectors[new] = space.embed(new_examples)
        known.smoothed[new] = self._smooth(known.vectors[new])
        if self.has_pairs:
            known.relation[new] = self._standardize(relation_features(new_examples, space))
        words = term_matrix(_terms(examples, self.has_pairs), self._vocabulary)
        return Features(known.vectors, known.smoothed, words, known.relation, rows)

    @property
    def smoothing_arrays(self) -> Arrays:
        """What takes it longest to compute, for `use_smoothing_arrays` in another process."""
        pulls = self._smoother.arrays["pulls"] if neighbour_count(len(self)) else self._vectors
        return {"smoothed": self._smoothed, "pulls": pulls}

    def use_smoothing_arrays(self, arrays: Arrays) -> None:
        self._smoothed, self._smoother = arrays["smoothed"], Smoother(self._vectors, arrays["pulls"])

    @cached_property
    def _smoothed(self) -> Vectors:
        return self._smooth(self._vectors)

    @cached_property
    def _smoother(self) -> Smoother:
        return Smoother.over(self._vectors)

    def _smooth(self, vectors: Vectors) -> Vectors:
        return self._smoother(vectors) if neighbour_count(len(self)) else vectors

    def _standardize(self, relation: Vectors) -> Vectors:
        spread = np.maximum(self._relation.std(axis=0), MIN_RELATION_STD)
        standardized: Vectors = (relation - self._relation.mean(axis=0)) / spread
        return standardized


def vector_features(vectors: Vectors) -> Features:
    """The features of centred vectors that have no texts. The first of them serve as the sample."""
    anchors = vectors[:MAX_SAMPLE_ROWS]
    smoothed = Smoother.over(anchors)(vectors) if neighbour_count(len(anchors)) else vectors
    nothing = _no_columns(len(vectors))
    return Features(vectors, smoothed, csr_array(nothing), nothing, np.full(len(vectors), -1))


def _terms(examples: Sequence[Example], has_pairs: bool) -> list[Terms]:
    return [weighted_terms(example.text) | (new_words(example) if has_pairs else {}) for example in examples]


def _text_hash(example: Example) -> int:
    return int(digest(example.key)[:15], 16)


def _no_columns(rows: int) -> Vectors:
    return np.zeros((rows, 0), np.float32)
