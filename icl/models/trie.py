"""The choices' tokens as a tree, so that a shared beginning is computed once."""

import math
from collections.abc import Mapping, Sequence

from icl.core.errors import IclError
from icl.core.records import ChoiceScore

Prefix = tuple[int, ...]


def branches(choices: Sequence[Sequence[int]]) -> dict[Prefix, list[int]]:
    """Each proper prefix of a choice, parents first, with the tokens that follow it."""
    following: dict[Prefix, dict[int, None]] = {}
    for tokens in choices:
        for depth, token in enumerate(tokens):
            following.setdefault(tuple(tokens[:depth]), {})[token] = None
    return {prefix: list(tokens) for prefix, tokens in following.items()}


def total_scores(
    choices: Sequence[Sequence[int]], logprobs: Mapping[Prefix, Mapping[int, float]]
) -> list[ChoiceScore]:
    totals = [sum(logprobs[tuple(ids[:depth])][token] for depth, token in enumerate(ids)) for ids in choices]
    if not all(map(math.isfinite, totals)):
        raise IclError("The model gave a score that is not a number. Try dtype bfloat16 or float32.")
    return [ChoiceScore(total, len(ids)) for total, ids in zip(totals, choices, strict=True)]
