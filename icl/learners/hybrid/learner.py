"""The learner `hybrid`, for classes and for tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from icl.core.records import Demonstration
from icl.learners.embedding import embedding_capabilities
from icl.learners.embedding_predictor import EmbeddingModel, EmbeddingPredictor
from icl.learners.hybrid.checkpoints import Checkpoint, stored_or_computed
from icl.learners.hybrid.model import fit_classes
from icl.learners.hybrid.model_labels import labels_key
from icl.learners.hybrid.names import notify_if_meaningless
from icl.learners.hybrid.prior import has_recent_prior
from icl.learners.hybrid.tags import fit_tags
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Learner, Traits, require_labels
from icl.learners.predictor import AnyState, PredictorState
from icl.tasks.task import Task


class Hybrid(Learner):
    """`hybrid`: learns from the labels, the classes' names and descriptions, and the unlabelled pool."""

    def fit(self, labelled: Labelled) -> EmbeddingPredictor:
        labelled = as_labelled_set(labelled)
        self.check(labelled.task)
        if not (labelled.demonstrations or labelled.model_labels or labelled.checkpoints.selecting):
            notify_if_meaningless(labelled.task, labelled.space.embedder)
        return EmbeddingPredictor(labelled, partial(stored_or_fitted, labelled))

    def check(self, task: Task) -> None:
        require_labels(task)

    def traits(self, task: Task) -> Traits:
        return Traits(
            embedding_capabilities(task),
            predicts_zero_shot=True,
            learns_from_pool=True,
            learns_from_models=True,
            is_cheap=True,
            wording=frozenset({"classes", "descriptions", "template"}),
        )


@dataclass(frozen=True)
class _ModelCheckpoint(Checkpoint[PredictorState]):
    fit: AnyState


def stored_or_fitted(labelled: LabelledSet, demonstrations: Sequence[Demonstration]) -> EmbeddingModel:
    """A bank keeps the fit to all of its labels."""
    fit = partial(fitted, labelled, demonstrations)
    if len(demonstrations) < len(labelled.demonstrations) or labelled.checkpoints.selecting:
        return fit()
    labels = (
        [(demo.example.fields, demo.output) for demo in demonstrations],
        {name: labels_key(labels) for name, labels in labelled.model_labels.items()},
    )
    # A process that fits again and again, as a server does, would gain nothing from writing each fit.
    is_first_fit = not has_recent_prior(labelled.pool.sample)
    model = stored_or_computed(_ModelCheckpoint, "model", labelled, labels, fit, store=is_first_fit)
    return model if isinstance(model, EmbeddingModel) else fit()


def fitted(labelled: LabelledSet, demonstrations: Sequence[Demonstration]) -> EmbeddingModel:
    if labelled.task.multi_label:
        return fit_tags(labelled, demonstrations)
    return fit_classes(labelled, demonstrations).model
