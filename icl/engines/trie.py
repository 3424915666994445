"""Arranges the choices' tokens in a trie, so that a shared prefix is computed only once."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

from icl.core.errors import IclError
from icl.core.records import ChoiceScore
from icl.engines.tokenizer import Continuations

Prefix = tuple[int, ...]

# vLLM's limit on `logprob_token_ids`.
MAX_IDS = 128


def branches(choices: Sequence[Sequence[int]]) -> dict[Prefix, list[int]]:
    """Map each proper prefix of a choice to the tokens that can follow it. Parents come first."""
    following: dict[Prefix, dict[int, None]] = {}
    for tokens in choices:
        for depth, token in enumerate(tokens):
            following.setdefault(tuple(tokens[:depth]), {})[token] = None
    return {prefix: list(tokens) for prefix, tokens in following.items()}


def next_token_requests(split: Continuations) -> list[tuple[list[int], list[int]]]:
    """Return a (context, candidate next tokens) request for each trie node.

    This suits engines with a prefix cache. A node with over MAX_IDS children takes several requests.
    """
    return [
        (split.context + list(prefix), tokens[start : start + MAX_IDS])
        for prefix, tokens in branches(split.choices).items()
        for start in range(0, len(tokens), MAX_IDS)
    ]


def total_scores(split: Continuations, replies: Iterable[Sequence[float]]) -> list[ChoiceScore]:
    """Sum next-token log-probabilities along the trie into a score for each choice.

    `replies` holds the log-probabilities of the tokens that follow each prefix, in the order of `branches`.
    """
    logprobs = chain.from_iterable(replies)
    trie = {
        prefix: {token: next(logprobs) for token in tokens}
        for prefix, tokens in branches(split.choices).items()
    }
    totals = [
        sum(trie[tuple(ids[:depth])][token] for depth, token in enumerate(ids)) for ids in split.choices
    ]
    if not all(map(math.isfinite, totals)):
        raise IclError("The model gave a score that is not a number. Try dtype bfloat16 or float32.")
    return [ChoiceScore(total, len(ids)) for total, ids in zip(totals, split.choices, strict=True)]
