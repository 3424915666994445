"""The largest of many cosines. Ranking whole rows would cost more than computing them."""

import numpy as np
from numpy.typing import NDArray

from icl.retrieval.geometry import Vectors


def largest(similarities: Vectors, k: int) -> NDArray[np.intp]:
    """The columns of each row's k largest, in index order. Ties go to the lower index."""
    rows, size = similarities.shape
    # k groups each hold a value of at least the k-th largest group maximum, so nothing below it counts.
    groups = min(size, 3 * k)
    maxima = similarities[:, : size - size % groups].reshape(rows, -1, groups).max(axis=1)
    cells = np.flatnonzero(similarities >= _kth_largest(maxima, k))
    row_starts = size * np.arange(rows + 1)
    counts = np.diff(cells.searchsorted(row_starts))
    filled = np.arange(counts.max()) < counts[:, None]
    shortlist = np.full(filled.shape, -np.inf, dtype=np.float32)
    shortlist[filled] = similarities.take(cells)

    threshold = _kth_largest(shortlist, k)
    kept = shortlist >= threshold
    if np.count_nonzero(kept) > rows * k:
        above, tied = shortlist > threshold, shortlist == threshold
        kept = above | (tied & (tied.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
    columns: NDArray[np.intp] = cells[kept[filled]].reshape(rows, k) - row_starts[:-1, None]
    return columns


def _kth_largest(values: Vectors, k: int) -> Vectors:
    return np.partition(values, -k, axis=1)[:, -k, None]
