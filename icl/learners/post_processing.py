"""`calibrate` and `blend`, which correct a model's probabilities as far as the labels show that they help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import logsumexp, softmax

from icl.core.errors import notify
from icl.core.numerics import minimize
from icl.core.records import Example, Prediction
from icl.core.serialization import Array
from icl.learners.embedding import NearestNeighbours
from icl.learners.inference_options import ALL_OFF, InferenceOptions
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import (
    AnyState,
    LeftOut,
    ModelOutputs,
    Predictor,
    PredictorState,
    Probabilities,
    Restoring,
    predict_argmax,
)
from icl.learners.probing import MIN_PROBABILITY, ProbingWrapper

#: The standard deviation of the normal prior on the classes' log-weights.
PRIOR_STD = 2.0
#: The powers that a model's probabilities may be raised to, and the spread of the normal prior on their log.
POWERS = 2.0 ** np.arange(-3, 4.5, 0.5)
LOG_POWER_STD = 1.5
#: The parts of the full correction that are tried.
STRENGTHS = np.linspace(0, 1, 6)
#: The log-likelihood that calibrating in full must earn.
CALIBRATION_PENALTY = 2.0
#: A model that gets this far from chance to perfect has more to lose than to win. It is left as it is, unless
#: the log of the Bayes factor for correcting it is the second value or more.
STRONG_SKILL = 0.55
MIN_EVIDENCE = 3.0
#: Added to each label's probability, so that one wrong label cannot decide.
_LABEL_NOISE = 1e-3


@dataclass(frozen=True, eq=False)
class Correction:
    """Weighs the classes, sharpens or flattens the probabilities, and mixes in the vote of `knn`."""

    log_weights: Array
    power: float = 1.0
    vote_share: float = 0.0

    def apply(self, probabilities: Probabilities, votes: Probabilities) -> Probabilities:
        own = softmax(self.power * (np.log(probabilities + MIN_PROBABILITY) + self.log_weights), axis=-1)
        return np.asarray((1 - self.vote_share) * own + self.vote_share * votes)


def post_processed(predictor: Predictor, labelled: LabelledSet, options: InferenceOptions) -> Predictor:
    if not (options.calibrate or (options.blend and labelled.demonstrations)):
        return predictor
    knn = NearestNeighbours(smooth=options.smooth).fit(labelled) if labelled.demonstrations else None
    return PostProcessed(predictor, labelled, knn, options)


class PostProcessed(ProbingWrapper):
    """It leaves a prediction as it is if that has no probabilities, or must not see a label.

    The correction is learnt from all labels, so it would carry a trace of the one that is left out.
    """

    max_probed_labels = 100

    def __init__(
        self, inner: Predictor, labelled: LabelledSet, knn: Predictor | None, options: InferenceOptions
    ) -> None:
        super().__init__(inner, labelled)
        self._knn, self._options = knn, options

    def pool_probes(self, label_count: int) -> Sequence[Example]:
        return self.labelled.pool.calibration_inputs if self._options.calibrate else []

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        predictions = self.inner.answer(queries, left_out)
        corrected = self._corrected(queries, left_out, predictions)
        return [
            new if position is None else old
            for old, new, position in zip(predictions, corrected, left_out, strict=True)
        ]

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        """A selection method compares labelled rows with others, so all are corrected alike."""
        left_out = self.find_demonstrations(queries)
        predictions = self._corrected(queries, left_out, self.inner.answer(queries, left_out))
        return ModelOutputs(self._probability_matrix(queries, predictions))

    def serialize(self, folder: Path) -> PredictorState:
        inner = self.inner.serialize(folder)
        if self.correction is None:
            return inner
        knn = self._knn.serialize(folder) if self._knn and self.correction.vote_share else None
        return PostProcessedState(inner, knn, self.correction)

    @cached_property
    def correction(self) -> Correction | None:
        replies, positions = self.probe_replies, self.probed_positions
        rows = [row for row, reply in enumerate(replies) if reply.probabilities]
        if len(rows) < len(replies):
            notify(f"The model gave probabilities for {len(rows)} of the {len(replies)} texts that weigh it.")
        labelled = [row for row in rows if row < len(positions)]
        log_weights = np.zeros(len(self.task.classes))
        # Where the pool is all labelled, those texts show the model's bias.
        if self._options.calibrate and (sample := rows[len(labelled) :] or labelled):
            log_weights = np.log(self._class_weights(sample))
        if not labelled:
            return None if self.demonstrations else Correction(log_weights)
        names = list(self.task.classes)
        return supported_correction(
            Correction(log_weights, vote_share=self._options.blend),
            self._matrix([replies[row] for row in labelled]),
            self._votes([self.probes[row] for row in labelled], [positions[row] for row in labelled]),
            np.array([names.index(self.demonstrations[positions[row]].output) for row in labelled]),
        )

    def _corrected(
        self, queries: Sequence[Example], left_out: LeftOut, predictions: list[Prediction]
    ) -> list[Prediction]:
        if not (any(one.probabilities for one in predictions) and self.correction):
            return predictions
        weights = self.correction.apply(self._matrix(predictions), self._votes(queries, left_out))
        return [
            replace(one, output=best.output, probabilities=best.probabilities, confidence=best.confidence)
            if one.probabilities
            else one
            for one, best in zip(
                predictions, (predict_argmax(self.task.classes, row) for row in weights), strict=True
            )
        ]

    def _class_weights(self, rows: Sequence[int]) -> Probabilities:
        """Those that move the model's mean probabilities on these probes half way to the mean vote of `knn`.

        It may be `knn` that is wrong. With no labels, they move them all the way to equal shares.
        """
        probabilities = self._matrix([self.probe_replies[row] for row in rows]) + MIN_PROBABILITY
        votes = self._votes([self.probes[row] for row in rows], [None] * len(rows))
        # With add-one smoothing: the vote counts once for each label.
        counts = 1 + len(self.demonstrations) * votes.mean(axis=0)
        shares = counts / counts.sum()
        if self._knn:
            shares = (shares + probabilities.sum(axis=0) / probabilities.sum()) / 2
        return matching_weights(probabilities, shares)

    def _votes(self, queries: Sequence[Example], left_out: LeftOut) -> Probabilities:
        if not self._knn:
            return np.zeros((len(queries), len(self.task.classes)))
        return self._matrix(self._knn.answer(queries, left_out))

    def _matrix(self, predictions: Sequence[Prediction]) -> Probabilities:
        given = (prediction.probabilities or {} for prediction in predictions)
        return np.array([[row.get(name, 0.0) for name in self.task.classes] for row in given])


@dataclass(frozen=True)
class PostProcessedState(PredictorState):
    inner: AnyState
    knn: AnyState | None
    correction: Correction

    @property
    def language_model(self) -> str | None:
        return self.inner.language_model

    def restore(self, context: Restoring) -> Predictor:
        knn = self.knn.restore(context) if self.knn else None
        predictor = PostProcessed(self.inner.restore(context), context.labelled, knn, ALL_OFF)
        predictor.correction, predictor.probes = self.correction, []
        return predictor


def supported_correction(
    full: Correction, probabilities: Probabilities, votes: Probabilities, classes: Array
) -> Correction | None:
    """The posterior mean of the corrections from none to the `full` one. None leaves the model alone.

    Each row has the model's probabilities and the vote for a labelled text, both made without its label.
    """
    rows = np.arange(len(classes))
    # The probability of each right class, as [power, strength of the weights, share of the vote, label].
    own = np.array(
        [
            [
                Correction(part * full.log_weights, power).apply(probabilities, votes)[rows, classes]
                for part in STRENGTHS
            ]
            for power in POWERS
        ]
    )
    shares = full.vote_share * STRENGTHS[:, None]
    mixed = (1 - shares) * own[:, :, None] + shares * votes[rows, classes]
    by_power = (
        np.log(mixed + _LABEL_NOISE).sum(axis=-1) - (np.log(POWERS)[:, None, None] / LOG_POWER_STD) ** 2 / 2
    )
    prior = np.outer(softmax(-CALIBRATION_PENALTY * STRENGTHS), np.full(len(STRENGTHS), 1 / len(STRENGTHS)))
    log_posterior = by_power + np.log(prior)

    chance = 1 / probabilities.shape[1]
    skill = (np.mean(probabilities.argmax(axis=1) == classes) - chance) / (1 - chance)
    if skill > STRONG_SKILL and logsumexp(log_posterior) - logsumexp(by_power[:, 0, 0]) < MIN_EVIDENCE:
        return None
    posterior = softmax(log_posterior)
    return Correction(
        full.log_weights * (posterior.sum(axis=(0, 2)) @ STRENGTHS),
        float(np.exp(posterior.sum(axis=(1, 2)) @ np.log(POWERS))),
        float(full.vote_share * posterior.sum(axis=(0, 1)) @ STRENGTHS),
    )


def matching_weights(probabilities: Probabilities, shares: Probabilities) -> Probabilities:
    """A weight for each class, under which the rows' mean probabilities come near to the `shares`."""
    logits = np.log(probabilities)
    target_counts = len(probabilities) * shares

    def loss_and_gradient(log_weights: Probabilities) -> tuple[float, Probabilities]:
        prior_gradient = log_weights / PRIOR_STD**2
        loss = (
            logsumexp(logits + log_weights, axis=1).sum() + (prior_gradient / 2 - target_counts) @ log_weights
        )
        return loss, softmax(logits + log_weights, axis=1).sum(axis=0) - target_counts + prior_gradient

    return np.asarray(
        np.exp(minimize(loss_and_gradient, np.zeros(len(shares)), jac=True, method="L-BFGS-B").x)
    )
