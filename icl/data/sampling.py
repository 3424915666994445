"""Draws seeded samples of rows, and deals a test set out to a study's replicates.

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


def shuffled_units(
    rows: Sequence[int], units: Sequence[Hashable], purpose: str, seed: int = 0
) -> list[list[int]]:
    """Group the rows by their unit, `units[row]`, and return these lists in random order."""
    by_unit: dict[Hashable, list[int]] = {}
    for row in rows:
        by_unit.setdefault(units[row], []).append(row)
    return sample(list(by_unit.values()), len(by_unit), seed, purpose)


def units_to_hold(units: Sequence[Sequence[int]], rows: float) -> int:
    """Return how many units, counted from the first, are needed to reach `rows` rows."""
    return min(len(units), bisect_left([0, *accumulate(map(len, units))], rows))


def pool_and_holdout(
    rows: Sequence[int], units: Sequence[Hashable], pool_size: int, holdout_size: int, seed: int
) -> tuple[list[int], list[int]]:
    """Return a pool and a hold-out that share no unit. The pool is smaller than asked if the rows run out."""
    if not holdout_size or len(shuffled := shuffled_units(rows, units, "pool", seed)) == len(rows):
        drawn = sample(rows, pool_size + holdout_size, seed, "pool")
        return drawn[:pool_size], drawn[pool_size:]
    # The hold-out gets the units that the pool can spare, since a few whole ones would not be typical.
    spare = min(len(rows) - pool_size, len(rows) // 2)
    count = max(units_to_hold(shuffled, holdout_size), units_to_hold(shuffled, spare) - 1)
    pool, holdout = ([row for unit in part for row in unit] for part in (shuffled[count:], shuffled[:count]))
    return sample(pool, pool_size, seed, "pool"), sample(holdout, holdout_size, seed, "pool")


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


def share_sizes(unit_sizes: Sequence[int], rows: int, replicates: int) -> list[int]:
    """How many units each replicate gets, so that together they have about `rows` rows, or all there are.

    There must be a unit for each replicate.
    """
    available_rows, available_units = sum(unit_sizes), len(unit_sizes)
    if rows >= available_rows:
        total = available_units
    elif available_rows == available_units:
        total = max(replicates, rows)
    else:
        # All shares are equal, so that their size depends only on rows / replicates.
        units_each = round(rows / replicates / (available_rows / available_units))
        total = min(available_units, replicates * max(1, units_each))
    size, larger_shares = divmod(total, replicates)
    return [size + (replicate < larger_shares) for replicate in range(replicates)]


def deal(unit_count: int, sizes: Sequence[int]) -> list[list[int]]:
    """For each replicate, the positions of its units in a shuffled list of `unit_count`.

    A replicate takes the first free units from a start of its own, and depends on no later replicate. So
    adding replicates leaves the earlier shares as they were. The starts lie far apart, so that while there
    are units to spare, a smaller share is also the first part of a larger one.
    """
    is_taken = bytearray(unit_count)
    shares = []
    for replicate, size in enumerate(sizes):
        position = int(_van_der_corput(replicate) * unit_count)
        share = []
        for _ in range(size):
            position = is_taken.find(0, position)
            if position < 0:
                position = is_taken.find(0)
            is_taken[position] = 1
            share.append(position)
        shares.append(share)
    return shares


def _van_der_corput(index: int) -> float:
    """0, 1/2, 1/4, 3/4, 1/8, ...: each number halves one of the largest intervals between those before it."""
    bits = f"{index:b}"
    return int(bits[::-1], 2) / (1 << len(bits))
