"""Describes a selection: how varied and how typical its picks are. docs/report.md defines each figure.

They are measured afterwards, with all of the pool's labels, and have no effect on any pick or score.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import entr, rel_entr

from icl.core.records import Demonstration, Example, Prediction
from icl.data.sampling import sample
from icl.embedding.graph import nearest_cosines
from icl.embedding.pool import TextPool
from icl.learners.embedding import LinearProbe
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import Predictor, Probabilities
from icl.selection.uncertainty import entropy
from icl.tasks.task import Task

NEIGHBOURS = 10
MAX_PROBE_ROWS = 30_000
# Below this, a distance between unit vectors is rounding.
MIN_DISTANCE = 1e-3

Figures = dict[str, float | None]


class Diagnostics:
    """Measures selections from one pool. A linear probe stands in for PromptAL's fully trained model."""

    def __init__(self, task: Task, pool: TextPool, rows: Sequence[Demonstration]) -> None:
        self._task, self._pool, self._rows = task, pool, rows

    def measure(
        self, picks: Sequence[int], queries: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Figures:
        figures = self._geometry(picks)
        if self._task.output_type.has_classes:
            figures |= self._labels(picks) | self._against_probe(picks, queries, predictions)
        return figures

    def _geometry(self, picks: Sequence[int]) -> Figures:
        vectors = self._pool.vectors
        if not (rest := sorted(set(range(len(vectors))) - set(picks))):
            return {}
        chosen, others = map(self._words, (picks, rest))
        near = np.array([self._nearest_cosines(row) for row in picks])
        densities = list(map(_inverse_mean_distance, near))
        return {
            "diversity": _inverse_mean_distance(nearest_cosines(vectors, vectors[list(picks)])[rest]),
            "word_diversity": len(chosen & others) / max(1, len(chosen | others)),
            "representativeness": float(near.mean()),
            "density": None if None in densities else float(np.mean(np.array(densities))),
        }

    def _labels(self, picks: Sequence[int]) -> Figures:
        """The imbalance is None where a class of the pool was missed, which makes it infinite."""
        in_pool = Counter(row.output for row in self._rows)
        picked = Counter(self._rows[row].output for row in picks)
        counts = np.array([picked[label] for label in in_pool])
        shares, true_shares = counts / len(picks), np.array(list(in_pool.values())) / len(self._rows)
        return {
            "classes": len(picked),
            "label_balance": float(entr(shares).sum() / np.log(len(self._task.classes))),
            "imbalance": float(counts.max() / counts.min()) if counts.all() else None,
            "label_divergence": float(rel_entr(shares, true_shares).sum()),
        }

    def _against_probe(
        self, picks: Sequence[int], queries: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Figures:
        picked = [self._rows[row] for row in picks]
        target = self._full_probe.model_outputs(queries).probabilities
        has_probabilities = [bool(prediction.probabilities) for prediction in predictions]
        of_model = [
            [prediction.probabilities.get(label, 0) for label in self._task.classes]
            for prediction in predictions
            if prediction.probabilities
        ]
        return {
            "uncertainty": float(
                entropy(self._full_probe.model_outputs([p.example for p in picked]).probabilities).mean()
            ),
            "distribution_shift": _jensen_shannon(
                self._probe(picked).model_outputs(queries).probabilities, target
            ),
            "model_shift": _jensen_shannon(np.array(of_model), target[has_probabilities])
            if of_model
            else None,
        }

    @cached_property
    def _full_probe(self) -> Predictor:
        is_small = len(self._rows) <= MAX_PROBE_ROWS
        return self._probe(self._rows if is_small else sample(self._rows, MAX_PROBE_ROWS, 0, "probe"))

    def _probe(self, rows: Sequence[Demonstration]) -> Predictor:
        return LinearProbe(smooth=False).fit(LabelledSet(self._task, self._pool, rows))

    def _words(self, rows: Sequence[int]) -> set[str]:
        texts = (self._pool.examples[row].text.casefold() for row in rows)
        return {word for text in texts for word in re.findall(r"\w+", text)}

    def _nearest_cosines(self, row: int) -> np.typing.NDArray[np.float32]:
        cosines = np.delete(self._pool.vectors @ self._pool.vectors[row], row)
        count = min(NEIGHBOURS, len(cosines))
        return np.partition(cosines, -count)[-count:]


def _inverse_mean_distance(cosines: np.typing.NDArray[np.float32]) -> float | None:
    """From the cosines of unit vectors. None if the distances are all but 0."""
    distance = float(np.sqrt(np.maximum(2 - 2 * cosines, 0)).mean())
    return 1 / distance if distance > MIN_DISTANCE else None


def _jensen_shannon(first: Probabilities, second: Probabilities) -> float:
    """The mean divergence of the rows, in nats."""
    middle = (first + second) / 2
    return float((rel_entr(first, middle) + rel_entr(second, middle)).sum(axis=1).mean() / 2)
