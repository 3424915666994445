"""Draws seeded samples of rows.

A unit is a set of rows that must stay together, such as the turns of one dialogue.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import TypeVar

from icl.core.hashing import generator

T = TypeVar("T")


def sample(rows: Sequence[T], size: int, seed: int, purpose: str) -> list[T]:
    """Return up to `size` rows in random order, so that the order of the file cannot decide ties."""
    return [rows[index] for index in generator(seed, purpose).permutation(len(rows))[:size]]


def shuffled_units(rows: Sequence[int], units: Sequence[Hashable], purpose: str) -> list[list[int]]:
    """Group the rows by their unit, `units[row]`, and return these lists in random order."""
    by_unit: dict[Hashable, list[int]] = {}
    for row in rows:
        by_unit.setdefault(units[row], []).append(row)
    return sample(list(by_unit.values()), len(by_unit), 0, purpose)


def units_to_hold(units: Sequence[Sequence[int]], rows: float) -> int:
    """Return how many units, counted from the first, are needed to reach `rows` rows."""
    return min(len(units), bisect_left([0, *accumulate(map(len, units))], rows))


def weighted_sample(
    units: Sequence[Sequence[int]], groups: Sequence[Sequence[str]], size: int, per_group: int
) -> dict[int, float]:
    """Sample about `size` rows, with at least `per_group` from each group, and return each row's weight.

    Units are taken from the start of the shuffled `units`, and further down for a rare group. A unit's weight
    is inversely proportional to the depth down to which it would still have been taken (priority sampling),
    so weighted means estimate the means over all rows.
    """
    counts: Counter[str] = Counter()
    # For each group: the rank of its first unit that is not needed to reach `per_group`.
    depths: dict[str, int] = {}
    for rank, unit in enumerate(units):
        members = Counter(group for row in unit for group in groups[row])
        for group in members:
            if counts[group] >= per_group:
                depths.setdefault(group, rank)
        counts.update(members)
    # For each unit: the depth down to which one of its groups would still need it.
    reach = [0] * len(units)
    if per_group:
        reach = [
            max((depths.get(group, len(units)) for row in unit for group in groups[row]), default=0)
            for unit in units
        ]
    rows_for_groups = sum(len(unit) for rank, unit in enumerate(units) if rank < reach[rank])
    other_units = [() if rank < reach[rank] else unit for rank, unit in enumerate(units)]
    # At least a quarter of the sample is drawn without regard to groups.
    depth = max(units_to_hold(other_units, size - rows_for_groups), units_to_hold(units, size / 4))
    if size >= sum(map(len, units)):
        depth = len(units)
    return {
        row: depth / max(depth, reach[rank])
        for rank, unit in enumerate(units)
        if rank < max(depth, reach[rank])
        for row in unit
    }
