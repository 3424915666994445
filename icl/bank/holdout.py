"""Keeps a bank's hold-out a fair sample of its pool, whenever it is drawn.

Picks are the hard texts, so those that they leave over would flatter a model. A random part of the pool is
therefore reserved before any pick.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.hashing import digest, generator
from icl.embedding.graph import Indices
from icl.learners.holdout import Batches

HOLDOUT = "hold-out"
#: The reserve has this share of the pool, and about so many texts at most.
RESERVED_SHARE, MAX_RESERVED = 0.25, 1000
#: The methods whose picks leave a fair sample behind.
RANDOM_METHODS = (HOLDOUT, "random")


def picked_texts(store: BankStore) -> set[str]:
    """The keys of the texts that rounds have chosen, and not drawn at random."""
    return {text.key for one in store.rounds if one.method not in RANDOM_METHODS for text in one.examples}


def reserved_rows(pool: StoredPool) -> Indices:
    """The first row of each reserved text. A hash of the text decides, so all copies of a bank agree."""
    rows, ranks = _distinct_rows(pool)
    share = min(RESERVED_SHARE, MAX_RESERVED / len(rows))
    order = np.argsort(ranks)
    return rows[order[ranks[order] < share]]


def holdout_order(store: BankStore, pool: StoredPool) -> Indices:
    """The rows that the bank does not know, in the order in which they join the hold-out: the reserve first.

    The order stays the same while texts are labelled.
    """
    rows, ranks = _distinct_rows(pool)
    known = store.state.by_text
    unknown = [row for row in rows[np.argsort(ranks)].tolist() if pool.examples[row].key not in known]
    return _batches_in_proportion(store, pool, np.array(unknown, np.intp))


def draw_holdout(
    store: BankStore, pool: StoredPool, shuffled: Indices, count: int, seed: int
) -> tuple[list[int], list[int], int]:
    """Draws from the available rows, which come `shuffled`.

    Returns those that are drawn, the picked rows that join them, and how many are leftovers of picks. A hunt
    for a class picks reserved texts too, and one that the draw meets must be held out like any other.
    """
    state = store.state
    picked = picked_texts(store) - state.holdout
    if not (picked or any(answers.votes for answers in state.answers.values())):
        return _batches_in_proportion(store, pool, shuffled)[:count].tolist(), [], 0
    reserve, available = reserved_rows(pool), set(shuffled.tolist())
    first = [
        row
        for row in generator(seed, HOLDOUT, "reserve").permutation(reserve).tolist()
        if row in available or pool.examples[row].key in picked
    ]
    order = np.array([*first, *shuffled[~np.isin(shuffled, reserve)]], np.intp)
    drawn, joining = list[int](), list[int]()
    for row in _batches_in_proportion(store, pool, order).tolist():
        if len(drawn) == count:
            break
        (drawn if row in available else joining).append(row)
    return drawn, joining, len(set(drawn).difference(first))


def rows_to_spare(store: BankStore, pool: StoredPool, available: Indices, count: int) -> list[int]:
    """The reserved rows that picks must leave, as far as `count` can still be picked."""
    reserve = reserved_rows(pool)
    reserve = reserve[np.isin(reserve, available)]
    batches = store.pool_files().read_batches()
    held_out = _held_out_by_batch(store, batches)
    # A batch whose hold-out is as large as a reserve needs none.
    enough = batches.shares * min(RESERVED_SHARE * pool.distinct_rows, MAX_RESERVED)
    numbers = batches.of([pool.examples[row] for row in reserve])
    wanted = [
        row for row, batch in zip(reserve.tolist(), numbers, strict=True) if held_out[batch] < enough[batch]
    ]
    return wanted[: max(len(available) - count, 0)]


def _held_out_by_batch(store: BankStore, batches: Batches) -> Counter[int]:
    return Counter(batches.of([store.state.by_text[key] for key in store.state.holdout]).tolist())


def _distinct_rows(pool: StoredPool) -> tuple[Indices, np.typing.NDArray[np.float64]]:
    """Of the user's table, each with a number from 0 to 1 that depends on its text alone."""
    examples = pool.imported_examples
    rows = np.flatnonzero(pool.first_copy[: len(examples)] == np.arange(len(examples)))
    return rows, np.array([int(digest(HOLDOUT, examples[row].key)[:12], 16) / 16**12 for row in rows])


def _batches_in_proportion(store: BankStore, pool: StoredPool, rows: Indices) -> Indices:
    """Keeps each batch's order, and brings forward the batches that the hold-out has too few rows of."""
    batches = store.pool_files().read_batches()
    if len(batches.shares) == 1:
        return rows
    counts = _held_out_by_batch(store, batches)
    numbers: Sequence[int] = batches.of([pool.examples[row] for row in rows]).tolist()
    turns = []
    for number in numbers:
        counts[number] += 1
        turns.append((counts[number] - 0.5) / batches.shares[number])
    return rows[np.argsort(turns, kind="stable")]
