"""Trains a network in PyTorch, runs it, and writes and reads its weights."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_model, save_model
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import get_linear_schedule_with_warmup

from icl.core import progress
from icl.core.errors import IclError, first_line
from icl.core.files import replacing
from icl.core.hashing import digest, generator
from icl.core.identity import RESULTS_VERSION
from icl.core.onnx_export import export_onnx
from icl.core.records import Demonstration
from icl.engines.devices import find_device
from icl.learners.checkpoint_store import labels_digest
from icl.learners.labelled_set import LabelledSet
from icl.learners.network.inputs import Batch, Encoded, Inputs
from icl.learners.network.learner import NetworkLearner, NetworkSettings
from icl.learners.network.saving import PLAIN, onnx_inputs
from icl.learners.network.scoring import CPU_BATCH_TOKENS, Scorer
from icl.learners.predictor import ModelOutputs

GPU_BATCH_TOKENS = 16384
MAX_GRADIENT_NORM = 1.0
#: Lengths are blurred by about this share, so that batches of like lengths differ from epoch to epoch.
LENGTH_JITTER = 0.25


class NetworkTrainer:
    """Trains and opens the models of one learner and task, for a `CheckpointStore`."""

    def __init__(self, learner: NetworkLearner, labelled: LabelledSet) -> None:
        self._learner, self._labelled, self._settings = learner, labelled, learner.settings
        self._device = find_device(self._settings.device)
        task = labelled.task
        self.inputs = Inputs(task, learner.tokenizer(labelled), learner.input_format(labelled))
        self.uses_previous = learner.uses_previous
        wording: list[object] = [task.inputs, task.choices, list(task.classes.items()), task.template]
        if task.descriptions and (cloze := self.inputs.format.cloze) and cloze.template is True:
            wording += [task.descriptions, task.separator]
        self.recipe = digest(RESULTS_VERSION, learner.identity(labelled), wording, self._settings.seed)

    def data_digest(self, demonstrations: Sequence[Demonstration]) -> str:
        return labels_digest(demonstrations)

    def train(self, demonstrations: Sequence[Demonstration], previous: Path | None, target: Path) -> None:
        write_weights(self.trained(demonstrations, previous), target)

    def trained(self, demonstrations: Sequence[Demonstration], previous: Path | None) -> nn.Module:
        # Sorted, so that the same labels give the same model in whatever order they came.
        ordered = sorted(demonstrations, key=lambda demo: demo.example.key)
        labelled, settings = replace(self._labelled, demonstrations=ordered), self._settings
        candidates = labelled.task.output_type.candidates
        targets = [candidates(demo.example).index(demo.output) for demo in ordered]
        steps = settings.steps(len(ordered))
        progress.log(f"Training {self._learner.name} on {len(ordered)} labels, for {steps} steps")
        rng = generator(settings.seed, "training")
        with seeded(rng, self._device):
            network = self._learner.network(labelled)
            stored = partial(stored_weights, previous) if previous else None
            self._learner.initialize(network, labelled, stored)
            items = [self.inputs.encode(demo.example) for demo in ordered]
            self._runner(network).train(items, targets, settings, self._learner.loss, rng)
        return network

    def open(self, path: Path) -> "ModelRunner":
        # Without labels, so that nothing but the weights can tell of one that was left out.
        with seeded(generator(self._settings.seed, "opening"), self._device):
            network = self._learner.network(replace(self._labelled, demonstrations=()))
        with _opening(path):
            load_model(network, path)
        return self._runner(network)

    def _runner(self, network: nn.Module) -> "ModelRunner":
        mixed_precision = self._settings.mixed_precision
        if mixed_precision is None:
            mixed_precision = self._device.type == "cuda"
        return ModelRunner(network, self.inputs, self._device, mixed_precision=mixed_precision)


class ModelRunner(Scorer):
    """Runs training and inference for one network on one device."""

    def __init__(
        self, network: nn.Module, inputs: Inputs, device: torch.device, *, mixed_precision: bool = False
    ) -> None:
        super().__init__(inputs, CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS)
        self._network = network.to(device).eval()
        self._device = device
        self._mixed_precision = mixed_precision
        lacks_bfloat16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._half_dtype = torch.float16 if lacks_bfloat16 else torch.bfloat16

    def train(
        self,
        items: Sequence[Encoded],
        targets: Sequence[int],
        settings: NetworkSettings,
        loss_of: Callable[[Tensor, Tensor], Tensor],
        rng: np.random.Generator,
    ) -> None:
        """Trains with AdamW and a linear warm-up and decay. The weights after the last step are kept."""
        network, steps = self._network, settings.steps(len(items))
        contexts, answers = self._contexts(items), torch.tensor(targets, device=self._device)
        trainable = [weights for weights in network.parameters() if weights.requires_grad and weights.numel()]
        optimiser = torch.optim.AdamW(trainable, settings.learning_rate, fused=True)
        schedule = get_linear_schedule_with_warmup(optimiser, round(settings.warmup * steps), steps)
        scaler = torch.GradScaler(
            self._device.type, enabled=self._mixed_precision and self._half_dtype == torch.float16
        )
        batches = _training_batches([item.length for item in items], settings, rng)
        network.train()
        with progress.bar("Training", steps) as advance:
            for positions in islice(batches, steps):
                logits = self._forward(items, contexts, positions)[0].float()
                sizes = [len(items[position].rows) for position in positions]
                self._check_shape(logits[..., : self.columns].shape, sum(sizes))
                if not self.inputs.task.classes:
                    logits = pad_sequence(list(logits[:, 0].split_with_sizes(sizes)), True, -torch.inf)
                loss = loss_of(logits, answers[positions])
                if not loss.isfinite():
                    raise IclError("The training diverged. Set a lower learning_rate.")
                torch.autograd.backward(scaler.scale(loss))
                scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(trainable, MAX_GRADIENT_NORM)
                scaler.step(optimiser)
                scaler.update()
                schedule.step()
                optimiser.zero_grad()
                advance(1)
        network.eval()

    def read(self, items: Sequence[Encoded]) -> ModelOutputs:
        return self._read(items, self._contexts(items))

    def sample(
        self, items: Sequence[Encoded], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        """Yields the outputs of `passes` passes with dropout on (Monte Carlo dropout)."""
        contexts = self._contexts(items)
        for _ in range(passes):
            self._network.train()
            try:
                with seeded(rng, self._device):
                    outputs = self._read(items, contexts)
            finally:
                self._network.eval()
            yield outputs

    def plain_copy(self) -> "ModelRunner":
        """On the CPU, in full precision."""
        return ModelRunner(copy.deepcopy(self._network), self.inputs, torch.device("cpu"))

    def export(self, items: Sequence[Encoded], path: Path) -> None:
        """Writes the ONNX file, by tracing the network on these items."""
        example = self._tensors(onnx_inputs(self.inputs, items))
        axes = {
            name: dict(enumerate(["rows", f"{name}_tokens"][: one.ndim])) for name, one in example.items()
        }
        # ONNX lacks the fused kernel of PyTorch's own attention layers.
        was_fused = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            export_onnx(_Whole(self._network, self.columns).eval(), example, axes, path)
        finally:
            torch.backends.mha.set_fastpath_enabled(was_fused)

    @torch.no_grad()
    def _read(self, items: Sequence[Encoded], contexts: Sequence[Tensor]) -> ModelOutputs:
        def run(positions: list[int]) -> list[NDArray[np.float32]]:
            logits, *states = self._forward(items, contexts, positions)
            return [part.float().cpu().numpy() for part in (logits[..., : self.columns], *states)]

        return self._score(items, run)

    def _forward(
        self, items: Sequence[Encoded], contexts: Sequence[Tensor], positions: list[int]
    ) -> tuple[Tensor, ...]:
        arguments = self._tensors(self.inputs.batch([items[position] for position in positions]))
        if contexts:
            arguments["contexts"] = torch.cat([contexts[position] for position in positions])
        with self._autocast():
            return _outputs(self._network, arguments)

    @torch.no_grad()
    def _contexts(self, items: Sequence[Encoded]) -> list[Tensor]:
        """The network's `contexts` of each item, if it has such a method."""
        if not (contexts_of := getattr(self._network, "contexts", None)):
            return []
        found: dict[int, Tensor] = {}
        for positions in self._batches("Encoding", [len(item.plain[0].ids) for item in items]):
            batch = [items[position] for position in positions]
            with self._autocast():
                contexts = contexts_of(**self._tensors(self.inputs.plain_batch(batch)))
            found.update(zip(positions, contexts.split([len(item.plain) for item in batch]), strict=True))
        return [found[position] for position in range(len(items))]

    def _tensors(self, batch: Batch) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array).to(self._device) for name, array in batch.items()}

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, self._half_dtype, enabled=self._mixed_precision)


class _Whole(nn.Module):
    """A network with its contexts, from `onnx_inputs` to the logits that count."""

    def __init__(self, network: nn.Module, columns: int) -> None:
        super().__init__()
        self.network, self.columns = network, columns

    def forward(self, **tensors: Tensor) -> Tensor:
        plain = {name.removeprefix(PLAIN): tensors.pop(name) for name in [*tensors] if name.startswith(PLAIN)}
        if contexts_of := getattr(self.network, "contexts", None):
            tensors["contexts"] = contexts_of(**plain)
        return _outputs(self.network, tensors)[0][:, : self.columns]


def _training_batches(
    lengths: Sequence[int], settings: NetworkSettings, rng: np.random.Generator
) -> Iterator[list[int]]:
    """The positions of each batch's examples, for one epoch after another."""
    starts = np.arange(0, len(lengths), settings.batch_size)
    while True:
        if settings.groups_by_length:
            order = np.argsort(np.log1p(lengths) + rng.normal(0, LENGTH_JITTER, len(lengths)))
            rng.shuffle(starts)
        else:
            order = rng.permutation(len(lengths))
        yield from (order[start : start + settings.batch_size].tolist() for start in starts)


def _outputs(network: nn.Module, arguments: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
    outputs = network(**arguments)
    return outputs if isinstance(outputs, tuple) else (outputs,)


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seeds PyTorch's global generator from `rng` for the block, since dropout takes no generator."""
    gpus = [] if device.type == "cpu" else range(torch.accelerator.device_count())
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        seed = int(rng.integers(2**62))
        if gpus:
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
        yield


def write_weights(network: nn.Module, target: Path) -> None:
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


def stored_weights(path: Path, name: str) -> Tensor:
    with _opening(path), safe_open(path, "pt") as file:
        # Tied weights are stored once, and their other names lead to them.
        weights: Tensor = file.get_tensor((file.metadata() or {}).get(name, name))
    return weights


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        raise IclError(f"{path} cannot be read: {first_line(error)}. Delete it to train again.") from None
