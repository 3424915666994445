"""What the classes' names and the unlabelled pool say about a text, before there is any label."""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np

from icl.core.numerics import blocks
from icl.core.serialization import Array
from icl.embedding.encoder_source import VARIED_TEXTS
from icl.embedding.features import Features, Matrix, Rows
from icl.embedding.geometry import Vectors, spread
from icl.embedding.pool import TextPool
from icl.embedding.sample import PoolSample
from icl.learners.hybrid.names import class_directions, classes_have_meaning, remainder_class
from icl.learners.hybrid.ridge import RidgeFit, SampleRidge, ridge_kernel
from icl.learners.hybrid.scores import margins, skew, softmax
from icl.tasks.task import Task

SELF_TRAINING_ROUNDS = 4
#: The share of the names' own scores in each round. Without it, the classes drift to the pool's main topics.
NAME_SHARE = 0.2
#: The mean margin of the logits: in self-training, and in its result.
TRAINING_MARGIN = 4.0
SELF_TRAINED_MARGIN = 1.8
#: The weight of the self-trained scores before any label. The direct ones have the rest.
SELF_TRAINED_WEIGHT = 0.7
#: Self-training on a small pool does far worse than the names alone. It counts in full from the second size.
POOL_ROWS_RANGE = (100, 800)
ROWS_PER_CLASS_RANGE = (3, 15)
#: Stands in for the mean margin of the names' cosines, where the pool is too small to measure it.
TYPICAL_MARGIN = 0.05
#: Stands in for `agreement` there.
USUAL_AGREEMENT = 0.6
#: Beside a class such as `not spam`, the other starts with the first share. If self-training leaves it under
#: the second, it is no cluster of the pool, and is held at the first.
NAMED_SHARE, MIN_NAMED_SHARE = 0.3, 0.03
#: To see whether one class dominates, texts are moved this close to the pool's mean.
SHRINKAGE = 0.7
#: A small pool's mean is mostly the classes that it happens to have, so this share of it is put back.
SMALL_POOL_MEAN = 0.2
#: Each holds a matrix of 36 MB, and takes a second or two to make.
PRIORS_KEPT = 2
_TINY = 1e-6
_OF_QUERIES = np.array([[1], [0], [0]], np.float32)


@dataclass(frozen=True, eq=False)
class TeacherInputs:
    """Some texts, as the teacher sees them."""

    features: Features
    #: The probabilities by the two scores of `Prior`, as [text, score, class].
    zero_shot: Array
    #: What models' labels say, as [text, model, score, class]. The first score is what the model would
    #: answer, by its other labels. The second is how its own label for the text differs from that, or 0 if it
    #: gave none. The third is the second times the label's confidence.
    of_models: Array | None = None

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Rows) -> "TeacherInputs":
        of_models = None if self.of_models is None else self.of_models[rows]
        return TeacherInputs(self.features[rows], self.zero_shot[rows], of_models)

    def concatenate(self, other: "TeacherInputs") -> "TeacherInputs":
        features = self.features.concatenate(other.features)
        return TeacherInputs(features, np.concatenate([self.zero_shot, other.zero_shot]))

    @property
    def centred_scores(self) -> Array:
        """All that the prior is a weighted sum of, as [text, score, class]."""
        of_models = [] if self.of_models is None else list(self.of_models.swapaxes(0, 1))
        return np.concatenate([self.zero_shot - 1 / self.zero_shot.shape[2], *of_models], axis=1)

    def as_queries(self) -> "TeacherInputs":
        """Without the models' own labels for these texts, which a new text would not have."""
        return self if self.of_models is None else replace(self, of_models=self.of_models * _OF_QUERIES)


@dataclass(frozen=True, eq=False)
class Prior:
    """Two zero-shot scores for a text's classes. The labels later decide how far each is trusted.

    1. Self-trained: the names' scores, refined on the pool. It is the better where the classes are clusters.
    2. Direct: the names' scores as they are, for classes that cut across the pool's clusters.
    """

    #: These give the direct scores.
    directions: Array
    offsets: Array
    #: The last round of self-training.
    self_training: RidgeFit

    def inputs(self, texts: Features, fitted: Matrix) -> TeacherInputs:
        """`fitted` is what `self_training` predicts for the texts."""
        direct = texts.vectors @ self.directions.T + self.offsets
        logits = SELF_TRAINED_MARGIN * (fitted + NAME_SHARE * direct), direct
        return TeacherInputs(texts, np.stack(list(map(softmax, logits)), axis=1))


class PoolPrior:
    """Fits the `prior` to a pool's sample, and keeps what fitting to labels needs of that.

    `mean` is the pool's, in units of how far unrelated texts lie from theirs.
    `remainder` is the number of a class that holds whatever the only other class does not.
    """

    def __init__(
        self, sample: PoolSample, mean: Vectors, directions: Vectors, remainder: int | None, *, trusted: bool
    ) -> None:
        self.sample = sample
        self.class_count = len(directions)
        self.ridge = SampleRidge(sample.features)
        #: From 0, for a pool that is too small to learn from, to 1.
        self.pool_trust = min(
            _ramp(len(sample), POOL_ROWS_RANGE), _ramp(len(sample) / self.class_count, ROWS_PER_CLASS_RANGE)
        )

        cosines = sample.features.vectors @ directions.T
        margin = max(_mean_margin(cosines), _TINY + TYPICAL_MARGIN * (1 - self.pool_trust))
        centred: Matrix = cosines / margin
        offsets: Array
        if remainder is None:
            # Where one class dominates, it is the pool's mean, and centring hides it.
            of_mean = directions @ mean / (SHRINKAGE * margin)
            offsets = max(skew(centred + of_mean), SMALL_POOL_MEAN * (1 - self.pool_trust)) * of_mean
        else:
            offsets = _named_share_offsets(centred, remainder)
        direct: Array = centred + offsets
        fit, on_sample = self._self_train(direct, None)
        self_trained = (on_sample + NAME_SHARE * direct).argmax(axis=1)
        if remainder is not None and np.mean(self_trained != remainder) < MIN_NAMED_SHARE:
            fit, on_sample = self._self_train(direct, remainder)
        self.prior = Prior(directions / margin, offsets, fit)
        self.sample_inputs = self.prior.inputs(sample.features, on_sample)

        self_trained_weight = SELF_TRAINED_WEIGHT * self.pool_trust
        #: The weight of each score before any label.
        self.weights = np.array([self_trained_weight, 1 - self_trained_weight]) * trusted
        #: The probabilities of the sample's texts with no labels, if the names are trusted.
        self.probabilities: Matrix = np.einsum("s,isc->ic", self.weights, self.sample_inputs.zero_shot)
        chance = 1 / self.class_count
        kept = np.mean(self.sample_inputs.zero_shot[:, 0].argmax(axis=1) == centred.argmax(axis=1))
        #: How far above chance, from 0 to 1, self-training leaves texts in the class of their nearest name.
        self.agreement = float(
            np.interp(self.pool_trust, (0, 1), (USUAL_AGREEMENT, max(kept - chance, 0) / (1 - chance)))
        )

    def inputs(self, texts: Features) -> TeacherInputs:
        """For any number of texts, inside the sample or not."""
        zero_shot = self.sample_inputs.zero_shot[texts.sample_rows]
        new = np.flatnonzero(texts.sample_rows < 0)
        for block in blocks(len(new), len(self.sample)):
            part = texts[new[block]]
            fitted = self.prior.self_training.predict(part, ridge_kernel(part, self.ridge.support))
            zero_shot[new[block]] = self.prior.inputs(part, fitted).zero_shot
        return TeacherInputs(texts, zero_shot)

    def _self_train(self, direct: Matrix, held_remainder: int | None) -> tuple[RidgeFit, Matrix]:
        """Fits the pool to its own predicted classes, again and again.

        Nothing pushes the classes towards equal shares, since few real pools have them. But the class
        beside a `held_remainder` keeps its share. Returns the last fit, and its predictions for the sample.
        """
        scores = direct / _mean_margin(direct)
        for _ in range(SELF_TRAINING_ROUNDS):
            fit, on_sample = self.ridge.fit(softmax(TRAINING_MARGIN * scores))
            # Ridge regression shrinks a small class more, which would make it smaller in every round.
            spreads = on_sample.std(axis=0) + _TINY
            gains = (1 - NAME_SHARE) / (spreads * _mean_margin(on_sample / spreads))
            scores = gains * on_sample + NAME_SHARE * direct
            offsets = _named_share_offsets(scores, held_remainder)
            scores += offsets
        return fit.rescaled(gains, offsets), gains * on_sample + offsets


def _named_share_offsets(scores: Matrix, remainder: int | None) -> Matrix:
    """What to add to each class's scores, so that the one beside any `remainder` has the `NAMED_SHARE`."""
    offsets = np.zeros(scores.shape[1], np.float32)
    if remainder is not None:
        offsets[remainder] = np.quantile(scores[:, 1 - remainder] - scores[:, remainder], 1 - NAMED_SHARE)
    return offsets


_recent: OrderedDict[tuple[str, str, int | None, bool], PoolPrior] = OrderedDict()
_recent_lock = Lock()


def has_recent_prior(sample: PoolSample) -> bool:
    with _recent_lock:
        return any(key[0] == sample.digest for key in _recent)


def prior_for(task: Task, pool: TextPool) -> PoolPrior:
    """The latest priors are kept by their content, so that fitting again to other labels is quick."""
    sample, embedder = pool.sample, pool.space.embedder
    directions = class_directions(task, embedder, sample.texts.vectors)
    trusted = classes_have_meaning(task, embedder)
    remainder = remainder_class(task) if trusted and len(task.classes) == 2 else None
    # Not the pool's own spread, which a preamble that all texts share would shrink.
    mean = pool.mean / spread(embedder.embed(VARIED_TEXTS)) if trusted else 0 * pool.mean
    content = hashlib.sha256(directions.tobytes() + pool.mean.tobytes()).hexdigest()
    key = sample.digest, content, remainder, trusted
    with _recent_lock:
        prior = _recent.pop(key, None) or PoolPrior(sample, mean, directions, remainder, trusted=trusted)
        _recent[key] = prior
        if len(_recent) > PRIORS_KEPT:
            _recent.popitem(last=False)
    return prior


def _ramp(value: float, ends: tuple[float, float]) -> float:
    """Rises from 0 at the first end to 1 at the second."""
    return float(np.interp(value, ends, (0, 1)))


def _mean_margin(scores: Matrix) -> float:
    return max(float(margins(scores).mean()), _TINY)
