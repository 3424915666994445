"""Arrays with a row for each row of a pool, which may be larger than the memory."""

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

#: An array of more bytes lives in a file, so that the system can drop its pages.
MAPPED_BYTES = 2**28
BLOCK_CELLS = 2**22


def allocate(rows: int, width: int, dtype: type[Number]) -> NDArray[Number]:
    """Not filled. A large one is mapped from a file in the cache folder, which goes when the array does."""
    size = math.prod((rows, width, np.dtype(dtype).itemsize))
    if size <= MAPPED_BYTES:
        return np.empty((rows, width), dtype)
    with writing(folder := cache_folder()):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder) as file:
            # A full disk is an error now, and would kill the process later.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, dtype, "w+", shape=(rows, width)))


def blocks(rows: int, width: int) -> Iterator[slice]:
    """The rows, so many at a time that a block of this width is small."""
    step = max(1, BLOCK_CELLS // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))
