"""Retrievers that rank by the words shared with the query: `bm25`, and `fused`, which adds the cosine."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from icl.core.records import Example, normalize_name, normalize_unicode
from icl.core.registry import with_settings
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
    for run, word in _RUN.findall(normalize_name(normalize_unicode("NFKC", text))):
        found += [word] if word else [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
    return found


@with_settings
class Bm25Retriever(Retriever):
    """Lucene's BM25. `k1` is how much a word's repeats count, and `b` how much a text's length does."""

    k1: NonNegativeFloat = 1.5
    b: Annotated[float, Field(ge=0, le=1)] = 0.75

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


@with_settings
class FusedRetriever(Retriever):
    """Reciprocal-rank fusion: each ranking adds 1 / (k + rank), but BM25 nothing without a shared word."""

    k: PositiveFloat = 60

    def prepare(self, candidates: Candidates) -> None:
        examples = [demo.example for demo in candidates.demonstrations]
        self._vectors = candidates.embed(examples).astype(np.float64)
        self._bm25 = Bm25Retriever()
        self._bm25.prepare(candidates)

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        from scipy.stats import rankdata

        for query, vector in zip(queries, candidates.embed(queries), strict=True):
            cosines, by_words = self._vectors @ vector, self._bm25.scores(query)
            fused = 1 / (self.k + rankdata(-cosines, "min"))
            fused += (by_words > 0) / (self.k + rankdata(-by_words, "min"))
            yield np.lexsort((-cosines, -fused))
