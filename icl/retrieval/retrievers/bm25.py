"""`bm25`: ranks the demonstrations by the words that they share with the query."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, validate_call

from icl.core.records import Example, normalize_name
from icl.embedding.words import UNSPACED
from icl.retrieval.retriever import Candidates, Retriever

#: Korean has spaces, but joins its particles to the words.
_BY_CHARACTER = f"{UNSPACED}\uac00-\ud7a3"
#: Python does not count accents, or the vowel signs of Arabic, Hebrew and Indic scripts, as part of a word.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_RUN = re.compile(rf"([{_BY_CHARACTER}]+)|((?:[^\W_{_BY_CHARACTER}]|[{_MARKS}])+)")


def terms(text: str) -> list[str]:
    """The words in lower case. Of a script without spaces, each character and each pair of them."""
    found = []
    for run, word in _RUN.findall(normalize_name(unicodedata.normalize("NFKC", text))):
        found += [word] if word else [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
    return found


class Bm25Retriever(Retriever):
    """Lucene's BM25. `k1` is how much a word's repeats count, and `b` how much a text's length does."""

    @validate_call
    def __init__(self, *, k1: NonNegativeFloat = 1.5, b: Annotated[float, Field(ge=0, le=1)] = 0.75) -> None:
        self.k1, self.b = k1, b

    def prepare(self, candidates: Candidates) -> None:
        from bm25s import BM25

        self._count = len(candidates.demonstrations)
        texts = [terms(demo.example.text) for demo in candidates.demonstrations]
        self._vocabulary = set().union(*texts)
        self._index = BM25(k1=self.k1, b=self.b, method="lucene")
        if self._vocabulary:
            self._index.index(texts, show_progress=False)

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        return (np.argsort(-self.scores(query), kind="stable") for query in queries)

    def scores(self, query: Example) -> NDArray[np.float32]:
        known = [term for term in terms(query.text) if term in self._vocabulary]
        return self._index.get_scores(known) if known else np.zeros(self._count, np.float32)
