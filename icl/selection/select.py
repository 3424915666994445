"""Selection in one call, on texts or vectors."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from icl.core import limits
from icl.core.arrays import allocate
from icl.core.errors import IclError
from icl.core.records import Example
from icl.retrieval.embedder import DEFAULT_EMBEDDER, Embedder
from icl.selection.loop import is_integer, run_selection
from icl.selection.pool import Pool, TextPool
from icl.selection.registry import load_selector


def select(
    texts_or_vectors: Iterable[str] | ArrayLike,
    n: int,
    method: str = "auto",
    *,
    seed: int = 0,
    labelled: Iterable[int] = (),
    embedder: str = DEFAULT_EMBEDDER,
    ray: str | None = None,
    **settings: Any,
) -> list[int]:
    """The indices of `n` new rows to label, in pick order, continuing from the `labelled` rows.

    Vectors are taken raw, in memory or mapped, and centred here. Of equal rows, one is picked at most.
    `ray` is the address of a cluster to embed texts on. `settings` are the method's.
    """
    selector = load_selector(method, **settings)
    if selector.needs_model:
        raise IclError(
            f"{method} needs a model, and labels between its stages, so it runs in a bank or a study. "
            "Here, use a method without one, such as auto."
        )
    pool = _as_pool(texts_or_vectors, embedder, ray)
    known = list(labelled)
    for row in known:
        if not is_integer(row) or not 0 <= row < len(pool):
            raise IclError(f"labelled must hold row indices from 0 to {len(pool) - 1}. Got {row!r}.")
    return run_selection(selector, pool, n, seed=seed, labelled=list(dict.fromkeys(map(int, known))))


def _as_pool(items: Any, embedder: str, ray: str | None) -> Pool:
    expected = "Pass a list of texts, or vectors as a 2-D array of numbers."
    if isinstance(items, str | Mapping | Set) or not isinstance(items, Iterable):
        raise IclError(expected)
    rows: Any = np.asarray(items) if hasattr(items, "__array__") else list(items)
    if len(rows) == 0:
        raise IclError("The pool is empty.")
    is_numeric = isinstance(rows, np.ndarray) and rows.dtype.kind in "fiu"
    if not is_numeric and any(isinstance(row, str) for row in rows):
        for number, text in enumerate(rows):
            if not isinstance(text, str):
                raise IclError(f"Row {number} is {text!r:.40}, not text.")
            limits.check_texts([text], f"Row {number}")
        return TextPool(
            [Example(str(row), {"text": text}) for row, text in enumerate(rows)], Embedder(embedder).on(ray)
        )
    try:
        vectors = rows if is_numeric else np.array(rows, dtype=np.float32)
    except (TypeError, ValueError):
        raise IclError(expected) from None
    if vectors.ndim != 2 or vectors.shape[1] == 0:
        raise IclError(expected)
    if vectors.dtype != np.float32 or not vectors.flags.c_contiguous:
        given, vectors = vectors, allocate(len(vectors), vectors.shape[1], np.float32)
        with np.errstate(over="ignore"):
            vectors[:] = given
    finite = np.isfinite(np.einsum("ij,ij->i", vectors, vectors))
    if not finite.all():
        raise IclError(f"Vector {finite.argmin()} holds NaN, or a number that is too large.")
    return Pool.of_vectors(vectors)
