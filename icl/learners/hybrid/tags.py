"""`hybrid` for tags: a Gaussian process for each tag, around a mean that all tags learn together.

The mean says how far a text's likeness to a tag's name predicts that tag. It is shared, so a tag without any
label gains from the labels of the others.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array
from scipy.special import expit

from icl.core.numerics import blocks, minimize
from icl.core.records import Demonstration, Example
from icl.core.serialization import Array
from icl.embedding.features import Features, LayerScaler
from icl.embedding.geometry import Vectors
from icl.embedding.graph import Indices
from icl.embedding.sample import Featurizer, text_hashes
from icl.embedding.space import EmbeddingSpace
from icl.embedding.words import MIN_TEXTS, Buckets, tokenize
from icl.learners.embedding_predictor import MAX_VALIDATION_LABELS, Copies, EmbeddingModel, best_threshold
from icl.learners.hybrid.model_labels import Distilled, distil, with_models
from icl.learners.hybrid.name_features import NameFeatures
from icl.learners.hybrid.names import as_words, classes_have_meaning
from icl.learners.hybrid.prior import Prior, prior_for
from icl.learners.hybrid.ridge import ridge_kernel
from icl.learners.hybrid.teacher import MAX_SHARD_LABELS, MODEL_WEIGHTS, Floats
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import Probabilities

#: A tag often rests on one word, which the embedding of a whole text blurs. So letters weigh most.
VECTOR_WEIGHT, LETTER_WEIGHT, CONSTANT_WEIGHT = 0.35, 0.65, 0.05
NOISE = 0.15
#: The normal prior on the weights of `NameFeatures` in the mean.
MEAN_WEIGHTS = np.array([0.04, 0.03, 0.1, 0.0, 0.2, 0.15])
MEAN_WEIGHT_STD = 0.15
#: How far one tag's weights for a model's labels differ from those of all tags.
TAG_TRUST_STD = 0.5
#: The normal prior on the weights of `_calibration_terms`.
CALIBRATION_WEIGHTS = np.array([-4.0, 9.0, 0.0, 0.0, 0.0])
CALIBRATION_STDS = np.array([2.0, 3.0, 2.0, 2.0, 2.0])
#: A query that is the very text of a demonstration moves this far towards its tags.
COPY_SHARE = 0.95
#: Where the names and labels say next to nothing, the best threshold would give every text every tag.
MIN_THRESHOLD = 0.1


@dataclass(frozen=True, eq=False)
class ModelScores:
    """Gives the scores of `TeacherInputs.of_models` for any text, as [text, tag, feature]."""

    featurizer: Featurizer
    support: Features
    prior: Prior
    distilled: dict[str, Distilled]

    def __call__(self, examples: Sequence[Example], space: EmbeddingSpace, *, as_queries: bool) -> Floats:
        parts = []
        for rows in blocks(max(len(examples), 1), len(self.support)):
            texts = self.featurizer(examples[rows], space)
            fitted = self.prior.self_training.predict(texts, ridge_kernel(texts, self.support))
            inputs = with_models(
                self.prior.inputs(texts, fitted), text_hashes(examples[rows]), [*self.distilled.values()]
            )
            scores = (inputs.as_queries() if as_queries else inputs).centred_scores
            parts.append(scores[:, inputs.zero_shot.shape[1] :].swapaxes(1, 2))
        return np.concatenate(parts, dtype=np.float64)


@dataclass(frozen=True, eq=False, kw_only=True)
class HybridTagsModel(EmbeddingModel):
    """The kernel is linear, so the labelled texts are summed into weights, and none of them is kept."""

    name_features: NameFeatures
    layer_scaler: LayerScaler
    mean_weights: Array
    #: These have a column for each tag.
    vector_weights: Array
    letter_weights: Array
    intercepts: Array
    label_counts: Array
    buckets: Buckets
    calibration_weights: Array
    model_scores: ModelScores | None = None
    #: The weights of those, as [tag, feature].
    model_weights: Array | None = None

    @property
    def teachers(self) -> list[str]:
        return list(self.model_scores.distilled) if self.model_scores else []

    def probabilities(self, queries: Sequence[Example], space: EmbeddingSpace) -> Probabilities:
        (vectors, layers), parts = space.embed_with_layers(queries), []
        for rows in blocks(len(queries), len(MEAN_WEIGHTS) * len(self.intercepts)):
            means = self.name_features(queries[rows], vectors[rows]) @ self.mean_weights
            letters = self.buckets.fold(_letters([tokenize(query.text) for query in queries[rows]]))
            joined = np.hstack([vectors[rows], *self.layer_scaler(layers[rows])])
            scores = means + self.intercepts + joined @ self.vector_weights + letters @ self.letter_weights
            if self.model_scores and self.model_weights is not None:
                scores += (self.model_scores(queries[rows], space, as_queries=True) * self.model_weights).sum(
                    axis=2
                )
            parts.append(
                expit(_calibration_terms(scores, means, self.label_counts) @ self.calibration_weights)
            )
        return np.concatenate(parts)


@dataclass(frozen=True)
class _Texts:
    vectors: Vectors
    letters: csr_array
    #: As [text, tag, feature].
    names: Floats
    of_models: Floats

    def __getitem__(self, rows: Indices) -> "_Texts":
        return _Texts(self.vectors[rows], self.letters[rows], self.names[rows], self.of_models[rows])

    def gram(self) -> Floats:
        letters = (self.letters @ self.letters.T).toarray()
        similarities: Floats = VECTOR_WEIGHT * (self.vectors @ self.vectors.T) + LETTER_WEIGHT * letters
        return similarities + CONSTANT_WEIGHT


def fit_tags(labelled: LabelledSet, demonstrations: Sequence[Demonstration]) -> HybridTagsModel:
    task, pool = labelled.task, labelled.pool
    examples = [demo.example for demo in demonstrations]
    copies = Copies.of(task, demonstrations, COPY_SHARE)
    targets, layer_scaler = copies.targets.toarray(), pool.sample.featurizer.layer_scaler
    vectors, layers = pool.space.embed_with_layers(examples)
    letters = _letters(_common_words(examples, labelled))
    buckets, name_features = Buckets.of(np.unique(letters.indices)), NameFeatures.of(task, pool)
    model_scores, of_models = None, np.empty((*targets.shape, 0))
    if labelled.model_labels and (distilled := distil(prior := prior_for(task, pool), labelled)):
        model_scores = ModelScores(pool.sample.featurizer, prior.ridge.support, prior.prior, distilled)
        of_models = model_scores(examples, pool.space, as_queries=False)
    joined = np.hstack([vectors, *layer_scaler(layers)])
    texts = _Texts(joined, buckets.fold(letters), name_features(examples, vectors), of_models)

    usual_weights = MEAN_WEIGHTS.copy()
    if not classes_have_meaning(task, pool.space.embedder):
        usual_weights[1:] = 0
    mean_weights, model_weights, coefficients, left_out_scores = _fit_process(texts, targets, usual_weights)
    validated, counts = targets[: len(left_out_scores)], targets.sum(axis=0)
    terms = _calibration_terms(
        left_out_scores, texts.names[: len(validated)] @ mean_weights, counts - validated
    )
    model = HybridTagsModel(
        copies=copies,
        name_features=name_features,
        layer_scaler=layer_scaler,
        mean_weights=mean_weights,
        vector_weights=VECTOR_WEIGHT * (texts.vectors.T @ coefficients),
        letter_weights=LETTER_WEIGHT * (texts.letters.T @ coefficients),
        intercepts=CONSTANT_WEIGHT * coefficients.sum(axis=0),
        label_counts=counts,
        buckets=buckets,
        calibration_weights=_fit_calibration(terms, validated),
        model_scores=model_scores,
        model_weights=model_weights,
    )
    on_pool = model.probabilities(pool.calibration_inputs, pool.space)
    unseen = np.concatenate([on_pool, expit(terms @ model.calibration_weights)])
    return replace(model, threshold=max(best_threshold(unseen, unseen), MIN_THRESHOLD))


def _common_words(examples: Sequence[Example], labelled: LabelledSet) -> list[list[str]]:
    """Each text's words, without rare ones that the tags' names lack, which the weights could give away."""
    texts, sample = [tokenize(example.text) for example in examples], labelled.pool.sample
    counts = Counter(word for words in texts for word in set(words))
    common = {word for word in counts if max(counts[word], sample.texts_with(word)) >= MIN_TEXTS}
    common.update(*(tokenize(as_words(name)) for name in labelled.task.classes.values()))
    return [[word for word in words if word in common] for words in texts]


def _letters(texts: Sequence[list[str]]) -> csr_array:
    """A row of unit length for each text, with a column for each hash of three or four letters of a word."""
    from sklearn.feature_extraction.text import HashingVectorizer

    vectorizer = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), binary=True, alternate_sign=False)
    # It refuses an empty list.
    return csr_array(vectorizer.transform(list(map(" ".join, texts)) or [""]))[: len(texts)]


def _fit_process(
    labelled: _Texts, targets: Floats, usual_weights: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Returns the weights of the names and of the models, the coefficients, and some left-out scores.

    Those are the first texts' scores without their own labels. Many labels are split into shards, whose fits
    are averaged. The first shard gives the other results.
    """
    weights, coefficients, left_out_scores = usual_weights, np.zeros(targets.shape), targets[:0]
    models = labelled.of_models.shape[2] // len(MODEL_WEIGHTS)
    usual_of_models = np.tile(MODEL_WEIGHTS, models) / max(models, 1)
    model_weights = np.tile(usual_of_models, (targets.shape[1], 1))
    shard_count = math.ceil(len(targets) / MAX_SHARD_LABELS)
    for number, shard in enumerate(
        np.array_split(np.arange(len(targets)), shard_count) if shard_count else []
    ):
        texts = labelled[shard]
        factor = cho_factor(texts.gram() + NOISE * np.eye(len(shard)), check_finite=False)
        if number == 0:
            weights, model_weights = _mean_weights(
                factor, texts, targets[shard], usual_weights, usual_of_models
            )
        means = texts.names @ weights + (texts.of_models * model_weights).sum(axis=2)
        solved = cho_solve(factor, targets[shard] - means, check_finite=False)
        coefficients[shard] = solved / shard_count
        if number == 0:
            count = min(len(shard), MAX_VALIDATION_LABELS)
            precisions = cho_solve(factor, np.eye(len(shard), count), check_finite=False).diagonal()
            left_out_scores = targets[:count] - solved[:count] / precisions[:, None]
    return weights, model_weights, coefficients, left_out_scores


def _mean_weights(
    factor: object, texts: _Texts, targets: Floats, of_names: Floats, of_models: Floats
) -> tuple[Floats, Floats]:
    """Generalised least squares over all tags, with a normal prior around the usual weights.

    Each tag's trust in the models is then fitted on its own, around that of all tags.
    """
    features, usual = np.concatenate([texts.names, texts.of_models], axis=2), np.append(of_names, of_models)
    solved = cho_solve(factor, features.reshape(len(features), -1), check_finite=False).reshape(
        features.shape
    )
    grams, moments = np.einsum("itf,itg->tfg", features, solved), np.einsum("it,itf->tf", targets, solved)
    precision = MEAN_WEIGHT_STD**-2
    shared = np.linalg.solve(
        grams.sum(axis=0) + precision * np.eye(len(usual)), moments.sum(axis=0) + precision * usual
    )
    own = slice(len(of_names), None)
    by_tag = np.linalg.solve(
        grams[:, own, own] + TAG_TRUST_STD**-2 * np.eye(len(of_models)),
        (moments - grams @ shared)[:, own, None],
    )
    return shared[: len(of_names)], shared[own] + by_tag[..., 0]


def _calibration_terms(scores: Floats, means: Floats, counts: Floats) -> Floats:
    """For each text and tag: 1, its score and mean, its distance to the best tag, and its log count."""
    distances = scores - scores.max(axis=1, keepdims=True)
    return np.stack(np.broadcast_arrays(1.0, scores, means, distances, np.log1p(counts)), axis=-1)


def _fit_calibration(terms: Floats, targets: Floats) -> Floats:
    """One logistic regression over all pairs of a text and a tag."""
    rows, outcomes = terms.reshape(-1, terms.shape[-1]), targets.ravel()

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logits = rows @ weights
        distances = (weights - CALIBRATION_WEIGHTS) / CALIBRATION_STDS
        loss = (np.logaddexp(0, logits) - outcomes * logits).sum() + distances @ distances / 2
        return loss, rows.T @ (expit(logits) - outcomes) + distances / CALIBRATION_STDS

    return np.asarray(minimize(loss_and_gradient, CALIBRATION_WEIGHTS, jac=True, method="L-BFGS-B").x)
