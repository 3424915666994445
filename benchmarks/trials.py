"""Runs one trial of the wide benchmark: it embeds a pool, picks, fits and predicts."""

import os
import time
from functools import cache, partial
from pathlib import Path

from benchmarks import sets
from benchmarks.measuring import size, timed
from benchmarks.results import RUNS, stored
from benchmarks.samples import fit, pick, predict, unlabelled
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import DEFAULT_EMBEDDER

DRAWS = size(5, 2)
BUDGETS = size([18, 50, 100], [4, 8, 12])


class Trials:
    """Runs the trials of one embedder, or reads them from runs/wide."""

    def __init__(self, embedder=None, *, on_training_rows=False):
        self.spec = embedder or DEFAULT_EMBEDDER
        self.load = partial(sets.load, on_training_rows=on_training_rows)
        names = "+".join(Path(part.strip()).name for part in self.spec.split("+"))
        self._folder = f"wide/{names}{'-training-rows' * on_training_rows}"
        # Its own cache, so that the time to embed is a true one.
        os.environ["ICL_CACHE"] = str(RUNS / "wide" / "cache")
        self.embedder = Embedder(self.spec).with_usual_prompt()
        self.start = cache(self.start)

    def embedding_seconds(self, name):
        """For a pool and the scored rows."""
        _, rows, test = self.load(name)

        def measure():
            self.embedder.load()
            texts = [row.example.text for row in rows + test]
            seconds = timed(self.embedder.embed, texts, clock=time.process_time)[1]
            return seconds * (len(sets.draw_pool(rows, 0)) + len(test)) / len(texts)

        return stored(f"{self._folder}/{name}/embedding", measure)

    def picks(self, name, method, seed):
        """The pool's rows in the order in which they are labelled, and the seconds that picking took."""
        start, pool = self.start(name, seed)
        if method == "random":
            return pool, 0

        def measure():
            picked, seconds = timed(pick, method, start, pool, BUDGETS[-1], clock=time.process_time)
            return [row.example.id for row in picked], seconds

        ids, seconds = stored(f"{self._folder}/{name}/picks-{method}-{seed}", measure)
        by_id = {row.example.id: row for row in pool}
        return [by_id[one] for one in ids], seconds

    def trial(self, name, model, method, budget, seed):
        """The `outputs`, their `probabilities`, and the `seconds` to embed, pick, fit and predict."""
        task, _, test = self.load(name)

        def measure():
            seconds = self.embedding_seconds(name)
            start, pool = self.start(name, seed)
            if method == "per-class":
                labels = [row for label in task.classes for row in _of_class(pool, label)[:budget]]
            else:
                picked, picking = self.picks(name, method, seed)
                labels, seconds = picked[:budget], seconds + picking
            made, fitting = timed(lambda: predict(fit(model, start, labels), test), clock=time.process_time)
            return {
                "outputs": [one.output for one in made],
                "probabilities": [one.probability for one in made],
                "seconds": seconds + fitting,
            }

        return stored(f"{self._folder}/{name}/{model}-{method}-{budget}-{seed}", measure)

    def start(self, name, seed):
        task, rows, _ = self.load(name)
        pool = sets.draw_pool(rows, seed)
        return unlabelled(task, pool, seed, self.embedder), pool


def _of_class(rows, label):
    return [row for row in rows if row.output == label]
