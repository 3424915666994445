"""Helpers for NumPy and SciPy: arrays that may be too large for memory, scalars, and the optimiser."""

import os
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from icl.core.cache import cache_folder
from icl.core.files import writing

Number = TypeVar("Number", bound=np.generic)

#: A larger array is memory-mapped from a file, so that the system can page it out.
MAPPED_BYTES = 2**28
#: The number of array elements in one block of rows.
BLOCK_CELLS = 2**22


def allocate(rows: int, width: int, dtype: type[Number]) -> NDArray[Number]:
    """Return an uninitialised array.

    A large one is memory-mapped from a temporary file in the cache folder, which is deleted with the array.
    """
    size = rows * width * np.dtype(dtype).itemsize
    if size <= MAPPED_BYTES:
        return np.empty((rows, width), dtype)
    folder = cache_folder()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder) as file:
            # Reserve the space now: a full disk would otherwise kill the process on a later write.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, dtype, "w+", shape=(rows, width)))


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Split `rows` rows of the given width into consecutive slices of about BLOCK_CELLS elements."""
    step = max(1, BLOCK_CELLS // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def plain_numbers(value: Any) -> Any:
    """Replaces each NumPy scalar with Python's, so that `np.int64(3)` is stored and hashed like `3`."""
    if isinstance(value, np.floating):
        # By its printed form, since float(np.float32(0.1)) is 0.10000000149.
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (list, tuple):
        return type(value)(map(plain_numbers, value))
    if type(value) is dict:
        return {plain_numbers(key): plain_numbers(item) for key, item in value.items()}
    return value


def minimize(*arguments: Any, **options: Any) -> Any:
    """SciPy's, imported on first use, since that takes longer than a prediction from a saved model."""
    import scipy.optimize

    return scipy.optimize.minimize(*arguments, **options)
