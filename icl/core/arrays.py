"""Allocates and slices arrays with one row per pool row, which may be too large for memory."""

import math
import os
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import TypeVar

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
    size = math.prod((rows, width, np.dtype(dtype).itemsize))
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
