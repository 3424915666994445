"""The interface of a learner: anything that is fitted to labels and gives a predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from icl.core.errors import IclError
from icl.learners.inference_options import ALL_OFF, InferenceOptions
from icl.learners.labelled_set import Labelled
from icl.learners.predictor import Predictor
from icl.tasks.task import WORDING_KEYS, Task

if TYPE_CHECKING:
    from icl.learners.fewshot.learner import FewShot

#: What a selection method may need from the model that it selects with.
Capability = Literal["confidence", "probabilities", "features", "first-token states", "dropout passes"]


@dataclass(frozen=True)
class Traits:
    """What a learner needs and gives on one task. Banks and studies ask this, and never its class."""

    gives: frozenset[Capability]
    #: Whether it can predict with no labels, so that a study scores it at the budget 0.
    predicts_zero_shot: bool = False
    #: Whether it learns from the classes' names and the pool, so that even a zero-shot score has a seed.
    learns_from_pool: bool = False
    #: Whether it learns from `LabelledSet.model_labels`, so that a study can give it a teacher.
    learns_from_models: bool = False
    #: Whether fitting and predicting take seconds and cost nothing, so that a bank can draw a learning curve.
    is_cheap: bool = False
    #: How many GPUs it takes where there are some. None means too little work to send to a cluster.
    gpus: int | None = None
    #: The optimiser's steps for a number of labels, for a dry run. 0 if it trains no network.
    training_steps: Callable[[int], int] = lambda _: 0
    #: Those that are on for it, unless a bank has other defaults.
    options: InferenceOptions = ALL_OFF
    #: The keys of the task's wording that can change its predictions.
    wording: frozenset[str] = WORDING_KEYS

    def gives_probabilities(self, task: Task) -> bool:
        """A set of tags has a probability, though a selection method cannot use those of the single tags."""
        return ("confidence" if task.multi_label else "probabilities") in self.gives


def require_labels(task: Task) -> None:
    if not task.output_type.has_labels:
        raise IclError(
            f"It needs classes, and the task {task.name} has none: its outputs differ from row to row."
        )
    require_classes(task)


def has_enough_classes(task: Task) -> bool:
    """A task with open classes may have too few to choose from."""
    return len(task.classes) >= task.output_type.min_classes


def require_classes(task: Task) -> None:
    if not has_enough_classes(task):
        raise IclError(
            f"There are too few classes to predict: {len(task.classes)}. Label more examples, or add a class."
        )


class Learner(ABC):
    """A way to learn from labels.

    Subclass it, and define `fit`. The constructor's arguments are its settings.

    An instance can stand wherever a model's spec, such as "knn", can.

    Attributes:
        fingerprint: Optional. A string that changes whenever the predictions would. A study recognises a
            learner object's earlier results by it, and otherwise by the object's attributes.

    Examples:
        >>> class FirstClass(icl.Predictor):
        ...     def answer(self, queries, left_out):
        ...         return [icl.Prediction(next(iter(self.task.classes))) for _ in queries]
        >>> class Constant(icl.Learner):
        ...     def fit(self, labelled):
        ...         return FirstClass(labelled)
        >>> icl.Bank.open("tickets").predictor(Constant()).predict(["Hello"])[0].output
        'delivery'
    """

    fingerprint: str = ""

    @abstractmethod
    def fit(self, labelled: Labelled) -> Predictor:
        """Learns from the labels.

        Args:
            labelled: An `icl.Bank`, or what a bank or a study passes: an object with the `task`, the
                `demonstrations`, and a `seed` for any random draw.

        Returns:
            An `icl.Predictor` that was made with `labelled`.

        Raises:
            IclError: If the learner cannot do the task.

        Examples:
            >>> learner = icl.FewShot("hf:distilbert/distilgpt2", max_context=64)
            >>> learner.fit(icl.Bank.open("tickets"))
            <... for 'the bank', fitted to ... labels>
        """

    # The rest is not public.

    def check(self, task: Task) -> None:
        """Refuses a task that this learner cannot do, before any work is done."""
        # A user's own learner may give objects too.
        if not task.output_type.has_items:
            require_labels(task)

    def traits(self, task: Task) -> Traits:
        is_closed = task.output_type.is_closed
        return Traits(frozenset({"confidence", "probabilities"} if is_closed else {"confidence"}))

    @property
    def few_shot(self) -> "FewShot | None":
        """The part of it that prompts a language model, which knows about costs and forecasts."""
        return None

    def close(self) -> None:  # noqa: B027
        """Frees what `fit` loaded."""
