"""The controls: random labels, and plain uncertainty sampling."""

from collections.abc import Sequence

from pydantic import PositiveInt, validate_call

from icl.selection.loop import SelectionState, Selector


class Random(Selector):
    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        return state.shuffled()[:count]


class LeastConfidence(Selector):
    """`initial` at random; then the least confident, `batch` at a time, scored afresh each round."""

    needs_model = True
    nested = True

    @validate_call
    def __init__(self, *, initial: PositiveInt = 10, batch: PositiveInt = 10) -> None:
        self.initial = initial
        self.batch = batch

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        if len(state.labelled) < self.initial:
            return state.shuffled()[: min(count, self.initial - len(state.labelled))]
        picks: list[int] = state.by_rising_confidence()[: min(count, self.batch)].tolist()
        return picks
