"""The `finetune:` and `promptal:` learners."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from icl.core.errors import IclError, notify, validating
from icl.core.hashing import digest
from icl.core.records import Demonstration, Example, Prediction
from icl.learners.base import Labelled, LabelledSet, Learner, ModelOutputs, Need, Predictor, classify
from icl.learners.checkpoint_store import CachedCheckpoints, CheckpointStore
from icl.learners.masked.backbone import Backbone
from icl.learners.masked.inputs import Encoded, Inputs
from icl.learners.masked.runner import ModelRunner
from icl.learners.masked.settings import FineTuning, SoftPrompting
from icl.learners.masked.trainer import MaskedTrainer
from icl.models.devices import find_device, free_memory
from icl.tasks.task import Task


class FineTune(Learner):
    """Trains all of a masked language model, afresh for each set of labels."""

    _settings_class: ClassVar[type[FineTuning]] = FineTuning

    def __init__(self, name: str, /, **settings: Any) -> None:
        with validating(f"Model {name}", self._settings_class.model_fields):
            chosen = self._settings_class.model_validate(settings)
        find_device(chosen.device)
        self._settings = chosen
        self._backbone = Backbone(name, chosen.revision)
        self.gpus = 0 if chosen.device == "cpu" else 1
        self.fingerprint = digest(
            self._backbone.checkpoint, chosen.model_dump(exclude={"device", "revision"})
        )

    def gives(self, task: Task) -> set[Need]:
        return {"probabilities", "features", "first-token states", "dropout passes"}

    def check(self, task: Task) -> None:
        if not task.is_closed:
            raise IclError(f"It needs labels or choices, and the outputs of {task.name} are free text.")
        if task.choices and self._settings.predicts_at_mask:
            raise IclError("Choices have no label words. Use finetune: without a template.")
        Inputs(task, self._backbone, self._settings)

    def fit(self, labelled: Labelled) -> Predictor:
        self.check(labelled.task)
        if not labelled.demonstrations:
            raise IclError("This learner needs at least one labelled example.")
        seed, checkpoints = (
            (labelled.seed, labelled.checkpoints)
            if isinstance(labelled, LabelledSet)
            else (0, CachedCheckpoints())
        )
        trainer = MaskedTrainer(self._backbone, self._settings, labelled.task, self.fingerprint, seed)
        return TrainedPredictor(labelled, trainer, checkpoints)

    def close(self) -> None:
        free_memory()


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
    def __init__(self, labelled: Labelled, trainer: MaskedTrainer, checkpoints: CheckpointStore) -> None:
        super().__init__(labelled)
        self._trainer = trainer
        self._model = self._trained(self.demonstrations, checkpoints)

    def answer(self, queries: Sequence[Example], left_out: Sequence[int | None]) -> list[Prediction]:
        unseen = [query for query, own in zip(queries, left_out, strict=True) if own is None]
        seen = [query for query, own in zip(queries, left_out, strict=True) if own is not None]
        answers = iter(self._predictions(self._model, unseen))
        others = iter([Prediction(None, "invalid")] * len(seen))
        excluded = set(left_out)
        # One model without them all, since one for each could take days.
        if seen and (rest := [demo for at, demo in enumerate(self.demonstrations) if at not in excluded]):
            notify(f"{len(seen)} scored rows are among the labels, and get a model trained without them.")
            others = iter(self._predictions(self._trained(rest, CachedCheckpoints()), seen))
        return [next(answers if own is None else others) for own in left_out]

    def read(self, queries: Sequence[Example]) -> ModelOutputs:
        return self._model.read(self._encode(queries))

    def sample(
        self, queries: Sequence[Example], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        return self._model.sample(self._encode(queries), passes, rng)

    def _trained(self, demonstrations: Sequence[Demonstration], checkpoints: CheckpointStore) -> ModelRunner:
        return self._trainer.open(checkpoints.fetch(self._trainer, demonstrations))

    def _encode(self, queries: Sequence[Example]) -> list[Encoded]:
        return list(map(self._trainer.inputs.encode, queries))

    def _predictions(self, model: ModelRunner, queries: Sequence[Example]) -> list[Prediction]:
        if not queries:
            return []
        items, predictions = self._encode(queries), []
        for query, item, row in zip(queries, items, model.read(items).probabilities, strict=True):
            outputs = self.task.outputs(query)
            prediction = classify(outputs, row[: len(outputs)])
            predictions.append(replace(prediction, input_tokens=item.length, shortened=item.shortened))
        return predictions
