"""The space in which cosines are taken: centred on the pool's mean, then of unit length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from icl.core.errors import IclError
from icl.core.records import Example
from icl.retrieval.embedder import Embedder
from icl.retrieval.geometry import Vectors, centre, l2_normalize
from icl.retrieval.survey import PoolSurvey, Survey


@dataclass(frozen=True, eq=False)
class EmbeddingSpace:
    """The mean is the pool's, never a batch's, so a query gets the same vector alone or among others."""

    embedder: Embedder
    mean: Vectors
    survey: Survey | None = None
    #: The share of the smoothed vector in each result.
    smoothing: float = 0.0

    def embed(self, examples: Sequence[Example]) -> Vectors:
        raw = self.embedder.embed([example.text for example in examples])
        vectors = centre(raw.reshape(len(examples), len(self.mean)), self.mean)
        if not self.smoothing:
            return vectors
        return l2_normalize((1 - self.smoothing) * vectors + self.smoothing * self.pool.smoother(vectors))

    def surveying(self, pool: Sequence[Example]) -> Self:
        return replace(self, survey=PoolSurvey(pool, self.embed))

    def smoothed(self, smooth: bool, labels: int) -> Self:
        smoothing = self.pool.smoother.strength(labels) if smooth else 0.0
        return self if smoothing == self.smoothing else replace(self, smoothing=smoothing)

    @property
    def pool(self) -> Survey:
        if self.survey is None:
            raise IclError("smooth and calibrate need the unlabelled pool of a bank or a study.")
        return self.survey
