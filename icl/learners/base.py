"""What learners are given, and what they give back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from icl.core.errors import IclError
from icl.core.records import Demonstration, Example, Prediction
from icl.prompts.task import Task
from icl.retrieval.space import Space

Query = str | Mapping[str, str] | Example


def as_examples(task: Task, queries: Iterable[Query]) -> list[Example]:
    if isinstance(queries, str | Mapping):
        raise IclError("Pass a list of queries, not a single one.")
    return [task.example(query) for query in queries]


class Labelled(Protocol):
    """Demonstrations, with the task they answer and the space of the pool they came from."""

    @property
    def task(self) -> Task: ...
    @property
    def space(self) -> Space: ...
    @property
    def demonstrations(self) -> Sequence[Demonstration]: ...


@dataclass(frozen=True)
class LabelledSet:
    task: Task
    space: Space
    demonstrations: Sequence[Demonstration]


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
        """One prediction per query. With `leave_out_same`, no query learns from its own text's label."""
        examples = as_examples(self.task, queries)
        left_out = self.own_positions(examples) if leave_out_same else [None] * len(examples)
        return self.answer(examples, left_out) if examples else []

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

    @abstractmethod
    def fit(self, labelled: Labelled) -> Predictor: ...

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
