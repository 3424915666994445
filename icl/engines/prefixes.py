"""Finds the beginnings that prompts or their choices share, so that each is computed only once."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from os.path import commonprefix
from typing import Any

import numpy as np

from icl.core.errors import IclError
from icl.core.records import ChoiceScore, Prompt
from icl.engines.tokenizer import Continuations

#: A shorter prefix saves less than another forward pass costs.
MIN_SHARED_TOKENS = 32
#: Prompts with a prefix in common are batched apart from others, so it must be this share of their tokens.
MIN_SHARED_PART = 0.2
Prefix = tuple[int, ...]

# vLLM's limit on `logprob_token_ids`.
MAX_IDS = 128


def common_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    both: Any = [one, other]
    return len(commonprefix(both))  # noqa: RUF071


def shared_lengths(sequences: Sequence[tuple[int, ...]]) -> list[int]:
    """For each sequence, the length of the prefix to compute once for it and others, or 0.

    Those with a prefix in common form one group, unless their longer prefixes save more tokens.
    """
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    common = [common_length(sequences[one], sequences[other]) for one, other in pairwise(order)]
    sizes = np.array([len(sequences[position]) for position in order])
    lengths = np.zeros(len(order), dtype=int)
    # Runs of neighbours are joined, those with most in common first. Each is known by its two ends.
    first_of, last_of = list(range(len(order))), list(range(len(order)))
    saved_by_first = [0] * len(order)
    for gap in sorted(range(len(common)), key=lambda gap: -common[gap]):
        first, last = first_of[gap], last_of[gap + 1]
        run, saved = slice(first, last + 1), common[gap] * (last - first)
        saved_apart = saved_by_first[first] + saved_by_first[gap + 1]
        is_worth_it = common[gap] >= max(MIN_SHARED_TOKENS, MIN_SHARED_PART * sizes[run].mean())
        if is_worth_it and saved >= saved_apart:
            lengths[run] = common[gap]
        saved_by_first[first] = max(saved_apart, saved if is_worth_it else 0)
        last_of[first], first_of[last] = last, first
    result: list[int] = lengths[np.argsort(order)].tolist()
    return result


def prompt_text(prompt: Prompt) -> str:
    """Sorting by this puts prompts that start alike next to each other."""
    return prompt if isinstance(prompt, str) else "\0".join(message["content"] for message in prompt)


def reusable_tokens(prompts: Sequence[Prompt], tokens: Sequence[int]) -> list[int]:
    """Estimates how many of each prompt's `tokens` a prefix cache has from the others, by characters."""
    texts = list(map(prompt_text, prompts))
    reusable = [0] * len(texts)
    for before, position in pairwise(sorted(range(len(texts)), key=texts.__getitem__)):
        shared = (
            tokens[position] * common_length(texts[before], texts[position]) // max(len(texts[position]), 1)
        )
        reusable[position] = shared if shared >= MIN_SHARED_TOKENS else 0
    return reusable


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
