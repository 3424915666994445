"""100 picks from up to a million clustered vectors, against a blocked 100,000 x 100,000 matrix product.

Each selection has a process and an empty cache of its own. Its time and memory include loading the vectors.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from memory import peak_megabytes

SIZES, WIDTH, CLUSTERS = [10_000, 100_000, 1_000_000], 384, 200
SELECT = (
    "import sys, numpy, icl; assert len(set(icl.select(numpy.load(sys.argv[1]), 100, sys.argv[2]))) == 100"
)


def write_vectors(path, size):
    """Clusters of unequal sizes."""
    rng = np.random.default_rng(0)
    centres, shares = (
        rng.standard_normal((CLUSTERS, WIDTH), dtype=np.float32),
        1 / np.arange(1, CLUSTERS + 1),
    )
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (size, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(size // 10_000):
            noise = rng.standard_normal((10_000, WIDTH), dtype=np.float32)
            (centres[rng.choice(CLUSTERS, 10_000, p=shares / shares.sum())] + 1.5 * noise).tofile(file)


def product_seconds():
    vectors = np.random.default_rng(0).standard_normal((100_000, WIDTH), dtype=np.float32)
    block = np.ones((1000, len(vectors)), dtype=np.float32)
    start = time.perf_counter()
    for row in range(0, len(vectors), len(block)):
        np.matmul(vectors[row : row + len(block)], vectors.T, out=block)
    return time.perf_counter() - start


if __name__ == "__main__":
    # Apart, since a child's peak memory starts at its parent's.
    with ProcessPoolExecutor(1) as apart:
        print(f"The product: {(product := apart.submit(product_seconds).result()):.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            write_vectors(path := Path(folder, "vectors.npy"), size)
            for method in sys.argv[1:] or ["auto", "fast-votek", "mfl"]:
                with tempfile.TemporaryDirectory() as os.environ["ICL_CACHE"]:
                    start = time.perf_counter()
                    peak = peak_megabytes(sys.executable, "-c", SELECT, path, method)
                    seconds = time.perf_counter() - start
                print(f"{size:9,} {method:10} {seconds:6.1f} s {seconds / product:5.2f} x {peak:6,.0f} MB")
