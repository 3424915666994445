"""Active learning in the model's feature space: core-set, BERT-KM, BADGE and CAL."""

import numpy as np
from pydantic import PositiveInt, validate_call
from scipy.special import rel_entr

from icl.core.errors import IclError
from icl.retrieval.geometry import Vectors, l2_normalize
from icl.retrieval.graph import Indices
from icl.selection.active import BATCH, INITIAL, Features, OnFeatures, Rows, Scores, top
from icl.selection.clusters import distances_to_centre, k_means

# Keeps a divergence finite where a learner gives a label no chance at all.
LEAST_PROBABILITY = 1e-12


def nearest(vectors: Vectors, targets: Vectors, k: int) -> tuple[Scores, Indices]:
    """The Euclidean distances and positions of each vector's nearest min(k, all) targets."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(k, len(targets)), algorithm="brute").fit(targets)
    distances, positions = search.kneighbors(vectors)
    return distances.astype(np.float64), positions


class CoreSet(OnFeatures):
    """Repeatedly the point farthest from all that are labelled or picked."""

    needs = frozenset()

    def choose(self, candidates: Rows, labelled: Rows, size: int, rng: np.random.Generator) -> Indices:
        features, picks = candidates.features, []
        distances = nearest(features, labelled.features, 1)[0][:, 0]
        for _ in range(size):
            picks.append(int(distances.argmax()))
            np.minimum(distances, np.linalg.norm(features - features[picks[-1]], axis=1), out=distances)
            distances[picks[-1]] = -1
        return np.array(picks)


class BertKMeans(OnFeatures):
    """k-means on the normalised features, and the point of each cluster nearest to its centre."""

    needs = frozenset()

    def choose(self, candidates: Rows, labelled: Rows, size: int, rng: np.random.Generator) -> Indices:
        vectors = l2_normalize(candidates.features)
        clusters = k_means(vectors, size, rng)
        return np.array([members[distances_to_centre(vectors[members]).argmin()] for members in clusters])


class Badge(OnFeatures):
    """k-means++ sampling of g = (p - onehot(argmax p)) x h, starting from the largest norm.

    Inner products of outer products factor, so no g is built.
    """

    needs_classes = True

    def choose(self, candidates: Rows, labelled: Rows, size: int, rng: np.random.Generator) -> Indices:
        features, errors = candidates.features.astype(np.float64), candidates.probabilities.copy()
        errors[np.arange(len(errors)), errors.argmax(axis=1)] -= 1
        squares = np.einsum("ij,ij->i", errors, errors) * np.einsum("ij,ij->i", features, features)
        picks, weights = [int(squares.argmax())], np.full(len(squares), np.inf)
        while len(picks) < size:
            last = picks[-1]
            products = (errors @ errors[last]) * (features @ features[last])
            np.minimum(weights, np.maximum(squares + squares[last] - 2 * products, 0), out=weights)
            weights[last] = 0
            if weights.any():
                picks.append(int(rng.choice(len(weights), p=weights / weights.sum())))
            else:
                picks += np.setdiff1d(np.arange(len(weights)), picks)[: size - len(picks)].tolist()
        return np.array(picks)


class Contrastive(OnFeatures):
    """The mean KL(p of the neighbour, p of the candidate) over its nearest labelled `neighbours`."""

    needs_classes = True

    @validate_call
    def __init__(
        self,
        *,
        initial: PositiveInt = INITIAL,
        batch: PositiveInt = BATCH,
        features: Features = "model",
        neighbours: PositiveInt = 10,
    ) -> None:
        super().__init__(initial=initial, batch=batch, features=features)
        self.neighbours = neighbours

    def choose(self, candidates: Rows, labelled: Rows, size: int, rng: np.random.Generator) -> Indices:
        known = ~np.isnan(labelled.probabilities).any(axis=1)
        if not known.any():
            raise IclError("The model gave no probabilities for any labelled row, so cal cannot select.")
        _, near = nearest(
            l2_normalize(candidates.features), l2_normalize(labelled.features[known]), self.neighbours
        )
        own = np.maximum(candidates.probabilities, LEAST_PROBABILITY)
        divergences = [rel_entr(labelled.probabilities[known][column], own).sum(axis=1) for column in near.T]
        return top(np.mean(divergences, axis=0), size)

    def _reads_labelled(self) -> bool:
        return True
