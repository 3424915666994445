"""The PromptAL query strategy (equations 5 to 9 of its paper), and Patron, which shares its calibration."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from icl.core.registry import with_settings
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices, nearest_neighbours
from icl.learners.predictor import Probabilities
from icl.selection.active import OnePass, OnFeatures, PoolRows, Scores, top
from icl.selection.clusters import distances_to_centre, k_means
from icl.selection.features import nearest
from icl.selection.uncertainty import entropy

#: How many of each class's likeliest rows estimate the class prior.
SUPPORT = 100

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def calibrated(probabilities: Probabilities, support: int) -> Probabilities:
    """Divide the probabilities by an estimated class prior, and normalise each row.

    The prior is the mean over the support set: the `support` likeliest rows of each class.
    """
    rows = np.unique([top(column, support) for column in probabilities.T])
    prior = probabilities[rows].mean(axis=0)
    ratios: Probabilities = probabilities / np.where(prior > 0, prior, 1)
    ratios /= ratios.sum(axis=1, keepdims=True)
    return ratios


def _min_max_scale(scores: Scores) -> Scores:
    scaled: Scores = (scores - scores.min()) / (np.ptp(scores) or 1)
    return scaled


@with_settings
class PromptAL(OnFeatures):
    """Clusters the features, and picks from each cluster the best score w U(x) + (1 - w) D(x).

    U is the entropy of the calibrated probabilities, D is the mean distance to the nearest labelled
    `neighbours`, and w is `uncertainty_weight`. Without `correct_prior`, U uses the plain probabilities.
    """

    needs_classes = True
    usual_model = "promptal:"

    uncertainty_weight: Annotated[float, Field(ge=0, le=1)] = 0.9
    correct_prior: bool = True
    cluster: bool = True
    scale: bool = True
    support: PositiveInt = SUPPORT
    neighbours: PositiveInt = 10

    def choose(
        self, candidates: PoolRows, labelled: PoolRows, size: int, rng: np.random.Generator
    ) -> Indices:
        probabilities = candidates.probabilities
        uncertainty = entropy(
            calibrated(probabilities, self.support) if self.correct_prior else probabilities
        )
        distance = nearest(candidates.features, labelled.features, self.neighbours)[0].mean(axis=1)
        if not self.cluster:
            return top(self._joint_score(uncertainty, distance), size)
        clusters = k_means(candidates.features, size, rng)
        return np.array(
            [rows[self._joint_score(uncertainty[rows], distance[rows]).argmax()] for rows in clusters]
        )

    def _joint_score(self, uncertainty: Scores, distance: Scores) -> Scores:
        if self.scale:
            uncertainty, distance = _min_max_scale(uncertainty), _min_max_scale(distance)
        return self.uncertainty_weight * uncertainty + (1 - self.uncertainty_weight) * distance


@with_settings
class Patron(OnePass):
    """Picks one uncertain, central point per cluster of the embedder's vectors, and keeps the picks apart.

    Uncertainty is the calibrated entropy, propagated among neighbours with a kernel of scale `rho`. `beta`
    weighs the distance to the cluster's centre. A rewrite step then makes each pick again, with a reward of
    weight `gamma` for its squared distances (capped at `mu`) to labelled and picked points.
    """

    needs_classes = True

    PROPAGATION_NEIGHBOURS = 50
    REWRITE_NEIGHBOURS = 10

    rho: Weight = 0.01
    beta: Weight = 1
    gamma: Weight = 0.3
    mu: Weight = 0.5

    def choose(
        self, candidates: PoolRows, labelled: PoolRows, size: int, rng: np.random.Generator
    ) -> Indices:
        vectors = candidates.features
        uncertainty = self._propagate(entropy(calibrated(candidates.probabilities, SUPPORT)), vectors)
        clusters = k_means(vectors, size, rng)
        cluster_scores = [
            uncertainty[rows] - self.beta * distances_to_centre(vectors[rows]) for rows in clusters
        ]
        picks = np.array(
            [rows[scores.argmax()] for rows, scores in zip(clusters, cluster_scores, strict=True)]
        )
        for cluster, (rows, scores) in enumerate(zip(clusters, cluster_scores, strict=True)):
            others = np.concatenate([labelled.features, vectors[np.delete(picks, cluster)]])
            separation = np.minimum(nearest(vectors[rows], others, self.REWRITE_NEIGHBOURS)[0] ** 2, self.mu)
            picks[cluster] = rows[(scores + self.gamma * separation.mean(axis=1)).argmax()]
        return picks

    def _propagate(self, uncertainty: Scores, vectors: Vectors) -> Scores:
        """Average u exp(-rho d^2) over each point and its neighbours, for uncertainty u at distance d."""
        neighbours = nearest_neighbours(vectors, self.PROPAGATION_NEIGHBOURS, np.arange(len(vectors)))
        total = uncertainty.copy()
        for column in neighbours.T:
            total += uncertainty[column] * np.exp(
                -self.rho * np.square(vectors - vectors[column]).sum(axis=1)
            )
        total /= 1 + neighbours.shape[1]
        return total
