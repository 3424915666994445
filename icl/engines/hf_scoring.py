"""Scores choices with an `hf:` model, computing each prompt and each shared prefix once."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from transformers.cache_utils import EncoderDecoderCache

from icl.core.records import ChoiceScore
from icl.engines.hf_passes import (
    Batcher,
    PrefixCache,
    cache_argument,
    cache_in,
    copied,
    forward,
    has_length_dependent_positions,
    next_logprobs,
)
from icl.engines.prefixes import Prefix, branches, total_scores
from icl.engines.tokenizer import Continuations

# Architectures that respect a 4-D attention mask and explicit position ids, each checked in the tests.
# Others (ALiBi, local attention) would silently give wrong scores, so they reuse the KV cache.
MASKABLE = {
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "gptj",
    "gpt_neox",
    "llama",
    "mistral",
    "opt",
    "phi3",
    "qwen2",
    "qwen3",
}
#: A longer prompt goes into a KV cache first, so that no mask is as large as its square.
MAX_MASKED_TOKENS = 2048
#: With a mask a CPU computes all of that square, and not half. Past this length a second pass costs less.
MAX_MASKED_TOKENS_ON_CPU = 512
#: The prompts after a shared prefix go into one row, up to this many tokens. Attention grows with its square.
PACKED_TOKENS = {"cpu": 256, "gpu": 2048}

#: For each node of a prompt's trie of choices, the log-probabilities of the tokens that can follow it.
Logprobs = list[list[float]]
#: Each choice in a pass has its own copy of the prompt's keys and values, which costs about this share of it.
CHOICE_COST = 0.25


@dataclass(frozen=True)
class _Tree:
    """What is still to compute of a prompt, and then the nodes of its choices' trie as further tokens."""

    #: How many of the prompt's tokens are in a cache already.
    start: int
    tail: list[int]
    trie: dict[Prefix, list[int]]

    @property
    def nodes(self) -> list[Prefix]:
        return list(self.trie)[1:]

    def __len__(self) -> int:
        return len(self.tail) + len(self.trie) - 1

    def tokens(self) -> list[int]:
        return self.tail + [node[-1] for node in self.nodes]

    def positions(self) -> list[int]:
        end = self.start + len(self.tail)
        return [*range(self.start, end), *(end + len(node) - 1 for node in self.nodes)]

    def visible(self, device: torch.device) -> torch.Tensor:
        """Each node attends only to the prompt and to its own ancestors."""
        visible = torch.ones(len(self), len(self), dtype=torch.bool, device=device).tril_()
        visible[len(self.tail) :, len(self.tail) :] = False
        column = {node: len(self.tail) + offset for offset, node in enumerate(self.nodes)}
        pairs = [(column[node], column[node[:depth]]) for node in column for depth in range(1, len(node) + 1)]
        if pairs:
            visible[tuple(map(list, zip(*pairs, strict=True)))] = True
        return visible


def takes_masks(config: Any, length: int) -> bool:
    """Whether the model attends to just what a mask shows it, in a sequence of this length."""
    config = config.get_text_config()
    is_in_window = length <= (getattr(config, "sliding_window", None) or length)
    return config.model_type in MASKABLE and is_in_window and not has_length_dependent_positions(config)


class CausalScorer:
    def __init__(self, model: Any, prefixes: PrefixCache, batcher: Batcher) -> None:
        self._model = model
        self._prefixes = prefixes
        self._batcher = batcher

    @torch.inference_mode()
    def score(self, splits: Sequence[Continuations]) -> list[list[ChoiceScore]]:
        logprobs: dict[int, Logprobs] = {}
        for prefix, positions in self._prefixes.groups([split.context for split in splits]).items():
            batched: dict[int, _Tree] = {}
            alone: dict[int, _Tree] = {}
            for position in positions:
                split = splits[position]
                tree = _Tree(len(prefix), split.context[len(prefix) :], branches(split.choices))
                fits_mask = takes_masks(self._model.config, split.longest) and not self._is_long(tree)
                (batched if fits_mask else alone)[position] = tree
            together = partial(self._packed_after, prefix) if prefix else self._padded
            results = self._batcher.run(together, list(batched.values()), len)
            results += self._batcher.run(
                partial(self._each_alone, prefix), list(alone.values()), lambda _: self._batcher.tokens
            )
            logprobs.update(zip([*batched, *alone], results, strict=True))
        return [total_scores(split, logprobs[position]) for position, split in enumerate(splits)]

    def _is_long(self, tree: _Tree) -> bool:
        """Whether the prompt should go into a KV cache before its choices are scored."""
        model = self._model
        masks_whole_prompt = tree.nodes and not tree.start and takes_masks(model.config, len(tree))
        if masks_whole_prompt and model.device.type == "cpu" and len(tree.tail) > MAX_MASKED_TOKENS_ON_CPU:
            return True
        return len(tree.tail) > MAX_MASKED_TOKENS

    def _padded(self, trees: Sequence[_Tree]) -> list[Logprobs]:
        """A row for each prompt, padded so that all prompts end in the same column."""
        model = self._model
        if len(trees) == 1 and not trees[0].nodes:
            logits = forward(model, [trees[0].tail], 1, use_cache=False)[0]
            return [next_logprobs(logits[0], list(trees[0].trie.values()))]
        end = max(len(tree.tail) for tree in trees)
        width = end + max(len(tree.nodes) for tree in trees)
        # Padding attends to itself, since a row that sees nothing gives NaN.
        visible = torch.eye(width, dtype=torch.bool, device=model.device).repeat(len(trees), 1, 1)
        ids, positions = [[0] * width for _ in trees], [[0] * width for _ in trees]
        for row, tree in enumerate(trees):
            span = slice(end - len(tree.tail), end + len(tree.nodes))
            visible[row, span, span] = tree.visible(model.device)
            ids[row][span], positions[row][span] = tree.tokens(), tree.positions()
        logits = self._masked(ids, positions, visible, width - end + 1, use_cache=False)
        return [
            next_logprobs(row[: len(tree.trie)], list(tree.trie.values()))
            for row, tree in zip(logits, trees, strict=True)
        ]

    def _packed_after(self, prefix: Prefix, trees: Sequence[_Tree]) -> list[Logprobs]:
        limit = PACKED_TOKENS["cpu" if self._model.device.type == "cpu" else "gpu"]
        count = max(1, limit // max(map(len, trees)))
        packs = (trees[start : start + count] for start in range(0, len(trees), count))
        return [logprobs for pack in packs for logprobs in self._packed(self._prefixes.get(prefix), pack)]

    def _packed(self, cache: Any, trees: Sequence[_Tree]) -> list[Logprobs]:
        """One row for all, in which each sees the cache and itself. A row for each would copy the cache."""
        device = self._model.device
        own = torch.block_diag(*(tree.visible(device) for tree in trees))  # type: ignore[no-untyped-call]
        visible = torch.cat([own.new_ones(len(own), trees[0].start), own], dim=1)
        ends = accumulate(map(len, trees))
        kept = [
            column
            for tree, end in zip(trees, ends, strict=True)
            for column in range(end - len(tree.trie), end)
        ]
        logits = self._masked(
            [[token for tree in trees for token in tree.tokens()]],
            [[position for tree in trees for position in tree.positions()]],
            visible[None],
            torch.tensor(kept, device=device),
            use_cache=True,
            cache=cache,
        )
        rows = iter(next_logprobs(logits[0], [tokens for tree in trees for tokens in tree.trie.values()]))
        return [[next(rows) for _ in tree.trie] for tree in trees]

    def _masked(
        self,
        ids: list[list[int]],
        positions: list[list[int]],
        visible: torch.Tensor,
        keep: int | torch.Tensor,
        **inputs: Any,
    ) -> torch.Tensor:
        model = self._model
        mask = torch.zeros_like(visible, dtype=model.dtype).masked_fill_(
            ~visible, torch.finfo(model.dtype).min
        )
        position_ids = torch.tensor(positions, device=model.device)
        return forward(model, ids, keep, attention_mask=mask[:, None], position_ids=position_ids, **inputs)[0]

    def _each_alone(self, prefix: Prefix, trees: Sequence[_Tree]) -> list[Logprobs]:
        """For prompts that are too long for a mask, and for models that would ignore one."""
        results = []
        for tree in trees:
            cache, known = self._prefixes.get(prefix), list(prefix)
            if (cache is not None or self._is_long(tree)) and self._prefixes.is_supported:
                cache, known = self._prefixes.extended(cache, tree.tail[:-1]), known + tree.tail[:-1]
                tree = _Tree(len(known), tree.tail[-1:], tree.trie)
            if cache is not None and takes_masks(self._model.config, max(tree.positions()) + 2):
                results += self._packed(cache, [tree])
            else:
                results.append(next_logprobs(self._along_each_path(cache, tree), list(tree.trie.values())))
        return results

    def _along_each_path(self, cache: Any, tree: _Tree) -> torch.Tensor:
        """The logits after each node, from a pass for each path on a copy of the prompt's cache."""
        model = self._model
        needs_cache = cache is not None or bool(tree.nodes)
        prompt_logits, cache = forward(model, [tree.tail], 1, cache, use_cache=needs_cache)
        logits: dict[Prefix, torch.Tensor] = {(): prompt_logits[0, 0]}
        for path in sorted(tree.nodes, key=len, reverse=True):
            if path in logits:
                continue
            if cache is None:
                rows = forward(model, [tree.tail + list(path)], len(path), use_cache=False)[0]
            else:
                rows = forward(model, [path], len(path), copy.deepcopy(cache), use_cache=True)[0]
            logits |= {path[: depth + 1]: row for depth, row in enumerate(rows[0])}
        return torch.stack([logits[node] for node in tree.trie])


class Seq2SeqScorer:
    """For an encoder-decoder model, such as Flan-T5."""

    def __init__(self, model: Any, batcher: Batcher) -> None:
        self._model = model
        self._batcher = batcher

    @torch.inference_mode()
    def score(self, splits: Sequence[Continuations]) -> list[list[ChoiceScore]]:
        return self._batcher.run(
            self._score_batch,
            splits,
            lambda split: len(split.context) * max(1, CHOICE_COST * len(split.choices)),
        )

    def _score_batch(self, splits: Sequence[Continuations]) -> list[list[ChoiceScore]]:
        model = self._model
        ids = self._right_padded([split.context for split in splits])
        mask = self._right_padded([[1] * len(split.context) for split in splits])
        start = self._right_padded([[model.generation_config.decoder_start_token_id]] * len(splits))
        # This also projects the prompts to the keys and values that all of their choices attend to.
        first = model(input_ids=ids, attention_mask=mask, decoder_input_ids=start, use_cache=True)
        paths = [
            (row, tuple(choice[:-1]))
            for row, split in enumerate(splits)
            for choice in split.choices
            if len(choice) > 1
        ]
        logits = {(row, tuple[int, ...]()): first.logits[row, 0] for row in range(len(splits))}
        if paths:
            rows = [row for row, _ in paths]
            cache = cache_in(first)
            parts = [copied(part, rows) for part in (cache.self_attention_cache, cache.cross_attention_cache)]
            later = model(
                encoder_outputs=(first.encoder_last_hidden_state[rows],),
                attention_mask=mask[rows],
                decoder_input_ids=self._right_padded([path for _, path in paths]),
                use_cache=True,
                **cache_argument(model, EncoderDecoderCache(*parts)),
            )
            for (row, path), steps in zip(paths, later.logits, strict=True):
                logits |= {(row, path[: depth + 1]): steps[depth] for depth in range(len(path))}
        scores = []
        for row, split in enumerate(splits):
            trie = branches(split.choices)
            nodes = torch.stack([logits[row, node] for node in trie])
            scores.append(total_scores(split, next_logprobs(nodes, list(trie.values()))))
        return scores

    def _right_padded(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        width = max(map(len, rows))
        return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=self._model.device)
