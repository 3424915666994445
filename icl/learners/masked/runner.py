"""Passes over examples: training, and reading in batches of like length."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor
from transformers import get_linear_schedule_with_warmup

from icl.core import progress
from icl.core.errors import IclError
from icl.learners.base import ModelOutputs
from icl.learners.masked.inputs import Encoded
from icl.learners.masked.networks import Network
from icl.learners.masked.settings import FineTuning

CPU_BATCH_TOKENS = 2048
GPU_BATCH_TOKENS = 16384
LARGEST_GRADIENT = 1.0


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Dropout takes no generator, so PyTorch's own is seeded, and put back afterwards."""
    others = [] if device.type == "cpu" else range(torch.accelerator.device_count())
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        (torch.manual_seed if others else torch.default_generator.manual_seed)(int(rng.integers(2**62)))
        yield


def training_steps(examples: int, settings: FineTuning) -> int:
    return max(settings.min_steps, settings.epochs * math.ceil(examples / settings.batch_size))


class ModelRunner:
    def __init__(self, network: Network, device: torch.device, *, mixed_precision: bool) -> None:
        self._network = network.to(device).eval()
        self._device = device
        self._mixed = mixed_precision
        lacks_bfloat16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._half = torch.float16 if lacks_bfloat16 else torch.bfloat16

    def train(
        self,
        items: Sequence[Encoded],
        targets: Sequence[int],
        settings: FineTuning,
        rng: np.random.Generator,
    ) -> None:
        """AdamW, with a linear warm-up and decay. The model after the last step is the result."""
        network, size, steps = self._network, settings.batch_size, training_steps(len(items), settings)
        contexts, answers = self._contexts(items), torch.tensor(targets, device=self._device)
        learned = [weights for weights in network.parameters() if weights.requires_grad and weights.numel()]
        optimiser = torch.optim.AdamW(learned, settings.learning_rate, fused=True)
        schedule = get_linear_schedule_with_warmup(optimiser, round(settings.warmup * steps), steps)
        scaler = torch.GradScaler(self._device.type, enabled=self._mixed and self._half == torch.float16)
        epochs = (rng.permutation(len(items)).tolist() for _ in count())
        batches = (order[start : start + size] for order in epochs for start in range(0, len(order), size))
        network.train()
        with progress.bar("Training", steps) as advance:
            for rows in islice(batches, steps):
                with self._precision():
                    logits = network([items[row] for row in rows], contexts[rows]).logits
                loss = torch.nn.functional.cross_entropy(logits.float(), answers[rows])
                if not loss.isfinite():
                    raise IclError("The training diverged. Set a lower learning_rate.")
                torch.autograd.backward(scaler.scale(loss))
                scaler.unscale_(optimiser)
                torch.nn.utils.clip_grad_norm_(learned, LARGEST_GRADIENT)
                scaler.step(optimiser)
                scaler.update()
                schedule.step()
                optimiser.zero_grad()
                advance(1)
        network.eval()

    def read(self, items: Sequence[Encoded]) -> ModelOutputs:
        """Probabilities and features come from the same pass."""
        return self._read(items, self._contexts(items))

    def sample(
        self, items: Sequence[Encoded], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        """With dropout on."""
        contexts = self._contexts(items)
        for _ in range(passes):
            self._network.train()
            try:
                with seeded(rng, self._device):
                    reading = self._read(items, contexts)
            finally:
                self._network.eval()
            yield reading

    def _read(self, items: Sequence[Encoded], contexts: Tensor) -> ModelOutputs:
        most_choices = max(len(item.plain) for item in items)

        def run(rows: list[int]) -> list[Tensor]:
            logits, answers, features, first = self._network([items[row] for row in rows], contexts[rows])
            probabilities = logits[:, :answers].cpu().double().softmax(dim=1)
            padded = torch.nn.functional.pad(probabilities, (0, max(0, most_choices - answers)))
            return [padded, features.float().cpu(), first.float().cpu()]

        probabilities, features, first = self._by_length("Scoring", [item.length for item in items], run)
        if not probabilities.isfinite().all():
            raise IclError("The trained model gives no finite probabilities. Set a lower learning_rate.")
        return ModelOutputs(probabilities.numpy(), features.numpy(), first.numpy())

    def _contexts(self, items: Sequence[Encoded]) -> Tensor:
        def run(rows: list[int]) -> list[Tensor]:
            return [self._network.contexts([items[row] for row in rows])]

        return self._by_length("Encoding", [len(item.plain[0].ids) for item in items], run)[0]

    def _by_length(
        self, title: str, lengths: list[int], run: Callable[[list[int]], list[Tensor]]
    ) -> list[Tensor]:
        """What `run` gives for batches of rows, joined in the rows' own order."""
        order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
        room = CPU_BATCH_TOKENS if self._device.type == "cpu" else GPU_BATCH_TOKENS
        joined: list[Tensor] = []
        start = 0
        with torch.no_grad(), self._precision(), progress.bar(title, len(order)) as advance:
            while start < len(order):
                rows = order[start : start + max(1, room // lengths[order[start]])]
                parts = run(rows)
                joined = joined or [part.new_empty(len(order), part.shape[1]) for part in parts]
                for whole, part in zip(joined, parts, strict=True):
                    whole[rows] = part
                start += len(rows)
                advance(len(rows))
        return joined

    def _precision(self) -> torch.autocast:
        return torch.autocast(self._device.type, self._half, enabled=self._mixed)
