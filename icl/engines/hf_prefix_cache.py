"""Keeps the KV cache of the prefixes that an `hf:` model's prompts share, within a bound on memory."""

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from icl.engines.hf_passes import forward
from icl.engines.shared_prefixes import common_length, shared_lengths
from icl.engines.trie import Prefix

#: Tokens that follow a cache need a mask over themselves and it, so they go through in chunks of this many.
CHUNK_TOKENS = 1024


class PrefixCache:
    """A cache that it hands out is a copy, which a forward pass may extend."""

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
