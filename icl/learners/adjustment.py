"""Correcting a language model's probabilities: `calibrate` and `blend`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from icl.core.errors import notify
from icl.core.records import Example, Prediction
from icl.learners.base import Labelled, Probabilities, classify
from icl.learners.embedding import NearestNeighbours
from icl.learners.inference_options import InferenceOptions

Ask = Callable[[Sequence[Example], Sequence[int | None]], list[Prediction]]

#: The spread that log-weights are expected to have. It holds back those that few inputs speak for.
SPREAD = 2.0
#: A server gives 0 to a class that it does not list, and no finite weight would make up for that.
LEAST_PROBABILITY = 1e-4


def matching_weights(probabilities: Probabilities, shares: Probabilities) -> Probabilities:
    """A weight for each class, under which the rows' mean probabilities come near to the `shares`."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp, softmax

    logs = np.log(probabilities)

    def loss(shifts: Probabilities) -> tuple[float, Probabilities]:
        wanted, pull = len(logs) * shares, shifts / SPREAD**2
        value = logsumexp(logs + shifts, axis=1).sum() + (pull / 2 - wanted) @ shifts
        return value, softmax(logs + shifts, axis=1).sum(axis=0) - wanted + pull

    return np.asarray(np.exp(minimize(loss, np.zeros(len(shares)), jac=True, method="L-BFGS-B").x))


class Adjustment:
    """`ask` gives the model's own predictions. One without probabilities is left as it is."""

    def __init__(self, labelled: Labelled, pipeline: InferenceOptions, ask: Ask) -> None:
        self._labels, self._space = labelled.task.labels, labelled.space
        self._pipeline, self._ask = pipeline, ask
        self._voter = None
        if labelled.demonstrations:
            self._voter = NearestNeighbours(smooth=pipeline.smooth).fit(labelled)
        self._demonstrations = self._voter.demonstrations if self._voter else []
        self._weights: dict[int | None, Probabilities] = {}
        if pipeline.blend and 0 < len({demo.output for demo in self._demonstrations}) < len(self._labels) / 2:
            notify(
                "Most classes have no labelled example, and blend gives those no vote, which can cost a "
                "strong model much accuracy. Label more, or set blend to 0."
            )

    @property
    def inputs(self) -> Sequence[Example]:
        """The pool's texts that the model is asked about as well."""
        return self._space.pool.inputs if self._pipeline.calibrate else []

    @cached_property
    def on_inputs(self) -> list[Prediction]:
        own = self._voter.own_positions(self.inputs) if self._voter else [None] * len(self.inputs)
        return self._ask(self.inputs, own) if self.inputs else []

    def __call__(self, queries: Sequence[Example], left_out: Sequence[int | None]) -> list[Prediction]:
        predictions = self._ask(queries, left_out)
        share = self._pipeline.blend
        votes = self._voter.answer(queries, left_out) if share and self._voter else [None] * len(queries)
        adjusted = []
        for prediction, vote, own in zip(predictions, votes, left_out, strict=True):
            if prediction.probabilities:
                weights = self._row(prediction)
                if self._pipeline.calibrate:
                    weights = (weights + LEAST_PROBABILITY) * self._corrections(own)
                weights /= weights.sum()
                if vote and vote.probabilities:
                    weights = (1 - share) * weights + share * self._row(vote)
                best = classify(self._labels, weights)
                prediction = replace(
                    prediction,
                    output=best.output,
                    probabilities=best.probabilities,
                    confidence=best.confidence,
                )
            adjusted.append(prediction)
        return adjusted

    def _corrections(self, left_out: int | None) -> Probabilities:
        """Nothing here rests on the label of the demonstration that is left out."""
        if left_out not in self._weights:
            excluded = None if left_out is None else self._demonstrations[left_out].example.id
            usable = [
                (text, prediction)
                for text, prediction in self._answered
                if excluded not in prediction.demonstration_ids
            ]
            self._weights[left_out] = np.ones(len(self._labels))
            if usable:
                rows = np.array([self._row(prediction) for _, prediction in usable]) + LEAST_PROBABILITY
                shares = self._expected_shares([text for text, _ in usable], left_out)
                if self._voter:
                    # The vote may be the one that is wrong, so the model is moved only half way.
                    shares = (shares + rows.mean(axis=0) / rows.mean(axis=0).sum()) / 2
                self._weights[left_out] = matching_weights(rows, shares)
        return self._weights[left_out]

    @cached_property
    def _answered(self) -> list[tuple[Example, Prediction]]:
        pairs = [pair for pair in zip(self.inputs, self.on_inputs, strict=True) if pair[1].probabilities]
        if len(pairs) < len(self.inputs):
            notify(f"The model gave probabilities for {len(pairs)} of calibrate's {len(self.inputs)} inputs.")
        return pairs

    def _expected_shares(self, inputs: Sequence[Example], left_out: int | None) -> Probabilities:
        """The vote's mean on the inputs, weighed as so many labels, with one more of each class."""
        counts = np.ones(len(self._labels))
        if self._voter and (labels := len(self._demonstrations) - (left_out is not None)):
            votes = self._voter.answer(inputs, [left_out] * len(inputs))
            counts += labels * np.mean(list(map(self._row, votes)), axis=0)
        shares: Probabilities = counts / counts.sum()
        return shares

    def _row(self, prediction: Prediction) -> Probabilities:
        assert prediction.probabilities
        return np.array([prediction.probabilities[label] for label in self._labels])
