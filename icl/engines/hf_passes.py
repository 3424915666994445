"""Runs forward passes of an `hf:` model: in batches that fit its memory, and after cached prefixes."""

import copy
import inspect
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from icl.core.errors import IclError, notify
from icl.engines.devices import free_memory
from icl.engines.prefixes import Prefix, common_length, shared_lengths

Item = TypeVar("Item")
Result = TypeVar("Result")
#: Tokens that follow a cache need a mask over themselves and it, so they go through in chunks of this many.
CHUNK_TOKENS = 1024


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


class PrefixCache:
    """Keeps the KV caches of shared prefixes. It hands out copies, which a forward pass may extend."""

    def __init__(self, model: Any, max_bytes: int) -> None:
        self._model = model
        self._max_bytes = max_bytes
        # The one that was used longest ago comes first.
        self._caches: OrderedDict[Prefix, Any] = OrderedDict()
        # So that prompts which come one call at a time find their prefix too.
        self._last_prompt: list[Prefix] = []

    def groups(self, contexts: Sequence[Sequence[int]]) -> dict[Prefix, list[int]]:
        """The positions of the prompts by the prefix that they share, which is empty for the rest."""
        # A prompt's last token must be computed with it, for the logits.
        starts = [tuple(context[:-1]) for context in contexts]
        lengths = shared_lengths([*starts, *self._caches, *self._last_prompt]) if self._max_bytes else []
        self._last_prompt = starts[-1:]
        if not (any(lengths[: len(starts)]) and self.is_supported):
            return {(): list(range(len(starts)))}
        groups = defaultdict(list)
        for position, start in enumerate(starts):
            groups[start[: lengths[position]]].append(position)
        return groups

    def get(self, prefix: Prefix) -> Any:
        """The KV cache after these tokens, or None if there are none."""
        if not prefix:
            return None
        if prefix not in self._caches:
            self._caches[prefix] = self.extended(*self._longest_part(prefix))
        self._caches.move_to_end(prefix)
        # The newest stays even if it is too large, since the rest of its group is about to need it.
        while len(self._caches) > 1 and self.bytes > self._max_bytes:
            self._caches.popitem(last=False)
        return copied(self._caches[prefix])

    def end_call(self) -> None:
        if self.bytes > self._max_bytes:
            self.clear()

    def clear(self) -> None:
        self._caches.clear()

    def extended(self, cache: Any, tokens: Sequence[int]) -> Any:
        """The cache, or a new one for None, with the tokens added to it."""
        # The first pass needs no mask, however long it is.
        step = CHUNK_TOKENS if cache is not None else max(len(tokens), 1)
        for start in range(0, len(tokens), step):
            chunk = [tokens[start : start + step]]
            cache = forward(self._model, chunk, 1, cache, use_cache=True)[1]
        return cache

    @property
    def bytes(self) -> int:
        layers = (layer for cache in self._caches.values() for layer in cache.layers)
        return sum(
            tensor.untyped_storage().nbytes() for layer in layers for tensor in (layer.keys, layer.values)
        )

    @cached_property
    def is_supported(self) -> bool:
        """Whether all that the model remembers are keys and values, which do not depend on what follows."""
        if has_length_dependent_positions(self._model.config):
            return False
        cache = forward(self._model, [[0]], 1, use_cache=True)[1]
        plain = DynamicLayer, DynamicSlidingWindowLayer
        return type(cache) is DynamicCache and all(
            type(layer) in plain and layer.is_initialized for layer in cache.layers
        )

    def _longest_part(self, prefix: Prefix) -> tuple[Any, Prefix]:
        """A cache of as much of the prefix as is stored, and the tokens that it lacks."""
        best, best_length = None, 0
        for tokens, cache in self._caches.items():
            length = common_length(tokens, prefix)
            # A sliding window has dropped the tokens that a shorter prefix would need.
            can_cut = all(type(layer) is DynamicLayer for layer in cache.layers)
            if length > best_length and (length == len(tokens) or can_cut):
                best, best_length = copied(cache), length
                for layer in best.layers if length < len(tokens) else ():
                    layer.keys, layer.values = layer.keys[..., :length, :], layer.values[..., :length, :]
        return best, prefix[best_length:]


def copied(cache: Any, rows: Sequence[int] | None = None) -> Any:
    """A cache of keys and values that shares their memory, or that has only these rows of the batch."""
    other = copy.copy(cache)
    other.layers = list(map(copy.copy, cache.layers))
    if rows is not None:
        other.batch_select_indices(torch.tensor(rows))
    return other


def has_length_dependent_positions(config: Any) -> bool:
    """Some rotary embeddings change with the longest sequence in a pass."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return rope.get("rope_type") in ("dynamic", "longrope")
