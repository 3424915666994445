"""`hybrid` for tags: a Gaussian process for each tag, around a mean that all tags learn together.

The mean says how far a text's likeness to a tag's name predicts that tag. It is shared, so a tag without any
label gains from the labels of the others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array
from scipy.special import expit

from icl.core.optimization import minimize
from icl.core.records import Example
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.words import MAX_CHARACTERS
from icl.learners.hybrid.names import classes_have_meaning, notify_if_meaningless
from icl.learners.hybrid.teacher import MAX_SHARD_LABELS, Floats
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import Probabilities
from icl.learners.tags.name_features import NameFeatures
from icl.learners.tags.predictor import MAX_VALIDATION_LABELS, TagModel, TagPredictor, best_threshold

#: A tag often rests on one word, which the embedding of a whole text blurs. So letters weigh most.
VECTOR_WEIGHT, LETTER_WEIGHT, CONSTANT_WEIGHT = 0.35, 0.65, 0.05
NOISE = 0.15
#: The normal prior on the weights of `NameFeatures` in the mean.
MEAN_WEIGHTS = np.array([0.04, 0.03, 0.1, 0.0, 0.2, 0.15])
MEAN_WEIGHT_STD = 0.15
#: The normal prior on the weights of `_calibration_terms`.
CALIBRATION_WEIGHTS = np.array([-4.0, 9.0, 0.0, 0.0, 0.0])
CALIBRATION_STDS = np.array([2.0, 3.0, 2.0, 2.0, 2.0])
#: A query that is the very text of a demonstration moves this far towards its tags.
COPY_SHARE = 0.95
#: Where the names and labels say next to nothing, the best threshold would give every text every tag.
MIN_THRESHOLD = 0.1


@dataclass(frozen=True)
class _Texts:
    vectors: Vectors
    letters: csr_array
    #: As [text, tag, feature].
    names: Floats

    def __getitem__(self, rows: Indices) -> "_Texts":
        return _Texts(self.vectors[rows], self.letters[rows], self.names[rows])

    def kernel(self, other: "_Texts") -> Floats:
        letters = (self.letters @ other.letters.T).toarray()
        similarities: Floats = VECTOR_WEIGHT * (self.vectors @ other.vectors.T) + LETTER_WEIGHT * letters
        return similarities + CONSTANT_WEIGHT


class HybridTags(TagPredictor):
    def __init__(self, labelled: LabelledSet) -> None:
        super().__init__(labelled)
        self._name_features = NameFeatures(self.task, labelled.pool)
        self._usual_weights = MEAN_WEIGHTS.copy()
        if not classes_have_meaning(self.task, labelled.space.embedder):
            self._usual_weights[1:] = 0
        if not self.demonstrations:
            notify_if_meaningless(self.task, labelled.space.embedder)
        self._labelled = self._texts([demo.example for demo in self.demonstrations], self._vectors)
        from_pool = labelled.pool.calibration_inputs
        self._from_pool = self._texts(from_pool, self.space.embed(from_pool))

    def _fit(self, positions: Indices) -> TagModel:
        labelled, targets = self._labelled[positions], self._targets[positions]
        process = _Process(labelled, targets, self._usual_weights)
        validated = targets[: len(process.left_out_scores)]
        counts = targets.sum(axis=0)
        terms = _calibration_terms(
            process.left_out_scores, process.mean(labelled)[: len(validated)], counts - validated
        )
        weights = _fit_calibration(terms, validated)

        def probabilities(texts: _Texts) -> Probabilities:
            result: Probabilities = expit(
                _calibration_terms(process.scores(texts), process.mean(texts), counts) @ weights
            )
            return result

        unseen = np.concatenate([probabilities(self._from_pool), expit(terms @ weights)])
        threshold = max(best_threshold(unseen, unseen), MIN_THRESHOLD)
        return TagModel(lambda queries, vectors: probabilities(self._texts(queries, vectors)), threshold)

    def _adjusted(self, probabilities: Probabilities, query: Example, left_out: int | None) -> Probabilities:
        (copy,) = self.find_demonstrations([query])
        if copy is None or copy == left_out:
            return probabilities
        adjusted: Probabilities = (1 - COPY_SHARE) * probabilities + COPY_SHARE * self._targets[copy]
        return adjusted

    def _texts(self, examples: Sequence[Example], vectors: Vectors) -> _Texts:
        from sklearn.feature_extraction.text import HashingVectorizer

        vectorizer = HashingVectorizer(
            analyzer="char_wb", ngram_range=(3, 4), binary=True, alternate_sign=False
        )
        # It refuses an empty list.
        letters = vectorizer.transform([example.text[:MAX_CHARACTERS] for example in examples] or [""])
        return _Texts(vectors, csr_array(letters)[: len(examples)], self._name_features(examples, vectors))


class _Process:
    """Many labels are split into shards, whose fits are averaged. The first gives the mean's weights.

    Attributes:
        left_out_scores: For the first labelled texts, the scores of the first shard without their own label.
    """

    def __init__(self, labelled: _Texts, targets: Floats, usual_weights: Floats) -> None:
        self._labelled = labelled
        self._weights = usual_weights
        self._coefficients = np.zeros(targets.shape)
        self.left_out_scores = targets[:0]
        shard_count = math.ceil(len(targets) / MAX_SHARD_LABELS)
        for number, shard in enumerate(
            np.array_split(np.arange(len(targets)), shard_count) if shard_count else []
        ):
            texts = labelled[shard]
            factor = cho_factor(texts.kernel(texts) + NOISE * np.eye(len(shard)), check_finite=False)
            if number == 0:
                self._weights = _mean_weights(factor, texts.names, targets[shard], usual_weights)
            coefficients = cho_solve(factor, targets[shard] - self.mean(texts), check_finite=False)
            self._coefficients[shard] = coefficients / shard_count
            if number == 0:
                count = min(len(shard), MAX_VALIDATION_LABELS)
                precisions = cho_solve(factor, np.eye(len(shard), count), check_finite=False).diagonal()
                self.left_out_scores = targets[:count] - coefficients[:count] / precisions[:, None]

    def mean(self, texts: _Texts) -> Floats:
        return texts.names @ self._weights

    def scores(self, texts: _Texts) -> Floats:
        return self.mean(texts) + texts.kernel(self._labelled) @ self._coefficients


def _mean_weights(factor: object, features: Floats, targets: Floats, usual: Floats) -> Floats:
    """Generalised least squares over all tags, with a normal prior."""
    solved = cho_solve(factor, features.reshape(len(features), -1), check_finite=False).reshape(
        features.shape
    )
    precision = MEAN_WEIGHT_STD**-2
    gram = np.tensordot(features, solved, ([0, 1], [0, 1])) + precision * np.eye(len(usual))
    return np.asarray(np.linalg.solve(gram, np.tensordot(targets, solved, 2) + precision * usual))


def _calibration_terms(scores: Floats, means: Floats, counts: Floats) -> Floats:
    """For each text and tag: 1, its score and mean, its gap to the best tag, and its log count of labels."""
    gaps = scores - scores.max(axis=1, keepdims=True)
    return np.stack(np.broadcast_arrays(1.0, scores, means, gaps, np.log1p(counts)), axis=-1)


def _fit_calibration(terms: Floats, targets: Floats) -> Floats:
    """One logistic regression over all pairs of a text and a tag."""
    rows, outcomes = terms.reshape(-1, terms.shape[-1]), targets.ravel()

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logits = rows @ weights
        distances = (weights - CALIBRATION_WEIGHTS) / CALIBRATION_STDS
        loss = (np.logaddexp(0, logits) - outcomes * logits).sum() + distances @ distances / 2
        return loss, rows.T @ (expit(logits) - outcomes) + distances / CALIBRATION_STDS

    return np.asarray(minimize(loss_and_gradient, CALIBRATION_WEIGHTS, jac=True, method="L-BFGS-B").x)
