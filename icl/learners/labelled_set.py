"""What a learner is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from icl.core.errors import IclError
from icl.core.records import Demonstration
from icl.embedding.pool import TextPool
from icl.embedding.space import EmbeddingSpace
from icl.learners.checkpoint_store import CachedCheckpoints, CheckpointStore
from icl.learners.inference_options import ALL_OFF, InferenceOptions
from icl.tasks.task import Task


@dataclass(frozen=True)
class LabelledSet:
    """Demonstrations, with the task that they answer and the unlabelled pool that they came from."""

    task: Task
    pool: TextPool
    demonstrations: Sequence[Demonstration]
    #: The seed of the study's trial or the bank's round. A learner's own `seed` is added to it.
    seed: int = 0
    #: Where a learner that trains keeps its models.
    checkpoints: CheckpointStore = field(default_factory=CachedCheckpoints)
    #: What a learner uses for the options that it was not given itself.
    default_options: InferenceOptions = ALL_OFF

    @property
    def space(self) -> EmbeddingSpace:
        return self.pool.space

    def options(self, learner_options: InferenceOptions) -> InferenceOptions:
        return self.default_options.overridden_by(learner_options)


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
