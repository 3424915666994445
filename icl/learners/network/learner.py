"""The base of every learner that trains a network."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from icl.core.errors import IclError, notify, validating
from icl.core.hashing import digest
from icl.core.identity import attributes_identity, part_identity
from icl.core.installation import require_library
from icl.core.records import Example, Prediction
from icl.core.tokenization import FastTokenizer
from icl.engines.local import MODEL_LOCK
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Capability, Learner, Traits
from icl.learners.network.inputs import InputFormat
from icl.learners.network.saving import save_network
from icl.learners.predictor import LeftOut, ModelOutputs, Predictor, PredictorState
from icl.learners.registry import LEARNERS
from icl.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor, nn

    from icl.learners.network.training import NetworkTrainer

#: Returns a trained network's weights of the given name.
StoredWeights = Callable[[str], "Tensor"]


class NetworkSettings(BaseModel):
    """How a network is trained. A subclass adds settings, or gives these other defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    #: Whether a batch has texts of like lengths, which spares most of the padding.
    groups_by_length: ClassVar[bool] = False

    epochs: PositiveInt = 10
    min_steps: NonNegativeInt = 100
    batch_size: PositiveInt = 8
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 2e-5
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.06
    seed: int = 0
    mixed_precision: bool | None = None
    #: It is no part of a model's identity.
    device: str | None = Field(None, exclude=True)

    def steps(self, labels: int) -> int:
        return max(self.min_steps, self.epochs * math.ceil(labels / self.batch_size))


class NetworkLearner(Learner):
    """Trains a PyTorch network for classes or choices, afresh for each set of labels.

    A subclass defines `tokenizer` and `network`. Its models are then kept, and can be saved as ONNX.

    Args:
        name: What follows the colon, for a spec such as `finetune:ID`.
        **settings: The fields of `settings_class`.
    """

    settings_class: ClassVar[type[NetworkSettings]] = NetworkSettings
    #: Add "dropout passes" if the network has dropout, and the states that it returns after its logits.
    gives: ClassVar[frozenset[Capability]] = frozenset({"confidence", "probabilities"})
    #: Whether `initialize` needs the model of the previous round of active learning.
    uses_previous: bool = False

    def __init__(self, name: str = "", /, **settings: Any) -> None:
        require_library("torch")
        from icl.engines.devices import find_device

        self.name = name or type(self).__name__
        with validating(f"Model {self.name}", self.settings_class.model_fields):
            self.settings = self.settings_class.model_validate(settings)
        find_device(self.settings.device)

    @abstractmethod
    def tokenizer(self, labelled: LabelledSet) -> str | FastTokenizer:
        """The text of a tokenizer.json. A saved model holds it, so do not build it from the texts."""

    @abstractmethod
    def network(self, labelled: LabelledSet) -> "nn.Module":
        """A new, untrained network. PyTorch's generator is seeded for the call.

        It is also built to take stored weights, so whatever depends on the labels belongs in `initialize`.

        It takes `input_ids`, `attention_mask` and what `input_format` adds, and returns logits: a column for
        each class, or one column for choices, each of which is an input. Further columns count only in the
        loss. It may return a tuple of the logits, the features and the first token's states.

        If it has a method `contexts`, that is called once for each plain text and without gradients, and the
        network also takes the result, as `contexts`.
        """

    def input_format(self, labelled: LabelledSet) -> InputFormat:
        return InputFormat()

    def initialize(self, network: "nn.Module", labelled: LabelledSet, previous: StoredWeights | None) -> None:
        """Sets weights from the labels or the previous round's model, before the first step."""

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        """What a training step minimises. `targets` has the number of each example's class or choice.

        A question that has fewer choices than others is padded with logits of minus infinity.
        """
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, targets)

    def identity(self, labelled: LabelledSet) -> str:
        """A hash of all that the weights depend on, apart from the task and the labels.

        It covers the class, its settings and its attributes. One that uses the pool or its embedder adds it.
        """
        return digest(part_identity(type(self), LEARNERS, "learner"), attributes_identity(self))

    def fit(self, labelled: Labelled) -> Predictor:
        from icl.learners.network.training import NetworkTrainer

        labelled = as_labelled_set(labelled)
        self.check(labelled.task)
        if not labelled.demonstrations:
            raise IclError("This learner needs at least one labelled example.")
        # One seed for both, so that a bank's `select --seed 3` and `predict --set seed=3` share a model.
        seeded = copy.copy(self)
        seeded.settings = self.settings.model_copy(update={"seed": self.settings.seed + labelled.seed})
        return NetworkPredictor(labelled, NetworkTrainer(seeded, labelled))

    def check(self, task: Task) -> None:
        if not task.output_type.is_closed:
            raise IclError(f"It needs labels or choices, and the outputs of {task.name} are free text.")

    def traits(self, task: Task) -> Traits:
        gpus = 0 if self.settings.device == "cpu" else 1
        return Traits(self.gives, gpus=gpus, training_steps=self.settings.steps)

    def close(self) -> None:
        from icl.engines.devices import free_memory

        free_memory()


class NetworkPredictor(Predictor):
    def __init__(self, labelled: LabelledSet, trainer: "NetworkTrainer") -> None:
        super().__init__(labelled)
        self._trainer = trainer
        self._model = trainer.open(labelled.checkpoints.fetch(trainer, self.demonstrations))

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        unseen = [query for query, position in zip(queries, left_out, strict=True) if position is None]
        seen = [query for query, position in zip(queries, left_out, strict=True) if position is not None]
        with MODEL_LOCK:
            for_unseen = iter(self._model.predict(unseen))
            for_seen = iter(self._predict_without(set(left_out), seen))
        return [next(for_unseen if position is None else for_seen) for position in left_out]

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        return self._model.read(list(map(self._model.inputs.encode, queries)))

    def dropout_outputs(
        self, queries: Sequence[Example], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        return self._model.sample(list(map(self._model.inputs.encode, queries)), passes, rng)

    def serialize(self, folder: Path) -> PredictorState:
        with MODEL_LOCK:
            return save_network(self._model.plain_copy(), folder)

    def _predict_without(self, excluded: set[int | None], queries: Sequence[Example]) -> list[Prediction]:
        """By one model that was trained without all the excluded labels. One for each could take days."""
        kept = [demo for position, demo in enumerate(self.demonstrations) if position not in excluded]
        if not (queries and kept):
            return [Prediction(None, "invalid")] * len(queries)
        notify(f"{len(queries)} scored rows are among the labels, and get a model trained without them.")
        return self._trainer.open(CheckpointStore().fetch(self._trainer, kept)).predict(queries)
