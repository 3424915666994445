"""Active-learning methods that use the model's features: core-set, BERT-KM, BADGE and CAL."""

import numpy as np
from pydantic import PositiveInt
from scipy.special import rel_entr

from icl.core.errors import IclError
from icl.core.registry import with_settings
from icl.embedding.geometry import Vectors, l2_normalize
from icl.embedding.graph import Indices
from icl.selection.active import OnFeatures, PoolRows, Scores, top
from icl.selection.clusters import distances_to_centre, k_means

# Keeps the KL divergence finite when a learner gives a label a probability of 0.
MIN_PROBABILITY = 1e-12


def nearest(vectors: Vectors, targets: Vectors, k: int) -> tuple[Scores, Indices]:
    """Return the Euclidean distances and positions of each vector's k nearest targets, or all if fewer."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(k, len(targets)), algorithm="brute").fit(targets)
    distances, positions = search.kneighbors(vectors)
    return distances.astype(np.float64), positions


class CoreSet(OnFeatures):
    """Repeatedly picks the point farthest from all labelled and picked points."""

    needs = frozenset()

    def choose(
        self, candidates: PoolRows, labelled: PoolRows, size: int, rng: np.random.Generator
    ) -> Indices:
        features = candidates.features
        picks = []
        distances = nearest(features, labelled.features, 1)[0][:, 0]
        for _ in range(size):
            picks.append(int(distances.argmax()))
            np.minimum(distances, np.linalg.norm(features - features[picks[-1]], axis=1), out=distances)
            distances[picks[-1]] = -1
        return np.array(picks)


class BertKMeans(OnFeatures):
    """Runs k-means on the normalised features, and picks the point nearest to each cluster's centre."""

    needs = frozenset()

    def choose(
        self, candidates: PoolRows, labelled: PoolRows, size: int, rng: np.random.Generator
    ) -> Indices:
        vectors = l2_normalize(candidates.features)
        clusters = k_means(vectors, size, rng)
        return np.array([members[distances_to_centre(vectors[members]).argmin()] for members in clusters])


class Badge(OnFeatures):
    """Picks by k-means++ sampling of gradient embeddings, starting from the one with the largest norm.

    A gradient embedding is the outer product of p - onehot(argmax p) and the features. Inner products of
    outer products factorise, so the embeddings are never built.
    """

    needs_classes = True

    def choose(
        self, candidates: PoolRows, labelled: PoolRows, size: int, rng: np.random.Generator
    ) -> Indices:
        features = candidates.features.astype(np.float64)
        errors = candidates.probabilities.copy()
        errors[np.arange(len(errors)), errors.argmax(axis=1)] -= 1
        squared_norms = np.einsum("ij,ij->i", errors, errors) * np.einsum("ij,ij->i", features, features)
        picks = [int(squared_norms.argmax())]
        weights = np.full(len(squared_norms), np.inf)
        while len(picks) < size:
            last = picks[-1]
            products = (errors @ errors[last]) * (features @ features[last])
            np.minimum(
                weights, np.maximum(squared_norms + squared_norms[last] - 2 * products, 0), out=weights
            )
            weights[last] = 0
            if weights.any():
                picks.append(int(rng.choice(len(weights), p=weights / weights.sum())))
            else:
                picks += np.setdiff1d(np.arange(len(weights)), picks)[: size - len(picks)].tolist()
        return np.array(picks)


@with_settings
class Contrastive(OnFeatures):
    """CAL: picks the candidates whose predictions differ most from those of nearby labelled points.

    A candidate's score is the mean of KL(neighbour's p, candidate's p) over its nearest labelled
    `neighbours`.
    """

    needs_classes = True

    neighbours: PositiveInt = 10

    def choose(
        self, candidates: PoolRows, labelled: PoolRows, size: int, rng: np.random.Generator
    ) -> Indices:
        has_probabilities = ~np.isnan(labelled.probabilities).any(axis=1)
        if not has_probabilities.any():
            raise IclError("The model gave no probabilities for any labelled row, so cal cannot select.")
        _, neighbours = nearest(
            l2_normalize(candidates.features),
            l2_normalize(labelled.features[has_probabilities]),
            self.neighbours,
        )
        probabilities = np.maximum(candidates.probabilities, MIN_PROBABILITY)
        divergences = [
            rel_entr(labelled.probabilities[has_probabilities][column], probabilities).sum(axis=1)
            for column in neighbours.T
        ]
        return top(np.mean(divergences, axis=0), size)

    def _needs_labelled_outputs(self) -> bool:
        return True
