"""Finds the beginnings that prompts share, which a model with a prefix cache computes only once."""

from collections.abc import Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import numpy as np

from icl.core.records import Prompt

#: A shorter prefix saves less than another forward pass costs.
MIN_SHARED_TOKENS = 32
#: Prompts with a prefix in common are batched apart from others, so it must be this share of their tokens.
MIN_SHARED_PART = 0.2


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
