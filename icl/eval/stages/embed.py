"""The embed stage: turns a seed's rows into the pool that its selections and cells share."""

from dataclasses import dataclass

from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.eval.diagnostics import Diagnostics
from icl.eval.stages.sample import Dataset, Rows
from icl.learners.labelled_set import LabelledSet


@dataclass(frozen=True)
class EmbeddedPool:
    #: The task, the seed, and the pool without its labels. This is all that a selector or learner starts
    #: with.
    unlabelled: LabelledSet
    #: The same rows with their gold labels, which are revealed only as the rows are picked.
    rows: Rows
    diagnostics: Diagnostics


def embed_pool(dataset: Dataset, seed: int, embedder: Embedder) -> EmbeddedPool:
    """The vectors themselves are computed when they are first needed."""
    rows = dataset.pools[seed]
    pool = TextPool([row.example for row in rows], embedder)
    return EmbeddedPool(
        LabelledSet(dataset.task, pool, (), seed), rows, Diagnostics(dataset.task, pool, rows)
    )
