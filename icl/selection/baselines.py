"""The control: random labels."""

from collections.abc import Sequence

from icl.selection.loop import SelectionState, Selector


class Random(Selector):
    nested = True

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        return state.shuffled()[:count]
