"""Trains a masked language model on a set of labels, saves it to a file, and opens such files."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_model, save_model

from icl.core import progress
from icl.core.errors import IclError, first_line
from icl.core.files import replacing
from icl.core.hashing import digest, generator
from icl.core.identity import RESULTS_VERSION
from icl.core.records import Demonstration
from icl.engines.devices import find_device
from icl.learners.masked.backbone import Backbone
from icl.learners.masked.inputs import Inputs
from icl.learners.masked.networks import Classifier, Cloze, Network
from icl.learners.masked.runner import ModelRunner, seeded, training_steps
from icl.learners.masked.settings import FineTuning, SoftPrompting
from icl.learners.masked.soft_prompt import SoftPrompt
from icl.tasks.task import Task


class MaskedTrainer:
    """Trains and opens the models of one backbone, task and set of settings.

    `identity` is a hash of the backbone's weights and the settings.
    """

    def __init__(self, backbone: Backbone, settings: FineTuning, task: Task, identity: str) -> None:
        self._backbone = backbone
        self._settings = settings
        self._task = task
        self._seed = settings.seed
        self._device = find_device(settings.device)
        self.inputs = Inputs(task, backbone, settings)
        self.uses_previous = isinstance(settings, SoftPrompting) and settings.sample_tokens > 0
        wording = task.inputs, task.choices, list(task.classes.items()), task.template
        self.recipe = digest(RESULTS_VERSION, identity, wording, self._seed)

    def train(self, demonstrations: Sequence[Demonstration], previous: Path | None, target: Path) -> None:
        # Sorted, so that the same labels give the same model in whatever order they came.
        ordered = sorted(demonstrations, key=lambda demo: demo.example.key)
        candidates = self._task.output_type.candidates
        targets = [candidates(demo.example).index(demo.output) for demo in ordered]
        steps = training_steps(len(ordered), self._settings)
        progress.log(f"Training {self._backbone.name} on {len(ordered)} labels, for {steps} steps")
        rng = generator(self._seed, "training")
        with seeded(rng, self._device):
            network = self.untrained()
            if previous and network.encoder is not None:
                self._load_encoder(network, previous)
            items = [self.inputs.encode(demo.example) for demo in ordered]
            self._runner(network).train(items, targets, self._settings, rng)
        with replacing(target) as draft:
            draft.touch()
            usual_mode = draft.stat().st_mode
            try:
                save_model(network.cpu(), str(draft))
            except SafetensorError as error:
                raise IclError(f"{target}: cannot be written: {first_line(error)}") from None
            # safetensors lets only the owner read it, and a bank may be served by another user.
            with suppress(OSError):
                draft.chmod(usual_mode)

    def open(self, path: Path) -> ModelRunner:
        with seeded(generator(self._seed, "opening"), self._device):
            network = self.untrained()
        with _opening(path):
            load_model(network, path)
        return self._runner(network)

    def untrained(self) -> Network:
        settings = self._settings
        model = self._backbone.load(with_head=settings.predicts_at_mask)
        if not settings.predicts_at_mask:
            return Classifier(model, len(self._task.classes))
        if not isinstance(settings, SoftPrompting):
            return Cloze(model, self.inputs.words)
        prompt = SoftPrompt(settings, model.config.hidden_size, model.get_input_embeddings().embedding_dim)
        encoder = copy.deepcopy(model.base_model) if self.uses_previous else None
        return Cloze(model, self.inputs.words, prompt, encoder)

    def _load_encoder(self, network: Network, previous: Path) -> None:
        """Sets the frozen encoder's weights to those of the backbone that the previous round trained."""
        assert network.encoder is not None
        prefix = f"model.{network.model.base_model_prefix}."
        with _opening(previous), safe_open(previous, "pt") as file, torch.no_grad():
            # Tied weights are stored once, and their other names lead to them.
            stored_as = file.metadata() or {}
            for name, weights in network.encoder.named_parameters():
                weights.copy_(file.get_tensor(stored_as.get(prefix + name, prefix + name)))

    def _runner(self, network: Network) -> ModelRunner:
        mixed_precision = self._settings.mixed_precision
        if mixed_precision is None:
            mixed_precision = self._device.type == "cuda"
        return ModelRunner(network, self._device, mixed_precision=mixed_precision)


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        raise IclError(f"{path} cannot be read: {first_line(error)}. Delete it to train again.") from None
