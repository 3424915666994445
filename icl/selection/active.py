"""What active-learning methods share: random labels first, then a batch for each newly trained model."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, validate_call

from icl.core.errors import IclError
from icl.core.hashing import generator
from icl.learners.base import Need, Probabilities
from icl.retrieval.geometry import Vectors
from icl.retrieval.graph import Indices
from icl.selection.loop import SelectionState, Selector

INITIAL = 32
BATCH = 32

Scores = NDArray[np.float64]
Features = Literal["model", "first-token", "embedder"]

_NEEDS: dict[Features, set[Need]] = {
    "model": {"features"},
    "first-token": {"first-token states"},
    "embedder": set(),
}


@dataclass(frozen=True)
class Rows:
    """Rows of the pool, with what is known of each."""

    numbers: Indices
    probabilities: Probabilities
    features: Vectors


class Active(Selector):
    """A budget that ends inside a round gets the first picks of the whole batch, so all budgets agree."""

    needs_model = True
    nested = True
    needs = frozenset({"probabilities"})
    features: Features = "embedder"

    @validate_call
    def __init__(self, *, initial: PositiveInt = INITIAL, batch: PositiveInt = BATCH) -> None:
        self.initial = initial
        self.batch = batch

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        if len(state.labelled) < self.initial:
            return state.shuffled()[: min(count, self.initial - len(state.labelled))]
        picks: list[int] = self.next_batch(state)[:count].tolist()
        return picks

    @property
    def rows_read(self) -> int:
        return max(self.most_rows_read, self.batch)

    def round_size(self, labelled: int) -> int:
        return self.initial - labelled if labelled < self.initial else self.batch

    @abstractmethod
    def next_batch(self, state: SelectionState) -> Indices:
        """`batch` rows of the pool, or all that are left. The most wanted come first."""


class OnePass(Active):
    """Chooses from one pass of the model over the pool."""

    @abstractmethod
    def choose(self, candidates: Rows, labelled: Rows, size: int, rng: np.random.Generator) -> Indices:
        """The positions of `size` candidates."""

    def next_batch(self, state: SelectionState) -> Indices:
        candidates, labelled = self._read(state)
        if not len(candidates.numbers):
            raise IclError("The model gave no probabilities for any row of the pool, so it cannot select.")
        size = min(self.batch, len(candidates.numbers))
        return candidates.numbers[self.choose(candidates, labelled, size, round_rng(state))]

    def _read(self, state: SelectionState) -> tuple[Rows, Rows]:
        """A row that a language model gives no probabilities for, such as one too long, is passed over."""
        rows = state.sample(self.rows_read) if self.needs_model else np.flatnonzero(state.available)
        numbers = np.concatenate([rows, sorted(state.labelled)]).astype(np.intp)
        is_candidate = state.available[numbers]
        asked = is_candidate | self._reads_labelled()
        probabilities, features = np.zeros((len(numbers), 0)), state.pool.vectors[numbers]
        if self.needs_model:
            reading = state.model.read(state.labels, numbers[asked].tolist())
            probabilities = np.full((len(numbers), reading.probabilities.shape[1]), np.nan)
            probabilities[asked] = reading.probabilities
            if self.features != "embedder":
                own = reading.features if self.features == "model" else reading.first_token
                assert own is not None
                features = own
        parts = is_candidate & ~np.isnan(probabilities).any(axis=1), ~is_candidate
        candidates, labelled = (Rows(numbers[part], probabilities[part], features[part]) for part in parts)
        return candidates, labelled

    def _reads_labelled(self) -> bool:
        """Whether the model must read the labelled rows too."""
        return self.features != "embedder"


class OnFeatures(OnePass):
    """`features` are the model's own, its first token's state, or the embedder's vectors."""

    @validate_call
    def __init__(
        self, *, initial: PositiveInt = INITIAL, batch: PositiveInt = BATCH, features: Features = "model"
    ) -> None:
        super().__init__(initial=initial, batch=batch)
        self.features = features
        self.needs = self.needs | _NEEDS[features]
        self.needs_model = bool(self.needs)


def round_rng(state: SelectionState) -> np.random.Generator:
    return generator(state.seed, "round", len(state.labelled))


def top(scores: Scores, size: int) -> Indices:
    """The positions of the largest, in falling order. Ties go by index."""
    return np.argsort(-scores, kind="stable")[:size]
