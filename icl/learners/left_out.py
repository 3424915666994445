"""Groups queries by the labels that they must not use, for a model that is fitted again without those."""

from collections.abc import Iterator, Sequence

import numpy as np

from icl.core.hashing import digest
from icl.core.records import Demonstration
from icl.embedding.graph import Indices
from icl.learners.predictor import LeftOut

#: A label that must be left out costs another fit. More labels than this are left out in folds.
MAX_SINGLY_LEFT_OUT = 100
LEFT_OUT_FOLDS = 10


def hash_order(demonstrations: Sequence[Demonstration]) -> Indices:
    """Their positions in an order that does not depend on the one in which the labels came."""
    return np.argsort([digest(demo.example.key) for demo in demonstrations]).astype(np.intp)


def left_out_groups(order: Indices, left_out: LeftOut) -> Iterator[tuple[Indices | None, Indices]]:
    """Yields the positions of the labels to fit to (None for all), and the rows of the queries for that."""
    fold_of = np.argsort(order)
    if len(fold_of) > MAX_SINGLY_LEFT_OUT:
        fold_of %= LEFT_OUT_FOLDS
    folds = np.array([-1 if position is None else fold_of[position] for position in left_out])
    for fold in np.unique(folds):
        yield None if fold < 0 else order[fold_of[order] != fold], np.flatnonzero(folds == fold)
