"""How the processor time of `add`, `select -n 200` and `status` grows with the pool and with the labels."""

import os
import statistics
import tempfile
import time
import warnings
import zlib

import numpy as np

import icl
from icl.learners.hybrid import prior

SIZES = [(10_000, 2000), (100_000, 2000), (100_000, 20_000)]
CLASSES = [f"topic {letter * 3}" for letter in "abcdefghijklmnopqrst"]


class WordSums:
    """Embeds at almost no cost, so that the times are the bank's own."""

    table = np.random.default_rng(0).standard_normal((4096, 384), dtype=np.float32)

    def encode(self, texts):
        return [
            self.table[[zlib.crc32(word.encode()) % 4096 for word in text.split()]].sum(axis=0)
            for text in texts
        ]


def seconds(function, *arguments):
    prior._recent.clear()
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure(folder, rows, labels):
    rng = np.random.default_rng(0)
    classes = rng.integers(len(CLASSES), size=rows)
    words = np.where(
        rng.random((rows, 12)) < 0.3,
        50 * classes[:, None] + rng.integers(50, size=(rows, 12)),
        rng.integers(3000, size=(rows, 12)),
    )
    texts = [" ".join(f"w{word}" for word in row) for row in words.tolist()]
    pool = {
        "id": range(rows),
        "text": texts,
        "label": [CLASSES[c] if row < labels else None for row, c in enumerate(classes)],
    }
    bank = icl.Bank.create(folder, pool, classes=CLASSES, embedder=WordSums())
    bank.label([CLASSES[classes[int(example.id)]] for example in bank.select(200, holdout=True).examples])
    # Half of them are in the pool.
    added = [*texts[-20:], *(f"new {number}" for number in range(20))]
    adding = statistics.mean(seconds(bank.add, text, CLASSES[0]) for text in added)
    return np.array([adding, seconds(bank.select, 200), seconds(bank.status)])


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    print("| Pool | Labels | add | select | status |")
    before = None
    for size in SIZES:
        with (
            tempfile.TemporaryDirectory() as os.environ["ICL_CACHE"],
            tempfile.TemporaryDirectory() as folder,
        ):
            times = measure(folder, *size)
        print("|", *(f"{count:,} |" for count in size), *(f"{value:.3g} s |" for value in times), flush=True)
        if before is not None:
            print("| | times the last |", *(f"{ratio:.1f} |" for ratio in times / before))
        before = times
