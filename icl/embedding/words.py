"""A text's words and pairs of words as a sparse vector, which sees what a sentence embedding blurs."""

import re
import zlib
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from icl.core.records import normalize_name

#: Thai, Lao, Burmese, Khmer, kana and Chinese characters. These scripts have no spaces, so each is a token.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W{UNSPACED}]+|\S")
#: About what an embedder reads of a text.
MAX_TOKENS = 300
MAX_CHARACTERS = 10 * MAX_TOKENS

#: A term is a word or a pair of words. This maps the hash of each of a text's terms to its weight.
Terms = dict[int, float]
#: The hashes of some terms, in ascending order.
Vocabulary = NDArray[np.uint32]


def tokenize(text: str) -> list[str]:
    matches = _TOKEN.finditer(normalize_name(text[:MAX_CHARACTERS]))
    return [match[0] for match in islice(matches, MAX_TOKENS)]


def hash_term(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace"))


def weighted_terms(text: str) -> Terms:
    """Each term has the weight 1 / sqrt(its first position), since an opening says most about an intent."""
    terms: Terms = {}
    for position, (previous, token) in enumerate(pairwise(["", *tokenize(text)]), 1):
        for term in token, f"{previous} {token}":
            terms.setdefault(hash_term(term), position**-0.5)
    return terms


def shared_vocabulary(texts: Sequence[Terms]) -> Vocabulary:
    """The terms of two or more texts. One that is in a single text links it to no other."""
    hashes, counts = np.unique(_all_hashes(texts), return_counts=True)
    return hashes[counts > 1]


def term_matrix(texts: Sequence[Terms], vocabulary: Vocabulary) -> csr_array:
    """A row of unit length for each text, and a column for each term of the vocabulary."""
    hashes = _all_hashes(texts)
    weights = np.fromiter((weight for terms in texts for weight in terms.values()), np.float32)
    rows = np.repeat(np.arange(len(texts)), [len(terms) for terms in texts])
    known = np.isin(hashes, vocabulary)
    columns = np.searchsorted(vocabulary, hashes[known])
    matrix = csr_array((weights[known], (rows[known], columns)), shape=(len(texts), len(vocabulary)))
    lengths = np.sqrt(matrix.multiply(matrix).sum(axis=1))
    return csr_array(diags_array(1 / np.where(lengths > 0, lengths, 1)) @ matrix)


def _all_hashes(texts: Sequence[Terms]) -> NDArray[np.uint32]:
    return np.fromiter((term for terms in texts for term in terms), np.uint32)
