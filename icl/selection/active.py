"""Base classes for active learning: label random rows first, then one batch per retrained model."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from icl.core.errors import IclError
from icl.core.hashing import generator
from icl.core.registry import with_settings
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.learners.learner import Capability
from icl.learners.predictor import Probabilities
from icl.selection.selector import Selector
from icl.selection.state import SelectionState

#: The default sizes of the first round, which is random, and of each later one.
INITIAL = 32
BATCH = 32

Scores = NDArray[np.float64]
FeatureSpace = Literal["model", "first-token", "embedder"]

_NEEDS: dict[FeatureSpace, set[Capability]] = {
    "model": {"features"},
    "first-token": {"first-token states"},
    "embedder": set(),
}


@dataclass(frozen=True)
class PoolRows:
    """Some rows of the pool: their indices, the model's probabilities for them, and their features."""

    indices: Indices
    probabilities: Probabilities
    features: Vectors


@with_settings
class Active(Selector):
    """An active-learning method that picks `initial` random rows, and then `batch` rows per round.

    If the budget ends inside a round, it takes the first picks of the full batch, so the picks for a small
    budget are a prefix of those for a larger one.
    """

    needs_model = True
    nested = True
    needs = frozenset({"probabilities"})

    initial: PositiveInt = INITIAL
    batch: PositiveInt = BATCH

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        if len(state.labelled) < self.initial:
            return state.shuffled()[: min(count, self.initial - len(state.labelled))]
        picks: list[int] = self.next_batch(state)[:count].tolist()
        return picks

    @property
    def rows_read(self) -> int:
        """The most pool rows that the model scores in a round."""
        return max(self.most_rows_read, self.batch)

    def round_size(self, labelled: int) -> int:
        return (self.initial - labelled) if labelled < self.initial else self.batch

    @abstractmethod
    def next_batch(self, state: SelectionState) -> Indices:
        """Return the next `batch` pool rows, best first, or all that are left."""


class OnePass(Active):
    """An active-learning method that needs one pass of the model over the pool in each round."""

    features: FeatureSpace = "embedder"

    @abstractmethod
    def choose(
        self, candidates: PoolRows, labelled: PoolRows, size: int, rng: np.random.Generator
    ) -> Indices:
        """Return the positions within `candidates` of `size` picks, best first."""

    def next_batch(self, state: SelectionState) -> Indices:
        candidates, labelled = self._run_model(state)
        if not len(candidates.indices):
            raise IclError("The model gave no probabilities for any row of the pool, so it cannot select.")
        size = min(self.batch, len(candidates.indices))
        return candidates.indices[self.choose(candidates, labelled, size, round_rng(state))]

    def _run_model(self, state: SelectionState) -> tuple[PoolRows, PoolRows]:
        """Return the candidates and the labelled rows, each with their probabilities and features.

        A candidate that gets no probabilities, such as one too long for a language model, is left out.
        """
        rows = state.sample(self.rows_read) if self.needs_model else np.flatnonzero(state.available)
        indices = np.concatenate([rows, sorted(state.labelled)]).astype(np.intp)
        is_candidate = state.available[indices]
        to_score = is_candidate | self._needs_labelled_outputs()
        probabilities = np.zeros((len(indices), 0))
        features = state.pool.vectors[indices]
        if self.needs_model:
            outputs = state.model.outputs(state.labels, indices[to_score].tolist())
            probabilities = np.full((len(indices), outputs.probabilities.shape[1]), np.nan)
            probabilities[to_score] = outputs.probabilities
            if self.features != "embedder":
                model_features = outputs.features if self.features == "model" else outputs.first_token
                assert model_features is not None
                features = model_features

        def subset(mask: NDArray[np.bool_]) -> PoolRows:
            return PoolRows(indices[mask], probabilities[mask], features[mask])

        has_probabilities = ~np.isnan(probabilities).any(axis=1)
        return subset(is_candidate & has_probabilities), subset(~is_candidate)

    def _needs_labelled_outputs(self) -> bool:
        """Return whether the model must also run on the labelled rows."""
        return self.features != "embedder"


@with_settings
class OnFeatures(OnePass):
    """An active-learning method that works in a feature space.

    `features` chooses the space: the model's features, its first token's hidden state, or the embedder's
    vectors.
    """

    features: FeatureSpace = "model"

    def __post_init__(self) -> None:
        self.needs = self.needs | _NEEDS[self.features]
        self.needs_model = bool(self.needs)


def round_rng(state: SelectionState) -> np.random.Generator:
    """Return the random generator for the current round."""
    return generator(state.seed, "round", len(state.labelled))


def top(scores: Scores, size: int) -> Indices:
    """Return the positions of the `size` largest scores, largest first. Ties go to the lower index."""
    return np.argsort(-scores, kind="stable")[:size]
