"""Trains a network, and runs it on examples in batches of similar length."""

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
from icl.learners.masked.inputs import Encoded
from icl.learners.masked.networks import Network
from icl.learners.masked.settings import FineTuning
from icl.learners.predictor import ModelOutputs

CPU_BATCH_TOKENS = 2048
GPU_BATCH_TOKENS = 16384
MAX_GRADIENT_NORM = 1.0


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's global generator from `rng` for the block, and restore its state afterwards.

    This is needed because dropout takes no generator argument.
    """
    gpus = [] if device.type == "cpu" else range(torch.accelerator.device_count())
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        seed = int(rng.integers(2**62))
        if gpus:
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
        yield


def training_steps(examples: int, settings: FineTuning) -> int:
    return max(settings.min_steps, settings.epochs * math.ceil(examples / settings.batch_size))


class ModelRunner:
    """Runs training and inference for one network on one device."""

    def __init__(self, network: Network, device: torch.device, *, mixed_precision: bool) -> None:
        self._network = network.to(device).eval()
        self._device = device
        self._mixed_precision = mixed_precision
        lacks_bfloat16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._half_dtype = torch.float16 if lacks_bfloat16 else torch.bfloat16

    def train(
        self,
        items: Sequence[Encoded],
        targets: Sequence[int],
        settings: FineTuning,
        rng: np.random.Generator,
    ) -> None:
        """Train with AdamW and a linear warm-up and decay. The weights after the last step are kept."""
        network, size, steps = self._network, settings.batch_size, training_steps(len(items), settings)
        contexts, answers = self._contexts(items), torch.tensor(targets, device=self._device)
        trainable = [weights for weights in network.parameters() if weights.requires_grad and weights.numel()]
        optimiser = torch.optim.AdamW(trainable, settings.learning_rate, fused=True)
        schedule = get_linear_schedule_with_warmup(optimiser, round(settings.warmup * steps), steps)
        scaler = torch.GradScaler(
            self._device.type, enabled=self._mixed_precision and self._half_dtype == torch.float16
        )
        epochs = (rng.permutation(len(items)).tolist() for _ in count())
        batches = (order[start : start + size] for order in epochs for start in range(0, len(order), size))
        network.train()
        with progress.bar("Training", steps) as advance:
            for rows in islice(batches, steps):
                with self._autocast():
                    logits = network([items[row] for row in rows], contexts[rows]).logits
                loss = torch.nn.functional.cross_entropy(logits.float(), answers[rows])
                if not loss.isfinite():
                    raise IclError("The training diverged. Set a lower learning_rate.")
                torch.autograd.backward(scaler.scale(loss))
                scaler.unscale_(optimiser)
                torch.nn.utils.clip_grad_norm_(trainable, MAX_GRADIENT_NORM)
                scaler.step(optimiser)
                scaler.update()
                schedule.step()
                optimiser.zero_grad()
                advance(1)
        network.eval()

    def read(self, items: Sequence[Encoded]) -> ModelOutputs:
        """Return the probabilities and features of the items, from one pass without dropout."""
        return self._read(items, self._contexts(items))

    def sample(
        self, items: Sequence[Encoded], passes: int, rng: np.random.Generator
    ) -> Iterator[ModelOutputs]:
        """Yield the outputs of `passes` passes with dropout on (Monte Carlo dropout)."""
        contexts = self._contexts(items)
        for _ in range(passes):
            self._network.train()
            try:
                with seeded(rng, self._device):
                    outputs = self._read(items, contexts)
            finally:
                self._network.eval()
            yield outputs

    def _read(self, items: Sequence[Encoded], contexts: Tensor) -> ModelOutputs:
        max_choices = max(len(item.plain) for item in items)

        def run(rows: list[int]) -> list[Tensor]:
            logits, answers, features, first_token = self._network(
                [items[row] for row in rows], contexts[rows]
            )
            probabilities = logits[:, :answers].cpu().double().softmax(dim=1)
            padded = torch.nn.functional.pad(probabilities, (0, max(0, max_choices - answers)))
            return [padded, features.float().cpu(), first_token.float().cpu()]

        probabilities, features, first_token = self._map_batches(
            "Scoring", [item.length for item in items], run
        )
        if not probabilities.isfinite().all():
            raise IclError("The trained model gives no finite probabilities. Set a lower learning_rate.")
        return ModelOutputs(probabilities.numpy(), features.numpy(), first_token.numpy())

    def _contexts(self, items: Sequence[Encoded]) -> Tensor:
        def run(rows: list[int]) -> list[Tensor]:
            return [self._network.contexts([items[row] for row in rows])]

        return self._map_batches("Encoding", [len(item.plain[0].ids) for item in items], run)[0]

    def _map_batches(
        self, title: str, lengths: list[int], run: Callable[[list[int]], list[Tensor]]
    ) -> list[Tensor]:
        """Call `run` on batches of rows of similar length, and join its outputs in the original order."""
        order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
        batch_tokens = CPU_BATCH_TOKENS if self._device.type == "cpu" else GPU_BATCH_TOKENS
        joined: list[Tensor] = []
        start = 0
        with torch.no_grad(), self._autocast(), progress.bar(title, len(order)) as advance:
            while start < len(order):
                rows = order[start : start + max(1, batch_tokens // lengths[order[start]])]
                parts = run(rows)
                if not joined:
                    joined = [part.new_empty(len(order), part.shape[1]) for part in parts]
                for whole, part in zip(joined, parts, strict=True):
                    whole[rows] = part
                start += len(rows)
                advance(len(rows))
        return joined

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, self._half_dtype, enabled=self._mixed_precision)
