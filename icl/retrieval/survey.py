"""What predictions need of the unlabelled pool: a sample of its texts, and of its geometry."""

import heapq
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

from icl.core.hashing import digest
from icl.core.records import Example
from icl.retrieval.geometry import Vectors
from icl.retrieval.smoothing import Smoother

MOST_ANCHORS = 10_000
MOST_INPUTS = 64


class Survey(Protocol):
    @property
    def smoother(self) -> Smoother: ...
    @property
    def inputs(self) -> Sequence[Example]: ...


class PoolSurvey:
    """Distinct texts are drawn by their hash, so a study and a bank agree whatever the order of the rows."""

    def __init__(self, examples: Sequence[Example], embed: Callable[[Sequence[Example]], Vectors]) -> None:
        self._examples, self._embed = examples, embed

    @cached_property
    def smoother(self) -> Smoother:
        return Smoother.over(self._embed(self._drawn))

    @property
    def inputs(self) -> Sequence[Example]:
        return self._drawn[:MOST_INPUTS]

    @cached_property
    def _drawn(self) -> list[Example]:
        distinct = {example.key: example for example in reversed(self._examples)}
        return [distinct[key] for key in heapq.nsmallest(MOST_ANCHORS, distinct, key=digest)]
