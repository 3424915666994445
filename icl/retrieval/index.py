"""Demonstrations by falling cosine, from a FAISS index."""

from collections.abc import Iterator

import numpy as np

from icl.retrieval.geometry import Vectors

FIRST_FETCH = 64
# Above the rounding error of a float32 inner product of unit vectors.
ROUNDING = 1e-5


class SimilarityIndex:
    def __init__(self, vectors: Vectors) -> None:
        import faiss

        self._vectors = vectors
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(vectors)

    def ranked(self, query: Vectors) -> Iterator[int]:
        """Every row, most similar first, fetched only as far as it is consumed. Ties go by index."""
        size = len(self._vectors)
        given, fetch = 0, FIRST_FETCH
        while given < size:
            fetch = min(fetch, size)  # Beyond the size, FAISS pads with -1.
            rows = self._index.search(query[None], fetch)[1][0]
            # FAISS orders ties as it likes, and rounds differently by position.
            cosines = (self._vectors[rows].astype(np.float64) * query).sum(axis=1)
            order = rows[np.lexsort((rows, -cosines))]
            settled = size if fetch == size else int((cosines > cosines.min() + ROUNDING).sum())
            yield from order[given:settled].tolist()
            given, fetch = max(given, settled), fetch * 4
