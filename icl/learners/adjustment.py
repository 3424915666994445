"""Correcting a language model's probabilities: `calibrate` and `blend`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from icl.core.errors import notify
from icl.core.records import Example, Prediction
from icl.learners.base import Labelled, Probabilities, classify
from icl.learners.embedding import NearestNeighbours
from icl.learners.pipeline import Pipeline

Ask = Callable[[Sequence[Example], Sequence[int | None]], list[Prediction]]

#: The spread that log-weights are expected to have. It holds back those that few inputs speak for.
SPREAD = 2.0


def matching_weights(probabilities: Probabilities, shares: Probabilities) -> Probabilities:
    """A weight for each class, under which the rows' mean probabilities come near to the `shares`."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp, softmax

    with np.errstate(divide="ignore"):
        logs = np.log(probabilities)

    def loss(shifts: Probabilities) -> tuple[float, Probabilities]:
        wanted, pull = len(logs) * shares, shifts / SPREAD**2
        value = logsumexp(logs + shifts, axis=1).sum() + (pull / 2 - wanted) @ shifts
        return value, softmax(logs + shifts, axis=1).sum(axis=0) - wanted + pull

    return np.asarray(np.exp(minimize(loss, np.zeros(len(shares)), jac=True, method="L-BFGS-B").x))


class Adjustment:
    """`ask` gives the model's own predictions. One without probabilities is left as it is."""

    def __init__(self, labelled: Labelled, pipeline: Pipeline, ask: Ask) -> None:
        self._labels, self._space, self._pipeline, self._ask = (
            labelled.task.labels,
            labelled.space,
            pipeline,
            ask,
        )
        self._voter = None
        if labelled.demonstrations:
            self._voter = NearestNeighbours(smooth=pipeline.smooth).fit(labelled)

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
        for made, vote in zip(predictions, votes, strict=True):
            if made.probabilities:
                weights = self._row(made) * self._corrections
                weights /= weights.sum()
                if vote and vote.probabilities:
                    weights = (1 - share) * weights + share * self._row(vote)
                best = classify(self._labels, weights)
                made = replace(
                    made, output=best.output, probabilities=best.probabilities, confidence=best.confidence
                )
            adjusted.append(made)
        return adjusted

    @cached_property
    def _corrections(self) -> Probabilities:
        answered = [self._row(made) for made in self.on_inputs if made.probabilities]
        if not answered:
            if self.inputs:
                notify("The model gave no probabilities for the pool's inputs, so calibrate does nothing.")
            return np.ones(len(self._labels))
        return matching_weights(np.array(answered), self._expected_shares())

    def _expected_shares(self) -> Probabilities:
        """The vote's mean on the inputs, weighed as so many labels, with one more of each class."""
        counts = np.ones(len(self._labels))
        if self._voter:
            votes = [self._row(vote) for vote in self._voter.predict(self.inputs)]
            counts += len(self._voter.demonstrations) * np.mean(votes, axis=0)
        shares: Probabilities = counts / counts.sum()
        return shares

    def _row(self, made: Prediction) -> Probabilities:
        assert made.probabilities
        return np.array([made.probabilities[label] for label in self._labels])
