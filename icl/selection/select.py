"""`icl.select`: selection in one call, from texts or vectors."""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np

from icl.core import limits
from icl.core.errors import IclError
from icl.core.numerics import allocate, is_integer, plain_numbers
from icl.core.records import Example
from icl.core.registry import name_of
from icl.data.objects import is_data_frame
from icl.data.rows import is_missing
from icl.data.tables import read_rows
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import DEFAULT_EMBEDDER, EncoderSpec
from icl.embedding.pool import Pool, TextPool
from icl.embedding.suitability import notify_if_unsuited
from icl.selection.loop import selection_rounds
from icl.selection.registry import load_selector
from icl.selection.selector import Selector
from icl.selection.state import SelectionState

_EXPECTED = "Pass a list of texts, a table with a column of texts, or vectors as a 2-D array of numbers."


def select(
    texts_or_vectors: Any,
    n: int,
    method: str | Selector = "auto",
    *,
    seed: int = 0,
    labelled: Iterable[int] = (),
    embedder: EncoderSpec = DEFAULT_EMBEDDER,
    ray: str | None = None,
    **settings: Any,
) -> list[int]:
    """Chooses which rows to label. Of equal rows, at most one is picked.

    Args:
        texts_or_vectors: The pool: a list of texts; a DataFrame, `datasets.Dataset` or list of dicts; or raw
            vectors as a 2-D array, which may be memory-mapped.
        n: How many rows to pick.
        method: A method's name, `my_module:MyClass`, or an `icl.Selector`. It must not need a model.
        seed: The seed of the method's random draws.
        labelled: The positions of rows that have a label already. The new picks complement them.
        embedder: For texts: a sentence-transformers model, `my_module:MyClass`, or an object with `encode`.
        ray: The address of a Ray cluster to embed the texts on.
        **settings: The method's settings, such as `k=50`. For a table, `text` names the column or columns to
            embed, by default "text".

    Returns:
        The positions of the picked rows, from 0, in the order in which they were picked. In a table, a row
        without text is never picked.

    Raises:
        IclError: If the pool is empty or malformed, a setting is wrong, or the method needs a model.

    Examples:
        >>> vectors = [[0, 1], [0, 2], [0, 3], [1, 0], [2, 0], [3, 0]]
        >>> sorted(icl.select(vectors, 2, "kmeans"))
        [1, 4]
    """
    items = texts_or_vectors
    if isinstance(items, str | Mapping | Set) or not (isinstance(items, Iterable) or is_data_frame(items)):
        raise IclError(_EXPECTED)
    if not (is_data_frame(items) or hasattr(items, "__array__")):
        items = list(items)
    is_table = _is_table(items)
    columns = settings.pop("text", "text") if is_table else ()
    selector = load_selector(method, **settings)
    if selector.needs_model:
        raise IclError(
            f"{name_of(method)} needs a model, and labels between its stages, "
            "so it runs in a bank or a study. Here, use a method without one, such as auto."
        )
    if len(items) == 0:
        raise IclError("The pool is empty.")
    examples = _table_examples(items, columns) if is_table else _text_examples(items)
    pool = _text_pool(examples, embedder, ray) if examples else _vector_pool(items)
    empty_rows = [row for row, example in enumerate(examples) if is_table and not example.text]
    state = SelectionState(
        pool, _labelled_rows(labelled, len(pool)), {}, plain_numbers(seed), excluded=empty_rows
    )
    return list(chain.from_iterable(selection_rounds(selector, state, n)))


def _is_table(items: Any) -> bool:
    """Whether it has named columns. A DataFrame with nothing but numbers is vectors."""
    if not is_data_frame(items):
        return isinstance(items, list) and bool(items) and isinstance(items[0], Mapping)
    # NumPy's kinds: float, integer, unsigned integer and boolean.
    return not hasattr(items, "__array__") or np.asarray(items[:1]).dtype.kind not in "fiub"


def _table_examples(table: Any, columns: str | Sequence[str]) -> list[Example]:
    rows = read_rows(table, [columns] if isinstance(columns, str) else list(columns))
    return [Example(str(row.number - 1), row.cells) for row in rows]


def _text_examples(items: Any) -> list[Example]:
    """Makes an example of each text. Returns an empty list if the items are not texts."""
    rows = np.asarray(items) if hasattr(items, "__array__") else items
    is_numeric = isinstance(rows, np.ndarray) and rows.dtype.kind in "fiu"
    if is_numeric or not any(isinstance(row, str) for row in rows):
        return []
    for number, text in enumerate(rows):
        if not isinstance(text, str):
            advice = " Drop the rows without text, or pass the whole table." if is_missing(text) else ""
            raise IclError(f"Row {number} is {text!r:.40}, not text.{advice}")
        limits.check_texts([text], f"Row {number}")
    return [Example(str(number), {"text": text}) for number, text in enumerate(rows)]


def _text_pool(examples: Sequence[Example], spec: EncoderSpec, ray: str | None) -> Pool:
    embedder = Embedder(spec).with_usual_prompt().on_ray(ray)
    notify_if_unsuited(embedder, examples)
    return TextPool(examples, embedder)


def _vector_pool(items: Any) -> Pool:
    try:
        vectors = np.asarray(items)
        if vectors.dtype.kind not in "fiu":
            # Such as a pandas column that holds one array for each row.
            vectors = np.array(list(vectors), dtype=np.float32)
    except (TypeError, ValueError):
        raise IclError(_EXPECTED) from None
    if vectors.ndim != 2 or vectors.shape[1] == 0:
        raise IclError(_EXPECTED)
    if vectors.dtype != np.float32 or not vectors.flags.c_contiguous:
        original = vectors
        vectors = allocate(len(original), original.shape[1], np.float32)
        with np.errstate(over="ignore"):
            vectors[:] = original
    is_finite = np.isfinite(np.einsum("ij,ij->i", vectors, vectors))
    if not is_finite.all():
        raise IclError(f"Vector {is_finite.argmin()} holds NaN, or a number that is too large.")
    return Pool.of_vectors(vectors)


def _labelled_rows(labelled: Iterable[int], pool_size: int) -> list[int]:
    rows = list(labelled)
    for row in rows:
        if not is_integer(row) or not 0 <= row < pool_size:
            raise IclError(f"labelled must hold row indices from 0 to {pool_size - 1}. Got {row!r}.")
    return list(dict.fromkeys(map(int, rows)))
