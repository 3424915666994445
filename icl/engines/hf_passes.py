"""Runs forward passes of an `hf:` model, in batches that fit its memory."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from icl.core.errors import IclError, notify
from icl.engines.devices import free_memory

Item = TypeVar("Item")
Result = TypeVar("Result")


def cache_argument(model: Any, cache: Any) -> dict[str, Any]:
    """transformers is renaming `past_key_values` to `cache`, and both versions are supported."""
    if cache is None:
        return {}
    return {"cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values": cache}


def cache_in(output: Any) -> Any:
    """The cache that a forward pass returned under either name, or None."""
    fields = dict(output)
    return fields.get("cache", fields.get("past_key_values"))


def forward(
    model: Any, ids: Sequence[Sequence[int]], keep: int | torch.Tensor, cache: Any = None, **inputs: Any
) -> tuple[torch.Tensor, Any]:
    """Returns the logits at the last `keep` positions, or those that a tensor lists, and the cache."""
    takes_keep = "logits_to_keep" in inspect.signature(model.forward).parameters
    if takes_keep:
        inputs["logits_to_keep"] = keep
    output = model(input_ids=torch.tensor(ids, device=model.device), **cache_argument(model, cache), **inputs)
    if isinstance(keep, int):
        return output.logits[:, -keep:], cache_in(output)
    return output.logits if takes_keep else output.logits[:, keep], cache_in(output)


def next_logprobs(logits: torch.Tensor, following: Sequence[Sequence[int]]) -> list[list[float]]:
    """From each row of logits, the log-probabilities of its `following` tokens.

    They leave the GPU at once.
    """
    rows = [row for row, tokens in enumerate(following) for _ in tokens]
    columns = [token for tokens in following for token in tokens]
    values = iter(logits.float().log_softmax(dim=-1)[rows, columns].tolist())
    return [[next(values) for _ in tokens] for tokens in following]


class Batcher:
    """Keeps batches within a budget of tokens, which it halves for good whenever memory runs out."""

    def __init__(
        self, name: str, tokens: int, max_rows: int | None, *, on_out_of_memory: Callable[[], None]
    ) -> None:
        """`on_out_of_memory` frees what can be computed again."""
        self._name = name
        self.tokens = tokens
        self._max_rows = max_rows
        self._on_out_of_memory = on_out_of_memory

    def run(
        self,
        call: Callable[[Sequence[Item]], Sequence[Result]],
        items: Sequence[Item],
        size: Callable[[Item], float],
    ) -> list[Result]:
        """Gives `call` the items in batches of like `size`, and returns its results in the items' order."""
        # The largest first, so that a lack of memory shows at once.
        waiting = sorted(range(len(items)), key=lambda position: -size(items[position]))
        results: dict[int, Result] = {}
        while waiting:
            longest = size(items[waiting[0]])
            batch = waiting[: max(1, min(int(self.tokens // longest), self._max_rows or len(waiting)))]
            try:
                results.update(zip(batch, call([items[position] for position in batch]), strict=True))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds the tensors.
            if batch[0] in results:
                del waiting[: len(batch)]
            else:
                self._shrink(len(batch), longest)
        return [results[position] for position in range(len(items))]

    def _shrink(self, rows: int, longest: float) -> None:
        self._on_out_of_memory()
        free_memory()
        if rows == 1:
            raise IclError(
                f"{self._name} runs out of memory on a single prompt. Lower max_context, "
                "set dtype to bfloat16, or spread the model over more devices with device_map: auto."
            )
        self.tokens = max(1, int(rows * longest) // 2)
        notify(
            f"{self._name} ran out of memory, so its batches are made smaller. batch_tokens sets their size."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has a type for it. The CPU and Metal raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )
