"""What a selection method sees: the pool, the labels so far, and a model to ask about the pool."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from icl.core.errors import IclError, notify
from icl.core.hashing import generator
from icl.core.records import Demonstration, Example, Output, Prediction
from icl.embedding.pool import Pool
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import Learner, Traits
from icl.learners.predictor import ModelOutputs, Predictor
from icl.tasks.task import Task

#: The label of each labelled row of the pool.
Labels = Mapping[int, Output]


class AcquisitionModel:
    """A learner that is fitted afresh to the labels so far, each time that it is asked about some rows.

    `template` is what the learner is fitted to, with those labels in place of its demonstrations.
    """

    def __init__(self, learner: Learner, template: LabelledSet) -> None:
        self._learner = learner
        self._template = template
        #: For each pass over the pool so far, how many labels the learner had and how many rows it read.
        self.passes: list[tuple[int, int]] = []

    @property
    def traits(self) -> Traits:
        return self._learner.traits(self._template.task)

    @property
    def has_candidates(self) -> bool:
        """Whether the task's possible outputs can be listed, so that `outputs` has a column for each."""
        return self._template.task.output_type.is_closed

    @property
    def task(self) -> Task:
        return self._template.task

    def model_labels(self, rows: Sequence[int]) -> dict[int, list[Output]]:
        """The labels that models have given these rows, for those that have any."""
        by_text, examples = self._labels_by_text, self._template.pool.examples
        return {row: by_text[key] for row in rows if by_text and (key := examples[row].key) in by_text}

    @cached_property
    def _labels_by_text(self) -> dict[str, list[Output]]:
        by_text: dict[str, list[Output]] = {}
        for label in chain.from_iterable(self._template.model_labels.values()):
            by_text.setdefault(label.example.key, []).append(label.output)
        return by_text

    def __call__(self, labels: Labels, rows: Sequence[int]) -> Sequence[Prediction]:
        self.passes.append((len(labels), len(rows)))
        return self._fit(labels).predict(self._examples(rows), leave_out_same=True)

    def outputs(self, labels: Labels, rows: Sequence[int]) -> ModelOutputs:
        self.passes.append((len(labels), len(rows)))
        return self._fit(labels).model_outputs(self._examples(rows))

    def dropout_outputs(
        self, labels: Labels, rows: Sequence[int], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        self.passes += [(len(labels), len(rows))] * passes
        return self._fit(labels).dropout_outputs(self._examples(rows), passes, rng)

    def _examples(self, rows: Sequence[int]) -> list[Example]:
        return [self._template.pool.examples[row] for row in rows]

    def _fit(self, labels: Labels) -> Predictor:
        demonstrations = list(map(Demonstration, self._examples(list(labels)), labels.values()))
        return self._learner.fit(replace(self._template, demonstrations=demonstrations))


@dataclass(frozen=True, repr=False)
class SelectionState:
    """All that a selector's `propose` is given. It holds no label that has not been revealed.

    Attributes:
        pool: The unlabelled pool. It has `vectors` (centred, and of unit length), and if it is of texts,
            `examples`.
        labelled: The rows that have a label, or have been offered for one.
        labels: The label of each row that has one.
        seed: The seed for any random draw.
        available: For each row, whether it may be picked.
        model: If the selector `needs_model`: `model(labels, rows)` fits it and predicts for those rows.

    Examples:
        >>> class Curious(icl.Selector):
        ...     def propose(self, state, count):
        ...         print(state)
        ...         return state.available.nonzero()[0][:count]
        >>> icl.select([[0, 1], [1, 0], [1, 1]], 1, Curious(), labelled=[0])
        SelectionState(3 rows, 1 labelled, 2 available, seed=0)
        [1]
    """

    pool: Pool
    labelled: Sequence[int]
    labels: Labels
    seed: int
    acquisition_model: AcquisitionModel | None = None
    #: Rows that cannot be picked and do not count as labelled, such as a bank's skipped ones.
    excluded: Sequence[int] = ()
    #: Whether the selector's last proposal was shorter than asked for, and has been labelled since.
    resumed: bool = False
    #: Whether gold labels stand in for a person's, as in a study, so that small rounds keep no one waiting.
    is_simulated: bool = False

    def __repr__(self) -> str:
        counts = f"{len(self.pool)} rows, {len(self.labelled)} labelled, {self.available.sum()} available"
        return f"SelectionState({counts}, seed={self.seed})"

    @cached_property
    def available(self) -> NDArray[np.bool_]:
        """Marks the rows that may be picked: each text's first copy, if no copy is labelled or excluded."""
        available: NDArray[np.bool_] = self.pool.first_copy == np.arange(len(self.pool))
        available[self.pool.first_copy[[*self.labelled, *self.excluded]]] = False
        available.flags.writeable = False
        return available

    @property
    def model(self) -> AcquisitionModel:
        if self.acquisition_model is None:
            raise IclError("This method asks for a model's confidence, so it must set needs_model = True.")
        return self.acquisition_model

    def shuffled(self) -> list[int]:
        """The available rows in a random order, which depends on the seed alone."""
        order = generator(self.seed, "selection").permutation(len(self.pool))
        rows: list[int] = order[self.available[order]].tolist()
        return rows

    def sample(self, size: int) -> NDArray[np.intp]:
        """The available rows, in ascending order. If there are over `size`, a new random draw each round."""
        if self.available.sum() <= size:
            return np.flatnonzero(self.available)
        notify(
            f"The method reads a random {size:,} of the pool's {len(self.pool):,} rows in each round. "
            "The method's setting `sample` changes that."
        )
        order = generator(self.seed, "sample", len(self.labelled)).permutation(len(self.pool))
        return np.sort(order[self.available[order]][:size])

    def by_rising_confidence(self, size: int) -> NDArray[np.intp]:
        """The rows of `sample`, least confident first. A row that is too long for the model comes last."""
        rows = self.sample(size)
        confidences = [prediction.confidence for prediction in self.model(self.labels, rows.tolist())]
        if all(confidence is None for confidence in confidences):
            raise IclError("The model gave no confidence for any row of the pool, so it cannot select.")
        return rows[np.argsort([np.inf if value is None else value for value in confidences], kind="stable")]
