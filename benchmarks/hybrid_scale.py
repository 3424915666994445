"""How the time and memory of `hybrid` and `adaptive` grow. Each size runs in a process of its own.

The pool is banking77's texts, each many times with a number added and noise on its vector.
"""

import resource
import subprocess
import sys
import time

import numpy as np
from samples import EMBEDDER, draw, fit, percent_right, predict, read_rows, unlabelled

import icl
from icl.embedding.embedder import Embedder
from icl.learners.hybrid.names import all_phrases
from icl.selection.adaptive import Adaptive
from icl.selection.loop import initial_state, propose
from icl.tasks.loading import load_task

SIZES = [(3000, 100), (100_000, 100), (100_000, 1000), (100_000, 10_000), (100_000, 30_000), (1_000_000, 100)]


class NoisyCopies:
    def __init__(self, texts):
        self.vectors = dict(zip(texts, EMBEDDER.embed(texts), strict=True))
        self.rng = np.random.default_rng(0)

    def encode(self, texts):
        vectors = np.array([self.vectors[text.partition(" #")[0]] for text in texts])
        return vectors + [[0.005 * (" #" in text)] for text in texts] * self.rng.standard_normal(
            vectors.shape
        )


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure(pool_rows, label_count):
    task = load_task("banking77")
    train, test = draw(read_rows(task, "train"), 10_000, 0), read_rows(task, "test")[:1000]
    texts = [row.example.text for row in train + test]
    texts += all_phrases(task)
    pool = train[:pool_rows]
    for number in range(len(pool), pool_rows):
        row = train[number % len(train)]
        pool.append(
            icl.Demonstration(icl.Example(str(number), {"text": f"{row.example.text} #{number}"}), row.output)
        )
    start = unlabelled(task, pool, embedder=Embedder(NoisyCopies(texts)))
    # A bank has stored the mean. Finding it, as embedding, is not the model's cost.
    start.pool.mean = start.pool.embedder.embed([row.example.text for row in pool[:10_000]]).mean(axis=0)
    _, preparing = timed(fit, "hybrid", start, [])
    predictor, fitting = timed(fit, "hybrid", start, pool[:label_count])
    predictions, predicting = timed(predict, predictor, test)
    labels = {number: pool[number].output for number in range(label_count)}
    state = initial_state(start, Adaptive(), None)
    state = icl.SelectionState(start.pool, list(labels), labels, 0, state.acquisition_model)
    _, picking = timed(propose, Adaptive(), state, 100)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = " | ".join(f"{value:.1f}" for value in (preparing, fitting, predicting, picking))
    print(
        f"| {pool_rows:,} | {label_count:,} | {seconds} | {gigabytes:.1f} | "
        f"{percent_right(predictions, test).mean():.1f} |"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(*map(int, sys.argv[1:]))
    else:
        print("| Pool | Labels | Prepare | Fit | 1,000 queries | Pick 100 | GB | Accuracy |", flush=True)
        for size in SIZES:
            subprocess.run([sys.executable, "-W", "ignore", __file__, *map(str, size)], check=True)
