"""Wraps a predictor to adjust its probabilities of the classes: `calibrate` and `blend`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from icl.core.errors import notify
from icl.core.optimization import minimize
from icl.core.records import Example, Prediction
from icl.core.spending import Usage
from icl.learners.embedding import NearestNeighbours
from icl.learners.inference_options import InferenceOptions
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import LeftOut, Predictor, Probabilities, predict_argmax

#: The standard deviation of the normal prior on the classes' log-weights.
PRIOR_STD = 2.0
#: Added to every probability. A server gives 0 to a class that it does not list, which no weight could raise.
MIN_PROBABILITY = 1e-4


def adjusted(predictor: Predictor, labelled: LabelledSet, options: InferenceOptions) -> Predictor:
    """Wraps the predictor in `Calibrated` and `Blended`, as far as the options turn them on."""
    if not (options.calibrate or options.blend):
        return predictor
    knn = NearestNeighbours(smooth=options.smooth).fit(labelled) if labelled.demonstrations else None
    if options.calibrate:
        predictor = Calibrated(predictor, labelled, knn)
    if options.blend and knn:
        predictor = Blended(predictor, labelled, knn, options.blend)
    return predictor


class PredictorWrapper(Predictor):
    """A predictor that changes the answers of an `inner` one, which was fitted to the same labels."""

    def __init__(self, inner: Predictor, labelled: LabelledSet) -> None:
        super().__init__(labelled)
        self.inner = inner
        self.gives_prompts = inner.gives_prompts

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage | None:
        return self.inner.measure_usage(queries, predictions)

    def forecast_usage(self, queries: Sequence[Example], left_out: LeftOut) -> dict[str, Usage]:
        return self.inner.forecast_usage(queries, left_out)

    def forecast_max_usage(self, queries: Sequence[Example], label_count: int) -> Usage:
        return self.inner.forecast_max_usage(queries, label_count)

    def _class_probabilities(self, prediction: Prediction) -> Probabilities:
        assert prediction.probabilities
        return np.array([prediction.probabilities.get(label, 0.0) for label in self.task.classes])

    def _with_weights(self, prediction: Prediction, weights: Probabilities) -> Prediction:
        best = predict_argmax(self.task.classes, weights)
        return replace(
            prediction, output=best.output, probabilities=best.probabilities, confidence=best.confidence
        )


class Blended(PredictorWrapper):
    """Mixes a model's probabilities with those of `knn`, which get the weight `share`.

    A prediction without probabilities is left as it is.
    """

    def __init__(self, inner: Predictor, labelled: LabelledSet, knn: Predictor, share: float) -> None:
        super().__init__(inner, labelled)
        self._knn = knn
        self._share = share
        if len({demo.output for demo in self.demonstrations}) < len(self.task.classes) / 2:
            notify(
                "Most classes have no labelled example, and blend gives those no vote, which can cost a "
                "strong model much accuracy. Label more, or set blend to 0."
            )

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        return list(
            map(self._blend, self.inner.answer(queries, left_out), self._knn.answer(queries, left_out))
        )

    def _blend(self, prediction: Prediction, vote: Prediction) -> Prediction:
        if not (prediction.probabilities and vote.probabilities):
            return prediction
        model, neighbours = self._class_probabilities(prediction), self._class_probabilities(vote)
        return self._with_weights(prediction, (1 - self._share) * model + self._share * neighbours)


class Calibrated(PredictorWrapper):
    """Removes a model's bias towards some classes, by multiplying each class's probability by a weight.

    The model predicts for a sample of the pool. The weights are those that move its mean probabilities there
    half way to the mean of `knn`, or with no labels all the way to equal shares.
    """

    def __init__(self, inner: Predictor, labelled: LabelledSet, knn: Predictor | None) -> None:
        super().__init__(inner, labelled)
        self._knn = knn
        self._weights_without: dict[int | None, Probabilities] = {}

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        return list(map(self._calibrate, self.inner.answer(queries, left_out), left_out))

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage | None:
        return self.inner.measure_usage([*queries, *self._inputs], [*predictions, *self._input_predictions])

    def forecast_usage(self, queries: Sequence[Example], left_out: LeftOut) -> dict[str, Usage]:
        return self.inner.forecast_usage(
            [*queries, *self._inputs], [*left_out, *self.find_demonstrations(self._inputs)]
        )

    def forecast_max_usage(self, queries: Sequence[Example], label_count: int) -> Usage:
        return self.inner.forecast_max_usage([*queries, *self._inputs], label_count)

    @property
    def _inputs(self) -> Sequence[Example]:
        return self._labelled_set.pool.calibration_inputs

    @cached_property
    def _input_predictions(self) -> list[Prediction]:
        predictions = self.inner.answer(self._inputs, self.find_demonstrations(self._inputs))
        if (usable := sum(bool(prediction.probabilities) for prediction in predictions)) < len(predictions):
            notify(f"The model gave probabilities for {usable} of calibrate's {len(predictions)} inputs.")
        return predictions

    def _calibrate(self, prediction: Prediction, left_out: int | None) -> Prediction:
        if not prediction.probabilities:
            return prediction
        if left_out not in self._weights_without:
            self._weights_without[left_out] = self._fit_weights(left_out)
        probabilities = self._class_probabilities(prediction) + MIN_PROBABILITY
        return self._with_weights(prediction, probabilities * self._weights_without[left_out])

    def _fit_weights(self, left_out: int | None) -> Probabilities:
        """The classes' weights, from those predictions that did not use the left-out demonstration."""
        excluded_id = None if left_out is None else self.demonstrations[left_out].example.id
        usable = [
            (example, prediction)
            for example, prediction in zip(self._inputs, self._input_predictions, strict=True)
            if prediction.probabilities and excluded_id not in prediction.demonstration_ids
        ]
        if not usable:
            return np.ones(len(self.task.classes))
        rows = np.array([self._class_probabilities(prediction) for _, prediction in usable]) + MIN_PROBABILITY
        target = self._knn_shares([example for example, _ in usable], left_out)
        if self._knn:
            # It may be `knn` that is wrong, so the model is moved only half way.
            target = (target + rows.mean(axis=0) / rows.mean(axis=0).sum()) / 2
        return matching_weights(rows, target)

    def _knn_shares(self, inputs: Sequence[Example], left_out: int | None) -> Probabilities:
        """The classes' shares by `knn`, with add-one smoothing: its mean counts once for each label."""
        counts = np.ones(len(self.task.classes))
        label_count = len(self.demonstrations) - (left_out is not None)
        if self._knn and label_count:
            votes = self._knn.answer(inputs, [left_out] * len(inputs))
            counts += label_count * np.mean(list(map(self._class_probabilities, votes)), axis=0)
        shares: Probabilities = counts / counts.sum()
        return shares


def matching_weights(probabilities: Probabilities, shares: Probabilities) -> Probabilities:
    """A weight for each class, under which the rows' mean probabilities come near to the `shares`."""
    from scipy.special import logsumexp, softmax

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
