"""The choices' tokens as a tree, so that a shared beginning is computed once."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

from icl.core.errors import IclError
from icl.core.records import ChoiceScore
from icl.models.tokenizer import Continuations

Prefix = tuple[int, ...]

# vLLM's limit on `logprob_token_ids`.
MAX_IDS = 128


def branches(choices: Sequence[Sequence[int]]) -> dict[Prefix, list[int]]:
    """Each proper prefix of a choice, parents first, with the tokens that follow it."""
    following: dict[Prefix, dict[int, None]] = {}
    for tokens in choices:
        for depth, token in enumerate(tokens):
            following.setdefault(tuple(tokens[:depth]), {})[token] = None
    return {prefix: list(tokens) for prefix, tokens in following.items()}


def next_token_requests(split: Continuations) -> list[tuple[list[int], list[int]]]:
    """For engines with a prefix cache: each node's context, with the tokens to ask about there."""
    return [
        (split.context + list(prefix), tokens[start : start + MAX_IDS])
        for prefix, tokens in branches(split.choices).items()
        for start in range(0, len(tokens), MAX_IDS)
    ]


def total_scores(split: Continuations, replies: Iterable[Sequence[float]]) -> list[ChoiceScore]:
    """`replies` hold the log-probabilities of the tokens that follow each branch, in the branches' order."""
    values = chain.from_iterable(replies)
    tree = {prefix: {t: next(values) for t in tokens} for prefix, tokens in branches(split.choices).items()}
    totals = [
        sum(tree[tuple(ids[:depth])][token] for depth, token in enumerate(ids)) for ids in split.choices
    ]
    if not all(map(math.isfinite, totals)):
        raise IclError("The model gave a score that is not a number. Try dtype bfloat16 or float32.")
    return [ChoiceScore(total, len(ids)) for total, ids in zip(totals, split.choices, strict=True)]
