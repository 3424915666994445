"""What a selection looks like. Measured afterwards, with all of the pool's labels, and never fed back."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import entr, rel_entr

from icl.core.records import Demonstration, Example, Prediction
from icl.data.sampling import sample
from icl.learners.base import LabelledSet, Predictor, Probabilities
from icl.learners.embedding import LinearProbe
from icl.retrieval.graph import nearest_cosines
from icl.selection.pool import TextPool
from icl.selection.uncertainty import entropy
from icl.tasks.task import Task

NEIGHBOURS = 10
MOST_PROBE_ROWS = 30_000
# Below this, a distance between unit vectors is rounding.
LEAST_DISTANCE = 1e-3

Figures = dict[str, float | None]


class Diagnostics:
    """A linear probe on all of `rows` stands in for the fully trained model of the PromptAL paper."""

    def __init__(self, task: Task, pool: TextPool, rows: Sequence[Demonstration]) -> None:
        self._task, self._pool, self._rows = task, pool, rows

    def measure(
        self, picks: Sequence[int], queries: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Figures:
        found = self._geometry(picks)
        if self._task.labels:
            found |= self._labels(picks) | self._against_probe(picks, queries, predictions)
        return found

    def _geometry(self, picks: Sequence[int]) -> Figures:
        vectors = self._pool.vectors
        if not (rest := sorted(set(range(len(vectors))) - set(picks))):
            return {}
        chosen, others = map(self._words, (picks, rest))
        near = np.array([self._nearest_cosines(row) for row in picks])
        densities = list(map(_closeness, near))
        return {
            "diversity": _closeness(nearest_cosines(vectors, vectors[list(picks)])[rest]),
            "word_diversity": len(chosen & others) / max(1, len(chosen | others)),
            "representativeness": float(near.mean()),
            "density": None if None in densities else float(np.mean(np.array(densities))),
        }

    def _labels(self, picks: Sequence[int]) -> Figures:
        """The imbalance is None where a class of the pool was missed, which makes it infinite."""
        everywhere = Counter(row.output for row in self._rows)
        picked = Counter(self._rows[row].output for row in picks)
        counts = np.array([picked[label] for label in everywhere])
        shares, true_shares = counts / len(picks), np.array(list(everywhere.values())) / len(self._rows)
        return {
            "classes": len(picked),
            "label_balance": float(entr(shares).sum() / np.log(len(self._task.labels))),
            "imbalance": float(counts.max() / counts.min()) if counts.all() else None,
            "label_divergence": float(rel_entr(shares, true_shares).sum()),
        }

    def _against_probe(
        self, picks: Sequence[int], queries: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Figures:
        picked = [self._rows[row] for row in picks]
        target = self._on_all.read(queries).probabilities
        given = [prediction.probabilities for prediction in predictions]
        own = [[found.get(label, 0) for label in self._task.labels] for found in given if found]
        return {
            "uncertainty": float(
                entropy(self._on_all.read([p.example for p in picked]).probabilities).mean()
            ),
            "distribution_shift": _jensen_shannon(self._probe(picked).read(queries).probabilities, target),
            "model_shift": _jensen_shannon(np.array(own), target[list(map(bool, given))]) if own else None,
        }

    @cached_property
    def _on_all(self) -> Predictor:
        is_small = len(self._rows) <= MOST_PROBE_ROWS
        return self._probe(self._rows if is_small else sample(self._rows, MOST_PROBE_ROWS, 0, "probe"))

    def _probe(self, rows: Sequence[Demonstration]) -> Predictor:
        return LinearProbe().fit(LabelledSet(self._task, self._pool.space, rows))

    def _words(self, rows: Sequence[int]) -> set[str]:
        texts = (self._pool.examples[row].text.casefold() for row in rows)
        return {word for text in texts for word in re.findall(r"\w+", text)}

    def _nearest_cosines(self, row: int) -> np.typing.NDArray[np.float32]:
        cosines = np.delete(self._pool.vectors @ self._pool.vectors[row], row)
        count = min(NEIGHBOURS, len(cosines))
        return np.partition(cosines, -count)[-count:]


def _closeness(cosines: np.typing.NDArray[np.float32]) -> float | None:
    """One over the mean Euclidean distance."""
    distance = float(np.sqrt(np.maximum(2 - 2 * cosines, 0)).mean())
    return 1 / distance if distance > LEAST_DISTANCE else None


def _jensen_shannon(first: Probabilities, second: Probabilities) -> float:
    """The mean over the rows, in nats."""
    middle = (first + second) / 2
    return float((rel_entr(first, middle) + rel_entr(second, middle)).sum(axis=1).mean() / 2)
