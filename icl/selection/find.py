"""Hunts for one class or tag: continuous active learning, which always offers the likeliest texts."""

from collections.abc import Sequence

import numpy as np

from icl.learners.hybrid.learner import Hybrid
from icl.learners.learner import Capability, Learner
from icl.selection.selector import Selector
from icl.selection.state import SelectionState
from icl.tasks.task import Task


class Find(Selector):
    """Picks the rows that the model finds likeliest to have the class or tag `name`."""

    accepts_model = True
    needs: frozenset[Capability] = frozenset({"probabilities"})
    usual_model = "hybrid"

    def __init__(self, name: str) -> None:
        self.name = name

    def own_learner(self, task: Task) -> Learner:
        return Hybrid()

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        rows = np.flatnonzero(state.available)
        predictions = state.model(state.labels, rows.tolist())
        chances = np.array([(one.probabilities or {}).get(self.name, 0.0) for one in predictions])
        picks: list[int] = rows[np.argsort(-chances, kind="stable")[:count]].tolist()
        return picks
