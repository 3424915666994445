"""What the classes' names and the unlabelled pool say about a text, before there is any label."""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass
from threading import Lock

import numpy as np

from icl.core.arrays import blocks
from icl.embedding.features import Features, Matrix, Rows
from icl.embedding.geometry import Vectors
from icl.embedding.pool import TextPool
from icl.embedding.sample import PoolSample
from icl.learners.hybrid.names import class_directions, classes_have_meaning
from icl.learners.hybrid.ridge import RidgeFit, SampleRidge
from icl.learners.hybrid.shares import margins, skew, softmax
from icl.tasks.task import Task

SELF_TRAINING_ROUNDS = 4
#: The share of the names' own scores in each round. Without it, the classes drift to the pool's main topics.
NAME_SHARE = 0.2
#: The mean margin of the logits: in self-training, in its result, and in the guess for a skewed pool.
TRAINING_MARGIN = 4.0
SELF_TRAINED_MARGIN = 1.8
UNCENTRED_MARGIN = 4.0
#: Before any label: the weight of the direct guess, and that which the other two share.
DIRECT_WEIGHT = 0.3
POOL_WEIGHT = 0.8
#: The uncentred guess has at least this share of that.
MIN_UNCENTRED_SHARE = 0.1
#: Self-training on a small pool does far worse than the names alone. It counts in full from the second size.
POOL_ROWS_RANGE = (100, 800)
ROWS_PER_CLASS_RANGE = (3, 15)
#: That one class dominates shows in far fewer rows.
SKEW_ROWS_PER_CLASS_RANGE = (1.5, 4)
#: Stands in for the mean margin of the names' cosines, where the pool is too small to measure it.
TYPICAL_MARGIN = 0.05
#: The position of the self-trained guess among the three.
SELF_TRAINED = 0
#: Each holds a matrix of 36 MB, and takes a second or two to make.
PRIORS_KEPT = 2
_TINY = 1e-6


@dataclass(frozen=True)
class TeacherInputs:
    """Some texts, as the teacher sees them."""

    features: Features
    #: The probabilities of each guess of `Prior`, as [text, guess, class].
    guesses: Matrix
    #: The scores on the classes' directions, scaled to a mean squared length of 1.
    name_scores: Matrix

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Rows) -> "TeacherInputs":
        return TeacherInputs(self.features[rows], self.guesses[rows], self.name_scores[rows])

    @property
    def self_trained(self) -> Matrix:
        return self.guesses[:, SELF_TRAINED]


class Prior:
    """Three guesses at a text's class. The labels later decide how far each is trusted.

    1. Self-trained: the names' scores, refined on the pool. It is the best where the classes are clusters.
    2. Uncentred: the names' scores of the smoothed vector with the pool's mean put back. Where one class
       dominates, it is the mean, and centring would hide it.
    3. Direct: the names' scores as they are, for classes that cut across the pool's clusters.
    """

    def __init__(self, sample: PoolSample, mean: Vectors, directions: Vectors, *, trusted: bool) -> None:
        self.sample = sample
        features = sample.features
        self.ridge = SampleRidge(features)
        self._directions = directions
        direct = features.vectors @ directions.T
        #: From 0, for a pool that is too small to learn from, to 1.
        self.pool_trust = min(
            float(np.interp(len(sample), POOL_ROWS_RANGE, (0, 1))),
            float(np.interp(len(sample) / len(directions), ROWS_PER_CLASS_RANGE, (0, 1))),
        )
        min_scale = _TINY + TYPICAL_MARGIN * (1 - self.pool_trust)
        self._direct_margin = max(_mean_margin(direct), min_scale)
        self._direct_length = max(
            float(np.sqrt((_without_row_mean(direct) ** 2).sum(axis=1).mean())), min_scale
        )

        # Averaging over neighbours shortens a vector, which lets the mean count for more.
        shortening = float(np.einsum("ij,ij->i", features.vectors, features.smoothed).mean())
        self._smoothed_length = sample.radius * shortening
        self._mean_scores = directions @ mean
        uncentred = self._uncentred_scores(features)
        self._uncentred_margin = _mean_margin(uncentred)

        self._self_train(direct / self._direct_margin, uncentred / self._uncentred_margin)
        skewed = max(skew(uncentred), MIN_UNCENTRED_SHARE)
        skew_trust = float(np.interp(len(sample) / len(directions), SKEW_ROWS_PER_CLASS_RANGE, (0, 1)))
        weights = [POOL_WEIGHT * self.pool_trust * (1 - skewed), POOL_WEIGHT * skew_trust * skewed]
        weights.append(DIRECT_WEIGHT + POOL_WEIGHT - sum(weights))
        #: The weight of each guess before any label.
        self.weights = np.array(weights) if trusted else np.zeros(len(weights))
        self.sample_inputs = self.inputs_in_blocks(features)

    @property
    def class_count(self) -> int:
        return len(self._directions)

    def inputs(self, texts: Features, similarities: Matrix) -> TeacherInputs:
        """`similarities` are those that `ridge` gives for the texts."""
        direct = texts.vectors @ self._directions.T
        logits = self._round_logits(self._fit.predict(texts, similarities), direct / self._direct_margin)
        guesses = [
            softmax(logits * (SELF_TRAINED_MARGIN / TRAINING_MARGIN)),
            softmax(self._uncentred_scores(texts) * (UNCENTRED_MARGIN / self._uncentred_margin)),
            softmax(direct / self._direct_margin),
        ]
        return TeacherInputs(
            texts, np.stack(guesses, axis=1), _without_row_mean(direct) / self._direct_length
        )

    def inputs_in_blocks(self, texts: Features) -> TeacherInputs:
        """The same for any number of texts, without holding all of their similarities."""
        guesses = np.empty((len(texts), len(self.weights), self.class_count), np.float32)
        name_scores = np.empty((len(texts), self.class_count), np.float32)
        for rows in blocks(len(texts), len(self.sample)):
            part = self.inputs(texts[rows], self.ridge.similarities(texts[rows]))
            guesses[rows], name_scores[rows] = part.guesses, part.name_scores
        return TeacherInputs(texts, guesses, name_scores)

    def _self_train(self, direct: Matrix, uncentred: Matrix) -> None:
        """Fits the pool to its own predicted classes, again and again, and keeps the last round's fit.

        Nothing pushes the classes towards equal shares, since few real pools have them.
        """
        logits = (direct + uncentred) * (TRAINING_MARGIN / _mean_margin(direct + uncentred))
        for _ in range(SELF_TRAINING_ROUNDS):
            self._fit = RidgeFit(self.ridge, softmax(logits))
            # Ridge regression shrinks a small class more, which would make it smaller in every round.
            spreads = self._fit.on_sample.std(axis=0) + _TINY
            self._class_scales = 1 / (spreads * _mean_margin(self._fit.on_sample / spreads))
            logits = self._round_logits(self._fit.on_sample, direct)

    def _round_logits(self, fitted: Matrix, direct: Matrix) -> Matrix:
        mixed: Matrix = (1 - NAME_SHARE) * fitted * self._class_scales + NAME_SHARE * direct
        return mixed * TRAINING_MARGIN

    def _uncentred_scores(self, texts: Features) -> Matrix:
        scores: Matrix = self._smoothed_length * (texts.smoothed @ self._directions.T) + self._mean_scores
        return scores


_recent: OrderedDict[tuple[str, str, bool], Prior] = OrderedDict()
_recent_lock = Lock()


def has_recent_prior(sample: PoolSample) -> bool:
    with _recent_lock:
        return any(key[0] == sample.digest for key in _recent)


def prior_for(task: Task, pool: TextPool) -> Prior:
    """The latest priors are kept by their content, so that fitting again to other labels is quick."""
    directions = class_directions(task, pool.space.embedder, pool.sample.vectors)
    trusted = classes_have_meaning(task, pool.space.embedder)
    key = pool.sample.digest, hashlib.sha256(directions.tobytes() + pool.mean.tobytes()).hexdigest(), trusted
    with _recent_lock:
        prior = _recent.pop(key, None) or Prior(pool.sample, pool.mean, directions, trusted=trusted)
        _recent[key] = prior
        if len(_recent) > PRIORS_KEPT:
            _recent.popitem(last=False)
    return prior


def _mean_margin(scores: Matrix) -> float:
    return max(float(margins(scores).mean()), _TINY)


def _without_row_mean(scores: Matrix) -> Matrix:
    centred: Matrix = scores - scores.mean(axis=1, keepdims=True)
    return centred
