"""The interface of a learner: anything that is fitted to labels and gives a predictor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, Self

from icl.core.errors import IclError
from icl.core.records import Example
from icl.engines.engine import Engine
from icl.learners.inference_options import ALL_OFF, InferenceOptions
from icl.learners.labelled_set import Labelled
from icl.learners.predictor import Predictor
from icl.retrieval.retriever import Retriever
from icl.tasks.task import Task

#: What a selection method may need from the model that it selects with.
Capability = Literal["probabilities", "features", "first-token states", "dropout passes"]


def require_labels(task: Task) -> None:
    if not task.output_type.has_labels:
        raise IclError(
            f"It needs classes, and the task {task.name} has none: its outputs differ from row to row."
        )
    require_classes(task)


def has_enough_classes(task: Task) -> bool:
    """A task with open classes may have too few to choose from."""
    output_type = task.output_type
    return len(task.classes) >= (2 if output_type.has_classes else 1 if output_type.has_tags else 0)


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
        >>> icl.Bank.open("tickets").predictor(Constant()).predict(["Hello"])
        [Prediction(output='delivery', status='ok')]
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

    # The rest is not public. Banks and studies ask these, so that they need not know a learner's class.

    #: Whether predictions carry a confidence, which a model must give in order to select.
    gives_confidence: bool = True
    #: Whether it can predict with no labels, so that a study scores it at the budget 0.
    predicts_zero_shot: bool = False
    #: Whether it learns from the unlabelled pool, so that even its zero-shot score depends on the seed.
    learns_from_pool: bool = False
    #: Whether fitting and predicting take seconds and cost nothing, so that a bank can draw its learning
    #: curve.
    is_quick_to_fit: bool = False
    #: Whether it retrieves demonstrations, so that a study runs it with each of its retrievers.
    uses_retriever: bool = False
    #: Whether it was given a retriever, or a seed for one, which a study would override.
    has_own_retrieval: bool = False
    #: Whether it keeps the replies that it gets, so that a stopped run does not pay for them again.
    caches_replies: bool = True
    #: How many GPUs it takes where there are some. None means too little work to send to a cluster.
    gpus: int | None = None
    #: The options that it was given itself.
    inference_options: InferenceOptions = ALL_OFF

    def check(self, task: Task) -> None:
        """Refuses a task that this learner cannot do, before any work is done."""
        # A user's own learner may give objects too.
        if not task.output_type.has_items:
            require_labels(task)

    def gives(self, task: Task) -> set[Capability]:
        return {"probabilities"} if self.gives_confidence and task.output_type.is_closed else set()

    def with_retriever(self, retriever: Retriever) -> Self:
        """The same loaded model, with another retriever."""
        return self

    def prompted_engines(self) -> Sequence[Engine]:
        """The language models that it prompts, whose requests a study forecasts and caps."""
        return ()

    def prompting_details(self, task: Task) -> dict[str, Any]:
        """How it prompts, for a run folder's record."""
        return {"scoring": ""}

    def prediction_key(self, task: Task) -> str | None:
        """A hash of all that its predictions depend on but the labels. None if its class and settings do."""
        return None

    def other_texts_to_embed(self, task: Task, examples: Sequence[Example]) -> list[str]:
        """What it embeds besides the examples' texts. A cluster's workers get these vectors too."""
        return []

    def training_steps(self, label_count: int) -> int:
        """The optimiser's steps for this many labels, for a dry run. 0 if it trains no network."""
        return 0

    def close(self) -> None:  # noqa: B027
        """Frees what `fit` loaded."""
