"""Several views of the same texts, and a kernel on each. `hybrid` learns with them, and `adaptive` picks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import vstack

from icl.core.serialization import Array, SparseArray
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices

Matrix = NDArray[np.float32]
Rows = Indices | slice


@dataclass(frozen=True)
class Features:
    """Each attribute has a row for each text. A view that the texts lack has no columns."""

    #: Centred on the pool's mean, and of unit length.
    vectors: Array
    #: The vectors, moved towards their neighbours in the pool.
    smoothed: Array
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
            self.smoothed[rows],
            self.words[rows],
            self.relation[rows],
            self.sample_rows[rows],
        )

    def concatenate(self, other: "Features") -> "Features":
        return Features(
            np.concatenate([self.vectors, other.vectors]),
            np.concatenate([self.smoothed, other.smoothed]),
            vstack([self.words, other.words], format="csr"),
            np.concatenate([self.relation, other.relation]),
            np.concatenate([self.sample_rows, other.sample_rows]),
        )

    @property
    def kernels(self) -> list[str]:
        """The names of the kernels whose views these texts have."""
        return [name for name in _KERNELS if getattr(self, name).shape[1]]

    def without(self, *views: str) -> "Features":
        return replace(self, **{name: getattr(self, name)[:, :0] for name in views})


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
    "smoothed": lambda left, right: _gaussian(left.smoothed, right.smoothed, 3),
    # This way round, it is the few queries that are transposed, and not the sample.
    "words": lambda left, right: (right.words @ left.words.T).toarray().T,
    "relation": lambda left, right: _gaussian(left.relation, right.relation, 0.05),
}
