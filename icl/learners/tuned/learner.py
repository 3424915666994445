"""The learner `tuned`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from icl.core.errors import IclError, notify, validating
from icl.core.hashing import digest
from icl.core.installation import require_library
from icl.core.records import Demonstration
from icl.core.serialization import Array
from icl.learners.embedding_predictor import target_matrix
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.model import HybridModel
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set, in_hash_order
from icl.learners.learner import Learner, Traits
from icl.learners.network.learner import NetworkPredictor, NetworkSettings
from icl.learners.predictor import Predictor
from icl.learners.registry import LEARNERS
from icl.learners.tuned.predictor import TunedPredictor
from icl.tasks.task import Task

FOLDS = 3
#: It is fine-tuned on so many of the models' labels at most, since each costs as much as one by people.
MAX_MODEL_LABELS = 300


class TuningSettings(NetworkSettings):
    groups_by_length: ClassVar[bool] = True

    #: A hub id or folder to fine-tune in place of the embedder's own model.
    encoder: str | None = None
    max_context: Annotated[int, Field(ge=16)] = 128
    epochs: PositiveInt = 5
    min_steps: NonNegativeInt = 30
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 1.2e-4
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.1


class Tuned(Learner):
    """`tuned`: `hybrid` with a short fine-tuning of its encoder, if cross-validation favours that."""

    def __init__(self, **settings: Any) -> None:
        require_library("torch")
        from icl.engines.devices import find_device

        with validating("Model tuned", TuningSettings.model_fields):
            self.settings = TuningSettings.model_validate(settings)
        find_device(self.settings.device)
        self.fingerprint = digest(LEARNERS["hybrid"].version, self.settings.model_dump())

    def fit(self, labelled: Labelled) -> Predictor:
        from icl.learners.tuned.training import EncoderLearner, FoldTrainer

        labelled = as_labelled_set(labelled)
        self.check(labelled.task)
        frozen = Hybrid().fit(labelled)
        # A round of picks must not wait for training.
        if labelled.checkpoints.selecting or not (labelled.demonstrations or labelled.model_labels):
            return frozen
        encoder = EncoderLearner(self.settings, labelled)
        is_learnt = learnt_classes(labelled.task, labelled.demonstrations)
        if is_learnt.sum() < 2:
            notify(f"Fine-tuning needs {FOLDS} labels in each of two classes, so tuned is just hybrid.")
            return frozen
        trainer = FoldTrainer(encoder, labelled)
        if not (share := trainer.share_in(labelled.checkpoints.fetch(trainer, labelled.demonstrations))):
            notify("Fine-tuning did not help on the labels that were held out, so tuned is just hybrid.")
            return frozen
        return TunedPredictor(frozen, NetworkPredictor(labelled, trainer), is_learnt, share)

    def check(self, task: Task) -> None:
        if task.multi_label:
            raise IclError("tuned is for classes. For tags, use hybrid.")
        Hybrid().check(task)

    def traits(self, task: Task) -> Traits:
        return replace(
            Hybrid().traits(task),
            is_cheap=False,
            gpus=0 if self.settings.device == "cpu" else 1,
            training_steps=lambda labels: (
                FOLDS * self.settings.steps(labels - labels // FOLDS) if labels else 0
            ),
        )

    def close(self) -> None:
        from icl.engines.devices import free_memory

        free_memory()


def corrected_model_labels(labelled: LabelledSet, hybrid: HybridModel) -> list[Demonstration]:
    """Texts that only trusted models have labelled, each with the class that `hybrid` makes of that."""
    by_text = {one.example.key: one for name in hybrid.distilled for one in labelled.model_labels[name]}
    for demo in labelled.demonstrations:
        by_text.pop(demo.example.key, None)
    labels, names = list(by_text.values()), list(labelled.task.classes)
    examples = [label.example for label in in_hash_order(labels)[:MAX_MODEL_LABELS]]
    classes = hybrid.informed_logits(examples, labelled.space).argmax(axis=1)
    return [Demonstration(example, names[number]) for example, number in zip(examples, classes, strict=True)]


def learnt_classes(task: Task, demonstrations: Sequence[Demonstration]) -> Array:
    """Marks the classes that have a label in each fold. The fine-tuned encoder has no say on the others."""
    return np.bincount(target_matrix(task, demonstrations).indices, minlength=len(task.classes)) >= FOLDS
