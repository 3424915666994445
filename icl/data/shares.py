"""Deals a test set's units out to a study's replicates, so that no two replicates score the same row."""

from collections.abc import Sequence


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
    """0, 1/2, 1/4, 3/4, 1/8, ...: each number halves one of the largest gaps between those before it."""
    bits = f"{index:b}"
    return int(bits[::-1], 2) / (1 << len(bits))
