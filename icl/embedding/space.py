"""The space in which cosines are taken: embeddings centred on the pool's mean, and of unit length."""

from collections.abc import Sequence
from dataclasses import dataclass

from icl.core.records import Example
from icl.embedding.embedder import Embedder
from icl.embedding.geometry import Vectors, centre
from icl.embedding.smoothing import Smoothing


@dataclass(frozen=True, eq=False)
class EmbeddingSpace:
    """Turns examples into vectors.

    The mean is the pool's and never a batch's, so a query gets the same vector alone or among others.
    """

    embedder: Embedder
    mean: Vectors
    smoothing: Smoothing | None = None

    def embed(self, examples: Sequence[Example]) -> Vectors:
        return self.embed_texts([example.text for example in examples])

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        vectors = centre(self.embedder.embed(texts).reshape(len(texts), len(self.mean)), self.mean)
        return self.smoothing(vectors) if self.smoothing else vectors
