"""What a selection looks like. Measured afterwards, and never fed back."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from icl.retrieval.graph import nearest_cosines
from icl.selection.pool import TextPool

NEIGHBOURS = 10


def diagnose(
    pool: TextPool, picks: Sequence[int], outputs: Sequence[str], classes: int
) -> dict[str, float | None]:
    """`outputs` are the picks' labels. `classes` is 0 for a task without labels."""
    rest = sorted(set(range(len(pool))) - set(picks))
    found: dict[str, float | None] = {}
    if rest:
        cosines = nearest_cosines(pool.vectors[rest], pool.vectors[list(picks)])
        distance = float(np.sqrt(np.maximum(2 - 2 * cosines, 0)).mean())
        found["diversity"] = 1 / distance if distance > 1e-3 else None
        chosen, others = (_words(pool, rows) for rows in (picks, rest))
        found["word_diversity"] = len(chosen & others) / max(1, len(chosen | others))
        found["representativeness"] = float(np.mean([_density(pool, row) for row in picks]))
    if classes:
        shares = np.array(list(Counter(outputs).values())) / len(outputs)
        found |= {"classes": len(shares), "label_balance": float(entr(shares).sum() / np.log(classes))}
    return found


def _words(pool: TextPool, rows: Sequence[int]) -> set[str]:
    return {word for row in rows for word in re.findall(r"\w+", pool.examples[row].text.casefold())}


def _density(pool: TextPool, row: int) -> float:
    cosines = np.delete(pool.vectors @ pool.vectors[row], row)
    count = min(NEIGHBOURS, len(cosines))
    return float(np.partition(cosines, -count)[-count:].mean())
