"""The baselines: random selection and least-confidence sampling."""

from collections.abc import Sequence

from pydantic import PositiveInt, validate_call

from icl.embedding.graph import Indices
from icl.selection.active import Active
from icl.selection.selector import Selector
from icl.selection.state import SelectionState


class Random(Selector):
    """Picks uniformly at random among distinct texts."""

    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        return state.shuffled()[:count]


class LeastConfidence(Active):
    """Picks the rows that the model is least confident of.

    It needs no class probabilities, so it also works for generated outputs.
    """

    needs = frozenset()

    @validate_call
    def __init__(self, *, initial: PositiveInt = 10, batch: PositiveInt = 10) -> None:
        super().__init__(initial=initial, batch=batch)

    def next_batch(self, state: SelectionState) -> Indices:
        return state.by_rising_confidence(self.rows_read)[: self.batch]
