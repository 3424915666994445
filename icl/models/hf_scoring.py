"""Scoring all choices of a query after one pass over its prompt."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch

from icl.core.records import ChoiceScore
from icl.models.tokenizer import Continuations
from icl.models.trie import Prefix, branches, total_scores

# Architectures that obey a 4-D mask and explicit positions, each checked in the tests. Others (ALiBi,
# local or sliding attention) would give wrong scores without an error, so they reuse the KV cache.
MASKABLE = {"gpt2", "gptj", "gpt_neox", "llama", "mistral", "opt", "qwen2", "qwen3"}


@torch.inference_mode()
def score_choices(model: Any, split: Continuations) -> list[ChoiceScore]:
    tree = branches(split.choices)
    prefixes = list(tree)
    config = model.config
    if len(prefixes) == 1:
        logits = _forward(model, split.context, 1, use_cache=False)[0]
    elif config.model_type in MASKABLE and not getattr(config, "sliding_window", None):
        logits = _in_one_pass(model, split.context, prefixes)
    else:
        logits = _from_cache(model, split.context, prefixes)
    rows = logits.float().log_softmax(dim=-1)
    return total_scores(split, (row[ids].tolist() for row, ids in zip(rows, tree.values(), strict=True)))


def _in_one_pass(model: Any, context: list[int], prefixes: Sequence[Prefix]) -> torch.Tensor:
    """Append the tree's nodes to the prompt. Each sees the prompt and its own ancestors only."""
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


def _from_cache(model: Any, context: list[int], prefixes: Sequence[Prefix]) -> torch.Tensor:
    """Continue each path of the tree from its own copy of the prompt's KV cache."""
    first, output = _forward(model, context, 1, use_cache=True)
    # transformers has used both names.
    name = next((key for key in ("cache", "past_key_values") if key in output.keys()), None)  # noqa: SIM118
    logits = {prefixes[0]: first[0]}
    for path in sorted(prefixes, key=len, reverse=True):
        if path in logits:
            continue
        if name is None:
            rows = _forward(model, context + list(path), len(path), use_cache=False)[0]
        else:
            rows = _forward(model, path, len(path), use_cache=True, **{name: copy.deepcopy(output[name])})[0]
        logits |= {path[: depth + 1]: row for depth, row in enumerate(rows)}
    return torch.stack([logits[prefix] for prefix in prefixes])


def _forward(model: Any, ids: Sequence[int], keep: int, **inputs: Any) -> tuple[torch.Tensor, Any]:
    """The logits at the last `keep` positions, and the model's whole output."""
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        inputs["logits_to_keep"] = keep
    output = model(input_ids=torch.tensor([ids], device=model.device), **inputs)
    return output.logits[0, -keep:], output
