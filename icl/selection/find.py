"""Hunts for one class or tag by continuous active learning: offer the likeliest texts, refit, and repeat.

`hybrid` fitted to such labels can find nothing at all where the name misleads, since it keeps the classes
that its labels lack. So it gives only the zero-shot scores, which a Gaussian process classifier corrects.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import inv, solve
from scipy.special import expit, logit

from icl.core.hashing import generator
from icl.core.numerics import blocks
from icl.embedding.features import Features, Matrix, kernel
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.pool import TextPool
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.teacher import Floats
from icl.learners.learner import Learner
from icl.selection.selector import Selector
from icl.selection.state import SelectionState
from icl.tasks.task import Task

Flags = np.typing.NDArray[np.bool_]

#: The prior's mean is this logit, plus that weight times the zero-shot logit in standard deviations.
BASE_LOGIT, NAME_WEIGHT = -3.0, 0.7
KERNEL_WEIGHTS = {"vectors": 1.5, "lower": 16.0, "upper": 20.0, "words": 3.0, "relation": 4.0}
INTERCEPT_VARIANCE = 3.0
#: So many random unlabelled rows count as negatives, since nearly all of them are. In a small pool it is at
#: most that share, or those that do have the class would outweigh the first hit.
WEAK_NEGATIVES, WEAK_SHARE = 100, 0.1
#: The name is trusted in full while so many of the labels among its top texts have the class.
TOP_SHARE, TRUSTED_PRECISION = 0.1, 0.25
#: After so many labels among those texts with no hit, the trust is a half to this power.
PATIENCE, TRUST_POWER = 10, 3
#: It is fitted to the latest labels with the class and without it, up to this many of each.
MAX_LABELS = 1000
#: The random rows that stand for the pool.
SAMPLE_ROWS = 3000
NEWTON_STEPS = 8
#: Zero-shot logits that vary less than this say nothing, as for classes whose names are codes.
MIN_SPREAD = 1e-3
_TINY = 1e-7


class Find(Selector):
    """Picks the rows that are likeliest to have the class or tag `name`.

    Until one is found, picks are random as far as the labels speak against the name.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def own_learner(self, task: Task) -> Learner:
        return Hybrid()

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        model = HuntModel(state, self.name)
        rows = model.shortlist(np.flatnonzero(state.available), max(self.most_rows_read, count))
        likeliest = iter(rows[np.argsort(-model.logits(rows), kind="stable")].tolist())
        shuffled = iter(state.shuffled())
        random_share = 0 if model.has_class.any() else 1 - model.trust
        picks: dict[int, None] = {}
        for draw in generator(state.seed, "find", "turns", len(state.labelled)).random(count):
            source = shuffled if draw < random_share else likeliest
            picks[next(row for row in source if row not in picks)] = None
        return list(picks)


class HuntModel:
    """A Gaussian process classifier of one class against the rest, by Laplace's approximation."""

    def __init__(self, state: SelectionState, name: str) -> None:
        assert isinstance(state.pool, TextPool)
        self._state, self._pool, self._name = state, state.pool, name
        #: The rows with a label, and whether each has the class.
        self.labelled = np.array(list(state.labels), np.intp)
        self.has_class = np.array(
            [name in (label if isinstance(label, list) else [label]) for label in state.labels.values()], bool
        )
        self._zero_shot_logits = np.full(len(state.pool), np.nan)
        self._sample = generator(state.seed, "find", "sample").permutation(len(state.pool))[:SAMPLE_ROWS]
        on_sample, on_labelled = np.split(
            self._zero_shot(np.concatenate([self._sample, self.labelled])), [len(self._sample)]
        )
        self._centre, self._spread = on_sample.mean(), max(on_sample.std(), MIN_SPREAD)
        is_top = on_labelled > np.quantile(on_sample, 1 - TOP_SHARE)
        #: How far the name counts, from 0 to 1.
        self.trust = _trust(is_top, self.has_class) if self._spread > MIN_SPREAD else 0.0

        positives, negatives = (self.labelled[self.has_class == has][-MAX_LABELS:] for has in (True, False))
        # A new draw each round, so that no text with the class stays among them.
        unlabelled = generator(state.seed, "find", len(state.labelled)).permutation(
            np.flatnonzero(state.available)
        )
        weak = unlabelled[: min(WEAK_NEGATIVES, math.ceil(WEAK_SHARE * len(unlabelled)))]
        self._fitted = np.concatenate([positives, negatives, weak])
        self._features = self._pool.features(self._fitted)
        self._coefficients, self._left_out = _laplace(
            self._covariance(self._features),
            self._prior(self._fitted),
            np.arange(len(self._fitted)) < len(positives),
        )

    def logits(self, rows: Indices) -> Floats:
        """None of them owes anything to the row's own label."""
        logits = self._prior(rows)
        for block in blocks(len(rows), len(self._fitted)):
            logits[block] += self._covariance(self._pool.features(rows[block])) @ self._coefficients
        _, here, fitted = np.intersect1d(rows, self._fitted, return_indices=True)
        logits[here] = self._left_out[fitted]
        return logits

    def shortlist(self, rows: Indices, size: int) -> Indices:
        """The best of the rows by a linear fit to the `logits`, which is quick enough for any pool."""
        if len(rows) <= size:
            return rows
        taught = np.union1d(self._sample, self._fitted)
        states, logits = self._states(taught), self.logits(taught)
        states -= states.mean(axis=0)
        weights = solve(states.T @ states + np.eye(states.shape[1]), states.T @ logits, assume_a="pos")
        scores = [self._states(rows[block]) @ weights for block in blocks(len(rows), len(weights))]
        return rows[np.argsort(-np.concatenate(scores), kind="stable")[:size]]

    def _states(self, rows: Indices) -> Vectors:
        vectors, layers = self._pool.space.embed_with_layers([self._pool.examples[row] for row in rows])
        scaler = self._pool.sample.featurizer.layer_scaler
        return np.hstack([vectors, *scaler(layers)]) if self._pool.sample.layers.shape[1] else vectors

    def _zero_shot(self, rows: Indices) -> Floats:
        if new := rows[np.isnan(self._zero_shot_logits[rows])].tolist():
            chances = [(one.probabilities or {})[self._name] for one in self._state.model({}, new)]
            self._zero_shot_logits[new] = logit(np.clip(chances, _TINY, 1 - _TINY))
        return self._zero_shot_logits[rows]

    def _prior(self, rows: Indices) -> Floats:
        deviations: Floats = (self._zero_shot(rows) - self._centre) / self._spread
        return BASE_LOGIT + NAME_WEIGHT * self.trust * deviations

    def _covariance(self, texts: Features) -> Matrix:
        return kernel(texts, self._features, KERNEL_WEIGHTS) + INTERCEPT_VARIANCE


def _trust(is_top: Flags, has_class: Flags) -> float:
    """Labels that fell among the name's top texts by chance do not test it: its class may be tiny."""
    by_chance = (~is_top).sum() * TOP_SHARE / (1 - TOP_SHARE)
    tried = max(is_top.sum() - by_chance - np.sqrt(by_chance), 0)
    hits = (is_top & has_class).sum()
    return min(float((hits / TRUSTED_PRECISION + PATIENCE) / (tried + PATIENCE)), 1.0) ** TRUST_POWER


def _laplace(covariance: Matrix, means: Floats, targets: Flags) -> tuple[Floats, Floats]:
    """Newton's method for the likeliest logits. Returns their coefficients, and the leave-one-out logits."""
    logits = means
    for _ in range(NEWTON_STEPS):
        chances = expit(logits)
        # Each step is a regression on these targets, with this noise.
        noise = 1 / (chances * (1 - chances) + _TINY)
        working = logits + noise * (targets - chances)
        inverse = inv(covariance + np.diag(noise), check_finite=False)
        coefficients = inverse @ (working - means)
        logits = means + covariance @ coefficients
    return coefficients, working - coefficients / inverse.diagonal()
