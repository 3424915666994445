"""Runs a network on many examples, whether it is in PyTorch or in ONNX."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from icl.core import progress
from icl.core.errors import IclError
from icl.core.records import Example, Prediction
from icl.learners.network.inputs import Encoded, Inputs
from icl.learners.predictor import ModelOutputs, predict_argmax

CPU_BATCH_TOKENS = 2048


class Scorer:
    """The part of running a network that is the same for both. A subclass defines `read` with `_score`."""

    def __init__(self, inputs: Inputs, batch_tokens: int = CPU_BATCH_TOKENS) -> None:
        self.inputs, self._batch_tokens = inputs, batch_tokens
        #: How many columns of the logits count. Each choice is a row of its own, with one.
        self.columns = len(inputs.task.classes) or 1

    def read(self, items: Sequence[Encoded]) -> ModelOutputs:
        """The outputs of one pass without dropout."""
        raise NotImplementedError

    def predict(self, queries: Sequence[Example]) -> list[Prediction]:
        if not queries:
            return []
        items, predictions = list(map(self.inputs.encode, queries)), []
        for query, item, row in zip(queries, items, self.read(items).probabilities, strict=True):
            candidates = self.inputs.task.output_type.candidates(query)
            prediction = predict_argmax(candidates, row[: len(candidates)])
            predictions.append(replace(prediction, input_tokens=item.length, shortened=item.shortened))
        return predictions

    def _score(
        self, items: Sequence[Encoded], run: Callable[[list[int]], Sequence[NDArray[np.float32]]]
    ) -> ModelOutputs:
        """`run` gives the logits of the items at some positions, and then any features."""
        probabilities = np.zeros((len(items), self.columns * max(len(item.rows) for item in items)))
        features: list[NDArray[np.float32]] = []
        for positions in self._batches("Scoring", [item.length for item in items]):
            logits, *states = run(positions)
            sizes = np.array([len(items[position].rows) for position in positions])
            self._check_shape(logits.shape, sizes.sum())
            starts = sizes.cumsum() - sizes
            for position, scores in zip(positions, np.split(logits, starts[1:]), strict=True):
                probabilities[position, : scores.size] = softmax(scores.ravel().astype(np.float64))
            features = features or [np.empty((len(items), part.shape[1]), np.float32) for part in states]
            for whole, part in zip(features, states, strict=True):
                whole[positions] = np.add.reduceat(part, starts) / sizes[:, None]
        if not np.isfinite(probabilities).all():
            raise IclError("The trained model gives no finite probabilities. Set a lower learning_rate.")
        return ModelOutputs(probabilities, *features)

    def _check_shape(self, shape: Sequence[int], rows: int) -> None:
        if tuple(shape) != (rows, self.columns):
            raise IclError(f"The network must give {rows} by {self.columns} logits. Got {tuple(shape)}.")

    def _batches(self, title: str, lengths: list[int]) -> Iterator[list[int]]:
        """The positions, in batches of similar length."""
        order = sorted(range(len(lengths)), key=lambda position: -lengths[position])
        start = 0
        with progress.bar(title, len(order)) as advance:
            while start < len(order):
                size = max(1, self._batch_tokens // max(1, lengths[order[start]]))
                yield (positions := order[start : start + size])
                start += len(positions)
                advance(len(positions))
