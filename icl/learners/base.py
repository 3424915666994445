"""What learners are given, and what they give back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example, Prediction
from icl.learners.checkpoint_store import CachedCheckpoints, CheckpointStore
from icl.learners.inference_options import PLAIN, InferenceOptions
from icl.retrieval.geometry import Vectors
from icl.retrieval.space import EmbeddingSpace
from icl.tasks.task import Task

Query = str | Mapping[str, str] | Example
Probabilities = NDArray[np.float64]
#: What a method may need of the model that it selects with.
Need = Literal["probabilities", "features", "first-token states", "dropout passes"]


def as_examples(task: Task, queries: Iterable[Query]) -> list[Example]:
    if isinstance(queries, str | Mapping):
        raise IclError("Pass a list of queries, not a single one.")
    return [task.example(query) for query in queries]


class Labelled(Protocol):
    """Demonstrations, with the task they answer and the space of the pool they came from."""

    @property
    def task(self) -> Task: ...
    @property
    def space(self) -> EmbeddingSpace: ...
    @property
    def demonstrations(self) -> Sequence[Demonstration]: ...
    @property
    def pipeline(self) -> InferenceOptions:
        """What a learner does where its own settings are silent."""


@dataclass(frozen=True)
class LabelledSet:
    """`seed` and `checkpoints` are for learners that train."""

    task: Task
    space: EmbeddingSpace
    demonstrations: Sequence[Demonstration]
    seed: int = 0
    checkpoints: CheckpointStore = field(default_factory=CachedCheckpoints)
    pipeline: InferenceOptions = PLAIN


@dataclass(frozen=True)
class ModelOutputs:
    """What a model makes of some inputs, with a row for each. Unknown probabilities are NaN."""

    probabilities: Probabilities
    features: Vectors | None = None
    first_token: Vectors | None = None


class Predictor(ABC):
    def __init__(self, labelled: Labelled) -> None:
        self.task = labelled.task
        self.space = labelled.space
        first_by_text: dict[str, Demonstration] = {}
        for demonstration in labelled.demonstrations:
            first_by_text.setdefault(demonstration.example.key, demonstration)
        self.demonstrations = list(first_by_text.values())
        self._positions = {key: position for position, key in enumerate(first_by_text)}

    def predict(self, queries: Iterable[Query], *, leave_out_same: bool = False) -> list[Prediction]:
        """One prediction per query, which is `invalid` if that has no text.

        With `leave_out_same`, no query learns from its own text's label.
        """
        examples = as_examples(self.task, queries)
        asked = [query for query in examples if query.text.strip()]
        left_out = self.own_positions(asked) if leave_out_same else [None] * len(asked)
        answers = self.answer(asked, left_out) if asked else []
        if len(answers) != len(asked):
            raise IclError(f"The learner gave {len(answers)} predictions for {len(asked)} queries.")
        left = iter(answers)
        return [next(left) if query.text.strip() else Prediction(None, "invalid") for query in examples]

    def read(self, queries: Sequence[Example]) -> ModelOutputs:
        """For selecting. Columns follow the task's labels, or each question's choices."""
        return self._tabulate(queries, self.predict(queries, leave_out_same=True))

    def _tabulate(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> ModelOutputs:
        outputs = [list(dict.fromkeys(self.task.outputs(query))) for query in queries]
        table = np.zeros((len(queries), max(map(len, outputs))))
        for row, own, prediction in zip(table, outputs, predictions, strict=True):
            row[: len(own)] = (
                [prediction.probabilities.get(name, 0) for name in own]
                if prediction.probabilities
                else np.nan
            )
        return ModelOutputs(table)

    def sample(
        self, queries: Sequence[Example], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        """Readings with dropout on, from a learner that gives "dropout passes"."""
        raise NotImplementedError

    def own_positions(self, queries: Sequence[Example]) -> Sequence[int | None]:
        """For each query, the position of the demonstration with the same text."""
        return [self._positions.get(query.key) for query in queries]

    @abstractmethod
    def answer(self, queries: Sequence[Example], left_out: Sequence[int | None]) -> list[Prediction]:
        """`left_out` holds, for each query, the position of a demonstration that it must not use."""


class Learner(ABC):
    """A new learner is one subclass."""

    #: Whether predictions carry a confidence, which a model must give in order to select.
    gives_confidence: bool = True
    #: How many GPUs it takes where there are some. None means too little work to send to a cluster.
    gpus: int | None = None
    #: What its predictions depend on, where its class and settings do not say it all.
    fingerprint: str = ""
    #: What its own settings say of `smooth`, `calibrate` and `blend`.
    inference_options: InferenceOptions = PLAIN

    @abstractmethod
    def fit(self, labelled: Labelled) -> Predictor: ...

    def gives(self, task: Task) -> set[Need]:
        return {"probabilities"} if self.gives_confidence and task.is_closed else set()

    def check(self, task: Task) -> None:
        """Refuse, before any work is done, a task that this learner cannot do."""
        if not task.labels:
            raise IclError(
                f"It needs labels, and the task {task.name} has none: its outputs differ from row to row."
            )

    def close(self) -> None:  # noqa: B027
        """Free what `fit` loaded."""


def classify(outputs: Iterable[str], weights: NDArray[np.float64]) -> Prediction:
    """The heaviest of the outputs, from a non-negative weight for each."""
    if not weights.any():
        return Prediction(None, "invalid")
    probabilities = weights / weights.sum()
    best = int(probabilities.argmax())
    names = list(outputs)
    by_output = dict.fromkeys(names, 0.0)
    # A question may list one choice twice.
    for name, probability in zip(names, probabilities.tolist(), strict=True):
        by_output[name] += probability
    return Prediction(
        names[best],
        probabilities=by_output,
        confidence=float(np.log(probabilities[best])),
    )
