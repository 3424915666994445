"""What a learner is fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

import numpy as np
from scipy.special import expit, softmax

from icl.core.errors import IclError
from icl.core.hashing import digest
from icl.core.notebook import RecordList
from icl.core.records import Demonstration, output_text
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.pool import TextPool
from icl.embedding.space import EmbeddingSpace, Smoothing
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.inference_options import InferenceOptions, default_options
from icl.retrieval.registry import DEFAULT_RETRIEVER, RetrieverSpec
from icl.retrieval.retriever import Retriever
from icl.tasks.task import Task

#: A neighbour's vote has the weight exp(cosine / temperature).
VOTE_TEMPERATURE = 0.07
#: Added to a label's share of its neighbours' vote, so that one without a like neighbour says nothing.
_VOTE_FLOOR = 0.1

Demo = TypeVar("Demo", bound=Demonstration)


@dataclass(frozen=True)
class ModelLabel(Demonstration):
    """A label that a model gave, and that may be wrong."""

    #: On any scale on which a higher one is surer.
    confidence: float | None = None


@dataclass(frozen=True)
class LabelledSet:
    """Demonstrations, with the task that they answer and the unlabelled pool that they came from."""

    task: Task
    pool: TextPool
    demonstrations: Sequence[Demonstration]
    #: The seed of the study's trial or the bank's round. A learner's own `seed` is added to it.
    seed: int = 0
    checkpoints: CheckpointStore = field(default_factory=CheckpointStore)
    #: A bank's own, in place of `default_options`.
    pipeline: InferenceOptions | None = None
    #: A study's, in place of that of a learner that prompts.
    retriever: Retriever | None = None
    #: For a learner that prompts, and was given no retriever.
    default_retrieval: RetrieverSpec = DEFAULT_RETRIEVER
    #: By the model's name, with one label for a text. None is of a text that the learner is scored on.
    model_labels: Mapping[str, Sequence[ModelLabel]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Of copies of a text, only the first counts."""
        first_by_text: dict[str, Demonstration] = {}
        for demo in self.demonstrations:
            first_by_text.setdefault(demo.example.key, demo)
        object.__setattr__(self, "demonstrations", RecordList(first_by_text.values()))

    @property
    def space(self) -> EmbeddingSpace:
        return self.pool.space

    @property
    def options(self) -> InferenceOptions:
        """What a learner uses for the options that it was not given itself."""
        return default_options(self.task) if self.pipeline is None else self.pipeline

    def retrieval_space(self, *, smooth: bool, by_labels: bool = True) -> EmbeddingSpace:
        """The space to find neighbours in.

        If `by_labels`, smoothing is cut back as far as the labels speak against it. A query that must not see
        its own label goes without that.
        """
        if not (smooth and (strength := self.pool.smoother.strength(len(self.demonstrations)))):
            return self.space
        smoothing = Smoothing(self.pool.smoother, strength)
        if by_labels and len(self.demonstrations) > 1:
            vectors = self.space.embed([demo.example for demo in self.demonstrations])
            outputs = np.array([output_text(demo.output) for demo in self.demonstrations], object)
            smoothed = _vote_likelihood(smoothing(vectors), outputs, VOTE_TEMPERATURE * (1 + strength))
            log_odds = smoothed - _vote_likelihood(vectors, outputs, VOTE_TEMPERATURE)
            smoothing = replace(smoothing, strength=strength * min(1.0, 2 * float(expit(log_odds))))
        return replace(self.space, smoothing=smoothing)


def _vote_likelihood(vectors: Vectors, outputs: np.typing.NDArray[np.object_], temperature: float) -> float:
    """The log-likelihood of the labels, each by the vote of all others."""
    cosines = vectors.astype(np.float64) @ vectors.T
    np.fill_diagonal(cosines, -np.inf)
    shares = (softmax(cosines / temperature, axis=1) * (outputs[:, None] == outputs)).sum(axis=1)
    return float(np.log(shares + _VOTE_FLOOR).sum())


def hash_order(demonstrations: Sequence[Demonstration]) -> Indices:
    """Their positions in an order that does not depend on the one in which the labels came."""
    return np.argsort([digest(demo.example.key) for demo in demonstrations]).astype(np.intp)


def in_hash_order(demonstrations: Sequence[Demo]) -> list[Demo]:
    return [demonstrations[position] for position in hash_order(demonstrations)]


class LabelSource(Protocol):
    """Anything that gives a `LabelledSet`. It stands for `Bank`, which this layer cannot import."""

    def labelled_set(self) -> LabelledSet: ...


Labelled = LabelledSet | LabelSource


def as_labelled_set(labelled: Labelled) -> LabelledSet:
    if isinstance(labelled, LabelledSet):
        return labelled
    if not hasattr(labelled, "labelled_set"):
        raise IclError(f"A learner is fitted to an icl.Bank. Got {type(labelled).__name__}.")
    return labelled.labelled_set()
