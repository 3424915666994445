"""Tells whether a query is unlike the texts that a model was measured on.

A text has two signals: its log Mahalanobis distance from those texts, and how far its nearest neighbours
among them are. Its score is their sum in standard units. Either alone lets many foreign texts through.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular

from icl.core.records import Example
from icl.core.serialization import Array
from icl.embedding.features import LayerScaler
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.sample import MAX_SAMPLE_ROWS, KnownTexts, text_hashes
from icl.embedding.space import EmbeddingSpace
from icl.learners.holdout import OUTSIDE, Holdout
from icl.learners.labelled_set import LabelledSet

Flags = NDArray[np.bool_]

#: A text is unusual if it scores higher than all but this share of the reference's own texts do.
UNUSUAL_SHARE = 0.05
#: A hold-out covers a batch with so many rows of it, or with this part of the batch's proportional number.
COVERING_ROWS, COVERING_PART = 20, 0.5
MIN_REFERENCE_ROWS = 30
NEIGHBOURS = 10
#: This share of the mean variance is added to the covariance's diagonal.
SHRINKAGE = 0.3
#: A group's means and its variances count as if so many more texts had those of all the groups.
PRIOR_ROWS_OF_MEAN, PRIOR_ROWS_OF_VARIANCE = 2, 10
#: These two bound the time to fit: the dimensions of a distance, and the rows of a group that set its units.
MAX_DIMENSIONS, MAX_GROUP_ROWS = 1024, 1000
_TINY = 1e-6


@dataclass(frozen=True, eq=False)
class Mahalanobis:
    """Squared distances on the encoder's middle layers, or without those on the vectors."""

    uses_layers: bool
    mean: Array
    whitening: Array

    @classmethod
    def of(cls, vectors: Vectors, layers: Vectors) -> tuple[Self, Vectors]:
        """Also returns each of these texts' distance from all the others."""
        uses_layers = bool(layers.shape[1])
        points = _thinned(layers if uses_layers else vectors)
        rows, scaler = len(points), LayerScaler.of(points)
        std = scaler.std if uses_layers else np.ones_like(scaler.std)
        scaled = (points - scaler.mean) / std
        covariance = (scaled.T @ scaled).astype(np.float64) / rows
        covariance[np.diag_indices_from(covariance)] += SHRINKAGE * covariance.diagonal().mean() + _TINY**2
        whitening = solve_triangular(cholesky(covariance, lower=True), np.diag(1 / std), lower=True).T
        distance = cls(uses_layers, scaler.mean, whitening.astype(np.float32))
        # Sherman and Morrison's formula takes a text out of both the mean and the covariance.
        inside = distance(vectors, layers)
        return distance, inside * (rows / (rows - 1)) ** 2 / np.maximum(1 - inside / (rows - 1), _TINY)

    def __call__(self, vectors: Vectors, layers: Vectors) -> Vectors:
        white = (_thinned(layers if self.uses_layers else vectors) - self.mean) @ self.whitening
        distances: Vectors = np.einsum("ij,ij->i", white, white)
        return distances


@dataclass(frozen=True, eq=False)
class Norms:
    """What is usual in each group of the reference's texts, such as a class."""

    #: The group of each text.
    groups: Array
    #: These two have a row for each group, and a column for each signal.
    means: Array
    stds: Array
    threshold: float


@dataclass(frozen=True, eq=False)
class Reference:
    """The texts that queries are compared with. One of its own counts as if it were new."""

    texts: KnownTexts
    distance: Mahalanobis
    own_distances: Array

    def norms(self, groups: Indices, group_count: int) -> Norms:
        # A text that is alone in its group has no neighbour to be measured by.
        members = [np.flatnonzero(groups == group)[:MAX_GROUP_ROWS] for group in range(group_count)]
        rows = np.concatenate([one for one in members if len(one) > 1] or members)
        own = groups[rows]
        signals = self._signals(self.texts.vectors[rows], self.own_distances[rows], rows, own, groups)
        means = _shrunk_means(signals, own, group_count, PRIOR_ROWS_OF_MEAN)
        deviations = signals - means[own]
        stds = np.sqrt(_shrunk_means(deviations**2, own, group_count, PRIOR_ROWS_OF_VARIANCE) + _TINY)
        scores = (deviations / stds[own]).sum(axis=1)
        # Between two texts' scores, so that rounding does not decide about either.
        return Norms(groups, means, stds, float(np.quantile(scores, 1 - UNUSUAL_SHARE, method="weibull")))

    def are_unlike(
        self, queries: Sequence[Example], space: EmbeddingSpace, groups: Indices, norms: Norms
    ) -> Flags:
        """Whether each query is unlike the texts of its group. A text of the reference needs no embedder."""
        rows = self.texts.rows_of(queries)
        vectors, distances = self.texts.vectors[rows], self.own_distances[rows]
        if (is_new := rows < 0).any():
            vectors[is_new], layers = space.embed_with_layers(list(compress(queries, is_new)))
            distances[is_new] = self.distance(vectors[is_new], layers)
        signals = self._signals(vectors, distances, rows, groups, norms.groups)
        is_unlike: Flags = ((signals - norms.means[groups]) / norms.stds[groups]).sum(
            axis=1
        ) > norms.threshold
        return is_unlike

    def _signals(
        self, vectors: Vectors, distances: Vectors, rows: Indices, groups: Indices, own_groups: Indices
    ) -> NDArray[np.float64]:
        cosines, nearness = self.texts.cosines_to_others(vectors, rows), np.full(len(rows), -1.0)
        for group in np.intersect1d(groups, own_groups):
            in_group = cosines[groups == group].compress(own_groups == group, axis=1)
            # In a small group, the farther members would not be neighbours.
            k = max(1, min(NEIGHBOURS, in_group.shape[1] // 3))
            nearness[groups == group] = np.partition(in_group, -k, axis=1)[:, -k:].mean(axis=1)
        return np.column_stack([np.log(distances + _TINY), -nearness])


@dataclass(frozen=True, eq=False)
class Novelty:
    """Compares queries with the part of the pool that the hold-out covers. Labels play no part."""

    reference: Reference
    norms: Norms

    @classmethod
    def of(cls, labelled: LabelledSet, holdout: Holdout) -> Self | None:
        """None if there are too few texts to tell what is usual."""
        sample = labelled.pool.sample
        texts, layers = sample.texts, sample.layers
        covered = covered_batches(holdout)
        is_covered = np.isin(holdout.batches.of_hashes(texts.hashes), covered)
        if holdout.rows and not is_covered.all():
            texts = KnownTexts(texts.vectors[is_covered], texts.hashes[is_covered])
            layers = layers[is_covered]
            counts = np.isin(holdout.row_batches, [*covered, OUTSIDE])
            examples = [example for example, _ in compress(holdout.rows, counts)][:MAX_SAMPLE_ROWS]
            # So it is if the pool was replaced, or has grown far beyond what the hold-out stands for.
            if len(examples) > len(texts):
                vectors, layers = labelled.space.embed_with_layers(examples)
                texts = KnownTexts(vectors, text_hashes(examples))
        if len(texts) < MIN_REFERENCE_ROWS:
            return None
        reference = Reference(texts, *Mahalanobis.of(texts.vectors, layers))
        return cls(reference, reference.norms(np.zeros(len(texts), np.intp), 1))

    def are_unusual(
        self, queries: Sequence[Example], space: EmbeddingSpace, groups: Indices | None = None
    ) -> Flags:
        groups = np.zeros(len(queries), np.intp) if groups is None else groups
        return self.reference.are_unlike(queries, space, groups, self.norms)


def covered_batches(holdout: Holdout) -> Indices:
    """The batches of the pool that the hold-out has enough rows of to speak for."""
    numbers, shares = holdout.row_batches, holdout.batches.shares
    counts = np.bincount(numbers[numbers != OUTSIDE], minlength=len(shares))
    return np.flatnonzero(counts >= np.clip(COVERING_PART * shares * len(numbers), 1, COVERING_ROWS))


def _thinned(points: Vectors) -> Vectors:
    return points[:, :: math.ceil(points.shape[1] / MAX_DIMENSIONS)]


def _shrunk_means(
    values: NDArray[np.float64], groups: Indices, group_count: int, prior_rows: int
) -> NDArray[np.float64]:
    sums = np.tile(prior_rows * values.mean(axis=0), (group_count, 1))
    np.add.at(sums, groups, values)
    means: NDArray[np.float64] = sums / (np.bincount(groups, minlength=group_count) + prior_rows)[:, None]
    return means
