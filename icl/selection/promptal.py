"""The PromptAL strategy (equations 5 to 9 of the paper), and Patron, whose calibration it shares."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt, validate_call

from icl.learners.base import Probabilities
from icl.retrieval.geometry import Vectors
from icl.retrieval.graph import Indices, nearest_neighbours
from icl.selection.active import BATCH, INITIAL, Features, OnePass, OnFeatures, Rows, Scores, top
from icl.selection.clusters import distances_to_centre, k_means
from icl.selection.features import nearest
from icl.selection.uncertainty import entropy

SUPPORT = 100

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def calibrated(probabilities: Probabilities, support: int) -> Probabilities:
    """p(y | x) / prior(y), normalised. The prior is the mean over each class's likeliest `support` rows."""
    rows = np.unique([top(column, support) for column in probabilities.T])
    prior = probabilities[rows].mean(axis=0)
    ratios: Probabilities = probabilities / np.where(prior > 0, prior, 1)
    ratios /= ratios.sum(axis=1, keepdims=True)
    return ratios


class PromptAL(OnFeatures):
    """From each k-means++ cluster, the best S(x) = w U(x) + (1 - w) D(x).

    U is the calibrated entropy, and D the mean distance to the nearest labelled `neighbours`.
    """

    needs_classes = True
    usual_model = "promptal:"

    @validate_call
    def __init__(
        self,
        *,
        initial: PositiveInt = INITIAL,
        batch: PositiveInt = BATCH,
        features: Features = "model",
        uncertainty_weight: Annotated[float, Field(ge=0, le=1)] = 0.9,
        calibrate: bool = True,
        cluster: bool = True,
        scale: bool = True,
        support: PositiveInt = SUPPORT,
        neighbours: PositiveInt = 10,
    ) -> None:
        super().__init__(initial=initial, batch=batch, features=features)
        self.uncertainty_weight = uncertainty_weight
        self.calibrate = calibrate
        self.cluster = cluster
        self.scale = scale
        self.support = support
        self.neighbours = neighbours

    def choose(self, candidates: Rows, labelled: Rows, size: int, rng: np.random.Generator) -> Indices:
        probabilities = candidates.probabilities
        uncertainty = entropy(calibrated(probabilities, self.support) if self.calibrate else probabilities)
        distance = nearest(candidates.features, labelled.features, self.neighbours)[0].mean(axis=1)
        if not self.cluster:
            return top(self._joint(uncertainty, distance), size)
        clusters = k_means(candidates.features, size, rng)
        return np.array([rows[self._joint(uncertainty[rows], distance[rows]).argmax()] for rows in clusters])

    def _joint(self, uncertainty: Scores, distance: Scores) -> Scores:
        if self.scale:
            uncertainty, distance = (
                (part - part.min()) / (np.ptp(part) or 1) for part in (uncertainty, distance)
            )
        return self.uncertainty_weight * uncertainty + (1 - self.uncertainty_weight) * distance


class Patron(OnePass):
    """Calibrated entropy, spread among the embedder's vectors; a pick from each cluster; a rewrite."""

    needs_classes = True

    PROPAGATION_NEIGHBOURS = 50
    REWRITE_NEIGHBOURS = 10

    @validate_call
    def __init__(
        self,
        *,
        initial: PositiveInt = INITIAL,
        batch: PositiveInt = BATCH,
        rho: Weight = 0.01,
        beta: Weight = 1,
        gamma: Weight = 0.3,
        mu: Weight = 0.5,
    ) -> None:
        super().__init__(initial=initial, batch=batch)
        self.rho, self.beta, self.gamma, self.mu = rho, beta, gamma, mu

    def choose(self, candidates: Rows, labelled: Rows, size: int, rng: np.random.Generator) -> Indices:
        vectors = candidates.features
        spread = self._propagated(entropy(calibrated(candidates.probabilities, SUPPORT)), vectors)
        clusters = k_means(vectors, size, rng)
        merits = [spread[rows] - self.beta * distances_to_centre(vectors[rows]) for rows in clusters]
        picks = np.array([rows[merit.argmax()] for rows, merit in zip(clusters, merits, strict=True)])
        for number, (rows, merit) in enumerate(zip(clusters, merits, strict=True)):
            others = np.concatenate([labelled.features, vectors[np.delete(picks, number)]])
            apart = np.minimum(nearest(vectors[rows], others, self.REWRITE_NEIGHBOURS)[0] ** 2, self.mu)
            picks[number] = rows[(merit + self.gamma * apart.mean(axis=1)).argmax()]
        return picks

    def _propagated(self, uncertainty: Scores, vectors: Vectors) -> Scores:
        """The mean of u exp(-rho d^2) over a point and its nearest."""
        near = nearest_neighbours(vectors, self.PROPAGATION_NEIGHBOURS, np.arange(len(vectors)))
        total = uncertainty.copy()
        for column in near.T:
            total += uncertainty[column] * np.exp(
                -self.rho * np.square(vectors - vectors[column]).sum(axis=1)
            )
        total /= 1 + near.shape[1]
        return total
