"""What the classes' names and the unlabelled pool say about a text, before there is any label."""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass
from threading import Lock

import numpy as np

from icl.core.numerics import blocks
from icl.core.serialization import Array
from icl.embedding.features import Features, Matrix, Rows
from icl.embedding.geometry import Vectors
from icl.embedding.pool import TextPool
from icl.embedding.sample import PoolSample
from icl.learners.hybrid.names import class_directions, classes_have_meaning
from icl.learners.hybrid.ridge import RidgeFit, SampleRidge, ridge_kernel
from icl.learners.hybrid.shares import margins, skew, softmax
from icl.tasks.task import Task

SELF_TRAINING_ROUNDS = 4
#: The share of the names' own scores in each round. Without it, the classes drift to the pool's main topics.
NAME_SHARE = 0.2
#: The mean margin of the logits: in self-training, in its result, and in the uncentred scores.
TRAINING_MARGIN = 4.0
SELF_TRAINED_MARGIN = 1.8
UNCENTRED_MARGIN = 4.0
#: Before any label: the weight of the direct scores, and that which the other two share.
DIRECT_WEIGHT = 0.3
POOL_WEIGHT = 0.8
#: The uncentred scores have at least this share of that.
MIN_UNCENTRED_SHARE = 0.1
#: Self-training on a small pool does far worse than the names alone. It counts in full from the second size.
POOL_ROWS_RANGE = (100, 800)
ROWS_PER_CLASS_RANGE = (3, 15)
#: That one class dominates shows in far fewer rows.
SKEW_ROWS_PER_CLASS_RANGE = (1.5, 4)
#: Stands in for the mean margin of the names' cosines, where the pool is too small to measure it.
TYPICAL_MARGIN = 0.05
#: The position of the self-trained scores among the three.
SELF_TRAINED = 0
#: Each holds a matrix of 36 MB, and takes a second or two to make.
PRIORS_KEPT = 2
_TINY = 1e-6


@dataclass(frozen=True, eq=False)
class TeacherInputs:
    """Some texts, as the teacher sees them."""

    features: Features
    #: The probabilities by each of the three scores of `Prior`, as [text, score, class].
    zero_shot: Array
    #: The scores on the classes' directions, scaled to a mean squared length of 1.
    name_scores: Array

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Rows) -> "TeacherInputs":
        return TeacherInputs(self.features[rows], self.zero_shot[rows], self.name_scores[rows])

    @property
    def self_trained(self) -> Matrix:
        return self.zero_shot[:, SELF_TRAINED]


@dataclass(frozen=True, eq=False)
class Prior:
    """Three zero-shot scores for a text's classes. The labels later decide how far each is trusted.

    1. Self-trained: the names' scores, refined on the pool. It is the best where the classes are clusters.
    2. Uncentred: the names' scores of the smoothed vector with the pool's mean put back. Where one class
       dominates, it is the mean, and centring would hide it.
    3. Direct: the names' scores as they are, for classes that cut across the pool's clusters.
    """

    directions: Array
    #: The mean margin and length of the direct scores in the pool.
    direct_margin: float
    direct_length: float
    #: These give the uncentred scores from a smoothed vector, in units of their mean margin.
    uncentred_scale: float
    uncentred_offsets: Array
    #: The last round of self-training, and what each class's prediction is multiplied by.
    self_training: RidgeFit
    class_scales: Array

    def inputs(self, texts: Features, self_trained: Matrix) -> TeacherInputs:
        """`self_trained` is what `self_training` predicts for the texts."""
        direct = texts.vectors @ self.directions.T
        uncentred = self.uncentred_scale * (texts.smoothed @ self.directions.T) + self.uncentred_offsets
        logits = [
            SELF_TRAINED_MARGIN * _with_names(self_trained * self.class_scales, direct / self.direct_margin),
            UNCENTRED_MARGIN * uncentred,
            direct / self.direct_margin,
        ]
        zero_shot = np.stack(list(map(softmax, logits)), axis=1)
        return TeacherInputs(texts, zero_shot, _without_row_mean(direct) / self.direct_length)


class PoolPrior:
    """Fits the `prior` to a pool's sample, and keeps what fitting to labels needs of that."""

    def __init__(self, sample: PoolSample, mean: Vectors, directions: Vectors, *, trusted: bool) -> None:
        self.sample = sample
        self.class_count = len(directions)
        features = sample.features
        self.ridge = SampleRidge(features)
        rows_per_class = len(sample) / self.class_count
        #: From 0, for a pool that is too small to learn from, to 1.
        self.pool_trust = min(
            _ramp(len(sample), POOL_ROWS_RANGE), _ramp(rows_per_class, ROWS_PER_CLASS_RANGE)
        )

        direct = features.vectors @ directions.T
        min_scale = _TINY + TYPICAL_MARGIN * (1 - self.pool_trust)
        direct_margin = max(_mean_margin(direct), min_scale)
        direct_length = max(float(np.sqrt((_without_row_mean(direct) ** 2).sum(axis=1).mean())), min_scale)

        # Averaging over neighbours shortens a vector, which lets the mean count for more.
        length = sample.radius * float(np.einsum("ij,ij->i", features.vectors, features.smoothed).mean())
        mean_scores = directions @ mean
        uncentred = length * (features.smoothed @ directions.T) + mean_scores
        margin = _mean_margin(uncentred)

        fit, on_sample, class_scales = _self_train(self.ridge, direct / direct_margin, uncentred / margin)
        self.prior = Prior(
            directions, direct_margin, direct_length, length / margin, mean_scores / margin, fit, class_scales
        )
        self.sample_inputs = self.prior.inputs(features, on_sample)

        uncentred_share = max(skew(uncentred), MIN_UNCENTRED_SHARE)
        self_trained_weight = POOL_WEIGHT * self.pool_trust * (1 - uncentred_share)
        uncentred_weight = POOL_WEIGHT * _ramp(rows_per_class, SKEW_ROWS_PER_CLASS_RANGE) * uncentred_share
        # What the pool is too small to earn goes to the names alone.
        direct_weight = DIRECT_WEIGHT + (POOL_WEIGHT - self_trained_weight - uncentred_weight)
        #: The weight of each score before any label.
        self.weights = np.array([self_trained_weight, uncentred_weight, direct_weight]) * trusted

    def inputs(self, texts: Features) -> TeacherInputs:
        """For any number of texts, inside the sample or not."""
        known = self.sample_inputs[texts.sample_rows]
        new = np.flatnonzero(texts.sample_rows < 0)
        for block in blocks(len(new), len(self.sample)):
            part = texts[new[block]]
            fitted = self.prior.self_training.predict(part, ridge_kernel(part, self.ridge.support))
            inputs = self.prior.inputs(part, fitted)
            known.zero_shot[new[block]], known.name_scores[new[block]] = inputs.zero_shot, inputs.name_scores
        return TeacherInputs(texts, known.zero_shot, known.name_scores)


def _self_train(ridge: SampleRidge, direct: Array, uncentred: Array) -> tuple[RidgeFit, Matrix, Matrix]:
    """Fits the pool to its own predicted classes, again and again.

    Nothing pushes the classes towards equal shares, since few real pools have them. Returns the last round's
    fit, its predictions for the sample, and the classes' scales.
    """
    scores: Array = direct + uncentred
    scores /= _mean_margin(scores)
    for _ in range(SELF_TRAINING_ROUNDS):
        fit, on_sample = ridge.fit(softmax(TRAINING_MARGIN * scores))
        # Ridge regression shrinks a small class more, which would make it smaller in every round.
        spreads = on_sample.std(axis=0) + _TINY
        class_scales = 1 / (spreads * _mean_margin(on_sample / spreads))
        scores = _with_names(on_sample * class_scales, direct)
    return fit, on_sample, class_scales


def _with_names(fitted: Matrix, direct: Matrix) -> Matrix:
    mixed: Matrix = (1 - NAME_SHARE) * fitted + NAME_SHARE * direct
    return mixed


_recent: OrderedDict[tuple[str, str, bool], PoolPrior] = OrderedDict()
_recent_lock = Lock()


def has_recent_prior(sample: PoolSample) -> bool:
    with _recent_lock:
        return any(key[0] == sample.digest for key in _recent)


def prior_for(task: Task, pool: TextPool) -> PoolPrior:
    """The latest priors are kept by their content, so that fitting again to other labels is quick."""
    directions = class_directions(task, pool.space.embedder, pool.sample.texts.vectors)
    trusted = classes_have_meaning(task, pool.space.embedder)
    key = pool.sample.digest, hashlib.sha256(directions.tobytes() + pool.mean.tobytes()).hexdigest(), trusted
    with _recent_lock:
        prior = _recent.pop(key, None) or PoolPrior(pool.sample, pool.mean, directions, trusted=trusted)
        _recent[key] = prior
        if len(_recent) > PRIORS_KEPT:
            _recent.popitem(last=False)
    return prior


def _ramp(value: float, ends: tuple[float, float]) -> float:
    """Rises from 0 at the first end to 1 at the second."""
    return float(np.interp(value, ends, (0, 1)))


def _mean_margin(scores: Matrix) -> float:
    return max(float(margins(scores).mean()), _TINY)


def _without_row_mean(scores: Matrix) -> Matrix:
    centred: Matrix = scores - scores.mean(axis=1, keepdims=True)
    return centred
