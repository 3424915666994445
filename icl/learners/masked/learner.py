"""The `finetune:` and `promptal:` learners."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from icl.core.errors import IclError, notify, validating
from icl.core.hashing import digest
from icl.core.records import Demonstration, Example, Prediction
from icl.engines.devices import find_device, free_memory
from icl.engines.local import MODEL_LOCK
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Learner, Traits
from icl.learners.masked.backbone import Backbone
from icl.learners.masked.inputs import Encoded, Inputs
from icl.learners.masked.runner import ModelRunner, training_steps
from icl.learners.masked.settings import FineTuning, SoftPrompting
from icl.learners.masked.trainer import MaskedTrainer
from icl.learners.predictor import LeftOut, ModelOutputs, Predictor, predict_argmax
from icl.tasks.task import Task


class FineTune(Learner):
    """Trains all of a masked language model, afresh for each set of labels."""

    _settings_class: ClassVar[type[FineTuning]] = FineTuning

    def __init__(self, name: str, /, **settings: Any) -> None:
        with validating(f"Model {name}", self._settings_class.model_fields):
            self._settings = self._settings_class.model_validate(settings)
        find_device(self._settings.device)
        self._backbone = Backbone(name, self._settings.revision)
        self.fingerprint = self._fingerprint(self._settings)

    def traits(self, task: Task) -> Traits:
        return Traits(
            frozenset({"confidence", "probabilities", "features", "first-token states", "dropout passes"}),
            gpus=0 if self._settings.device == "cpu" else 1,
            training_steps=partial(training_steps, settings=self._settings),
        )

    def check(self, task: Task) -> None:
        if not task.output_type.is_closed:
            raise IclError(f"It needs labels or choices, and the outputs of {task.name} are free text.")
        if self._settings.predicts_at_mask and not task.output_type.has_classes:
            raise IclError("Choices have no label words. Use finetune: without a template.")
        # It refuses a template, label word or context that cannot work.
        Inputs(task, self._backbone, self._settings)

    def fit(self, labelled: Labelled) -> Predictor:
        labelled = as_labelled_set(labelled)
        self.check(labelled.task)
        if not labelled.demonstrations:
            raise IclError("This learner needs at least one labelled example.")
        # One seed for both, so that a bank's `select --seed 3` and `predict --set seed=3` share a model.
        settings = self._settings.model_copy(update={"seed": self._settings.seed + labelled.seed})
        trainer = MaskedTrainer(self._backbone, settings, labelled.task, self._fingerprint(settings))
        return TrainedPredictor(labelled, trainer)

    def close(self) -> None:
        free_memory()

    def _fingerprint(self, settings: FineTuning) -> str:
        return digest(self._backbone.checkpoint, settings.model_dump(exclude={"device", "revision"}))


class SoftPromptTune(FineTune):
    """Trains the model together with a soft prompt, part of which is made for each input."""

    _settings_class = SoftPrompting

    def check(self, task: Task) -> None:
        super().check(task)
        settings, config = self._settings, self._backbone.config
        assert isinstance(settings, SoftPrompting)
        width = getattr(config, "embedding_size", None) or config.hidden_size
        if settings.fusion == "attention" and width % settings.heads:
            raise IclError(f"heads must divide the model's width of {width}. Got {settings.heads}.")


class TrainedPredictor(Predictor):
    def __init__(self, labelled: LabelledSet, trainer: MaskedTrainer) -> None:
        super().__init__(labelled)
        self._trainer = trainer
        self._model = self._trained_on(self.demonstrations, labelled.checkpoints)

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        unseen = [query for query, position in zip(queries, left_out, strict=True) if position is None]
        seen = [query for query, position in zip(queries, left_out, strict=True) if position is not None]
        with MODEL_LOCK:
            for_unseen = iter(self._predict_with(self._model, unseen))
            for_seen = iter(self._predict_without(set(left_out), seen))
        return [next(for_unseen if position is None else for_seen) for position in left_out]

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        return self._model.read(self._encode(queries))

    def dropout_outputs(
        self, queries: Sequence[Example], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        return self._model.sample(self._encode(queries), passes, rng)

    def _predict_without(self, excluded: set[int | None], queries: Sequence[Example]) -> list[Prediction]:
        """By one model that was trained without all the excluded labels. One for each could take days."""
        kept = [demo for position, demo in enumerate(self.demonstrations) if position not in excluded]
        if not (queries and kept):
            return [Prediction(None, "invalid")] * len(queries)
        notify(f"{len(queries)} scored rows are among the labels, and get a model trained without them.")
        return self._predict_with(self._trained_on(kept, CheckpointStore()), queries)

    def _predict_with(self, model: ModelRunner, queries: Sequence[Example]) -> list[Prediction]:
        if not queries:
            return []
        items, predictions = self._encode(queries), []
        for query, item, row in zip(queries, items, model.read(items).probabilities, strict=True):
            candidates = self.task.output_type.candidates(query)
            prediction = predict_argmax(candidates, row[: len(candidates)])
            predictions.append(replace(prediction, input_tokens=item.length, shortened=item.shortened))
        return predictions

    def _trained_on(
        self, demonstrations: Sequence[Demonstration], checkpoints: CheckpointStore
    ) -> ModelRunner:
        return self._trainer.open(checkpoints.fetch(self._trainer, demonstrations))

    def _encode(self, queries: Sequence[Example]) -> list[Encoded]:
        return list(map(self._trainer.inputs.encode, queries))
