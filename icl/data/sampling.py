"""Seeded samples of rows."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import TypeVar

from icl.core.hashing import generator

T = TypeVar("T")


def sample(rows: Sequence[T], size: int, seed: int, purpose: str) -> list[T]:
    """Up to `size` rows, shuffled, so that a file sorted by class cannot win ties."""
    return [rows[index] for index in generator(seed, purpose).permutation(len(rows))[:size]]


def shuffled_units(rows: Sequence[int], units: Sequence[Hashable], purpose: str) -> list[list[int]]:
    """The rows of each unit together, and the units in a random order."""
    by_unit: dict[Hashable, list[int]] = {}
    for row in rows:
        by_unit.setdefault(units[row], []).append(row)
    return sample(list(by_unit.values()), len(by_unit), 0, purpose)


def units_to_hold(units: Sequence[Sequence[int]], rows: float) -> int:
    """How many of the first units hold so many rows."""
    return min(len(units), bisect_left([0, *accumulate(map(len, units))], rows))


def weighted_sample(
    units: Sequence[Sequence[int]], groups: Sequence[Sequence[str]], size: int, per_group: int
) -> dict[int, float]:
    """About `size` rows from the start of the shuffled `units`, with `per_group` of each group at least.

    A rare group is read further down the order than the rest. A unit's weight is 1 over how far down it
    would still have been taken (priority sampling), so weighted means estimate those of all rows.
    """
    counts: Counter[str] = Counter()
    depths: dict[str, int] = {}
    for rank, unit in enumerate(units):
        members = Counter(group for row in unit for group in groups[row])
        for group in members:
            if counts[group] >= per_group:
                depths.setdefault(group, rank)
        counts.update(members)
    reach = [
        max((depths.get(group, len(units)) for row in unit for group in groups[row]), default=0)
        * bool(per_group)
        for unit in units
    ]
    topped_up = sum(len(unit) for rank, unit in enumerate(units) if rank < reach[rank])
    others = [() if rank < reach[rank] else unit for rank, unit in enumerate(units)]
    # Rows that no group brings in always keep a quarter of the sample.
    depth = max(units_to_hold(others, size - topped_up), units_to_hold(units, size / 4))
    if size >= sum(map(len, units)):
        depth = len(units)
    return {
        row: depth / max(depth, reach[rank])
        for rank, unit in enumerate(units)
        if rank < max(depth, reach[rank])
        for row in unit
    }
