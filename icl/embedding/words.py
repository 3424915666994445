"""A text's words and pairs of words as a sparse vector, which sees what a sentence embedding blurs."""

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from icl.core.records import normalize_name
from icl.core.serialization import Array
from icl.embedding.windows import within_limit

#: Thai, Lao, Burmese, Khmer, kana and Chinese characters. These scripts have no spaces, so each is a token.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W{UNSPACED}]+|\S")
#: A text is normalised in such parts, which end at a space, since that takes quadratic time at worst.
_CHUNK = re.compile(r".{1,3000}\S{0,100}", re.DOTALL)
#: A model learns only from terms that are in this many texts, so a name or a number leaves no trace in it.
MIN_TEXTS = 3
#: Fewer texts share little but words such as "the", which mislead. So no terms are learnt from them.
MIN_SAMPLE = 50
#: Of the common terms, it keeps the commonest, up to this many.
MAX_TERMS = 2**14
#: So about one in this many of all possible terms falls into a bucket that is in use.
BUCKETS_PER_TERM = 6
_HASHES = 2**32

#: A term is a word or a pair of words. These are the hashes of some terms, in ascending order.
Terms = NDArray[np.uint32]


def tokenize(text: str) -> list[str]:
    return [
        token
        for chunk in _CHUNK.findall(within_limit(text))
        for token in _TOKEN.findall(normalize_name(chunk))
    ]


def hash_term(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace"))


def hash_terms(terms: Iterable[str]) -> Terms:
    return np.unique(np.fromiter(map(hash_term, set(terms)), np.uint32))


def terms_of(text: str) -> list[str]:
    """The first word is in a pair of its own, since an opening says much about an intent."""
    tokens = tokenize(text)
    return [*tokens, *map(" ".join, pairwise(["", *tokens]))]


def shared_vocabulary(texts: Sequence[Terms]) -> Terms:
    """The terms of two or more texts. One that is in a single text links it to no other."""
    hashes, counts = np.unique(_all_hashes(texts), return_counts=True)
    return hashes[counts > 1]


def term_matrix(texts: Sequence[Terms], vocabulary: Terms) -> csr_array:
    """1 where a text has a term of the vocabulary."""
    return _in_columns(_by_hash(texts), vocabulary)


@dataclass(frozen=True)
class Buckets:
    """The hashing trick: a term's column is its hash modulo `count`. Only the `used` columns are kept.

    A saved model has this in place of a vocabulary. A good share of all words and pairs of words fall into a
    used bucket, so it does not tell which of them the texts had.
    """

    count: int
    used: Array

    @classmethod
    def of(cls, terms: Terms) -> Self:
        count = BUCKETS_PER_TERM * len(terms) + 1
        return cls(count, np.unique(terms % count))

    def fold(self, by_hash: csr_array) -> csr_array:
        """Turns a matrix whose column numbers are hashes into one with a column for each used bucket."""
        folded = by_hash.data, by_hash.indices % self.count, by_hash.indptr
        return _in_columns(csr_array(folded, shape=(by_hash.shape[0], self.count)), self.used)

    def matrix(self, texts: Sequence[Terms]) -> csr_array:
        """A row of unit length for each text."""
        return _unit_rows(self.fold(_by_hash(texts)))


def common_terms(words: csr_array, vocabulary: Terms) -> tuple[Buckets, csr_array]:
    """The buckets of the common terms of a `term_matrix`, and that matrix in those buckets."""
    counts = np.bincount(words.indices, minlength=len(vocabulary))
    commonest = np.argsort(-counts, kind="stable")[:MAX_TERMS]
    common = commonest[(counts[commonest] >= MIN_TEXTS) & (words.shape[0] >= MIN_SAMPLE)]
    buckets, kept = Buckets.of(vocabulary[common]), words[:, common]
    hashes = vocabulary[common][kept.indices].astype(np.int64)
    return buckets, _unit_rows(
        buckets.fold(csr_array((kept.data, hashes, kept.indptr), (kept.shape[0], _HASHES)))
    )


def _by_hash(texts: Sequence[Terms]) -> csr_array:
    hashes, starts = _all_hashes(texts).astype(np.int64), np.cumsum([0, *map(len, texts)])
    return csr_array((np.ones(len(hashes), np.float32), hashes, starts), shape=(len(texts), _HASHES))


def _in_columns(matrix: csr_array, columns: Array) -> csr_array:
    """`matrix[:, columns]` for ascending columns, without an index as wide as the matrix."""
    entries = matrix.tocoo()
    kept = np.isin(entries.col, columns)
    positions = entries.row[kept], np.searchsorted(columns, entries.col[kept])
    return csr_array((entries.data[kept], positions), shape=(matrix.shape[0], len(columns)))


def _unit_rows(matrix: csr_array) -> csr_array:
    lengths = np.sqrt(matrix.multiply(matrix).sum(axis=1))
    return csr_array(diags_array(1 / np.where(lengths > 0, lengths, 1)) @ matrix)


def _all_hashes(texts: Sequence[Terms]) -> Terms:
    return np.concatenate([np.empty(0, np.uint32), *texts])
