"""Seeded samples of rows."""

from collections.abc import Sequence
from typing import TypeVar

from icl.core.hashing import generator

T = TypeVar("T")


def sample(rows: Sequence[T], size: int, seed: int, purpose: str) -> list[T]:
    """Up to `size` rows, shuffled, so that a file sorted by class cannot win ties."""
    return [rows[index] for index in generator(seed, purpose).permutation(len(rows))[:size]]
