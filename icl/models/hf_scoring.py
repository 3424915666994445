"""Scores all choices of a query with one forward pass over its prompt."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch

from icl.core.records import ChoiceScore
from icl.models.tokenizer import Continuations
from icl.models.trie import Prefix, branches, total_scores

# Architectures that respect a 4-D attention mask and explicit position ids, each checked in the tests.
# Others (ALiBi, local or sliding attention) would silently give wrong scores, so they reuse the KV cache.
MASKABLE = {"gpt2", "gptj", "gpt_neox", "llama", "mistral", "opt", "qwen2", "qwen3"}


@torch.inference_mode()
def score_choices(model: Any, split: Continuations) -> list[ChoiceScore]:
    """Return the log-probability of each choice. Tokens that choices share are computed once."""
    trie = branches(split.choices)
    prefixes = list(trie)
    config = model.config
    if len(prefixes) == 1:
        logits = _forward(model, split.context, 1, use_cache=False)[0]
    elif config.model_type in MASKABLE and not getattr(config, "sliding_window", None):
        logits = _logits_with_tree_mask(model, split.context, prefixes)
    else:
        logits = _logits_with_kv_cache(model, split.context, prefixes)
    rows = logits.float().log_softmax(dim=-1)
    return total_scores(split, (row[ids].tolist() for row, ids in zip(rows, trie.values(), strict=True)))


def _logits_with_tree_mask(model: Any, context: list[int], prefixes: Sequence[Prefix]) -> torch.Tensor:
    """Return the next-token logits after each prefix, from a single forward pass.

    The trie's nodes are appended to the prompt, and each attends only to the prompt and its ancestors.
    """
    nodes = prefixes[1:]
    start = len(context)
    column = {node: start + offset for offset, node in enumerate(nodes)}
    visible = torch.ones(start + len(nodes), start + len(nodes), dtype=torch.bool).tril_()
    visible[start:, start:] = False
    for node in nodes:
        visible[column[node], [column[node[:depth]] for depth in range(1, len(node) + 1)]] = True
    mask = torch.zeros(visible.shape, dtype=model.dtype).masked_fill_(~visible, torch.finfo(model.dtype).min)
    positions = [*range(start), *(start + len(node) - 1 for node in nodes)]
    return _forward(
        model,
        context + [node[-1] for node in nodes],
        len(prefixes),
        attention_mask=mask[None, None].to(model.device),
        position_ids=torch.tensor([positions], device=model.device),
        use_cache=False,
    )[0]


def _logits_with_kv_cache(model: Any, context: list[int], prefixes: Sequence[Prefix]) -> torch.Tensor:
    """Return the next-token logits after each prefix, running each path on a copy of the KV cache."""
    prompt_logits, output = _forward(model, context, 1, use_cache=True)
    # transformers has used both names.
    cache_name = next((key for key in ("cache", "past_key_values") if key in output.keys()), None)  # noqa: SIM118
    logits = {prefixes[0]: prompt_logits[0]}
    for path in sorted(prefixes, key=len, reverse=True):
        if path in logits:
            continue
        if cache_name is None:
            rows = _forward(model, context + list(path), len(path), use_cache=False)[0]
        else:
            rows = _forward(
                model, path, len(path), use_cache=True, **{cache_name: copy.deepcopy(output[cache_name])}
            )[0]
        logits |= {path[: depth + 1]: row for depth, row in enumerate(rows)}
    return torch.stack([logits[prefix] for prefix in prefixes])


def _forward(model: Any, ids: Sequence[int], keep: int, **inputs: Any) -> tuple[torch.Tensor, Any]:
    """Run the model, and return the logits at the last `keep` positions along with its whole output."""
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        inputs["logits_to_keep"] = keep
    output = model(input_ids=torch.tensor([ids], device=model.device), **inputs)
    return output.logits[0, -keep:], output
