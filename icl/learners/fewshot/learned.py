"""A similarity that has learnt the task, and the retrievers that rank by it: `learned` and `cached`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np
from pydantic import NonNegativeInt, PositiveInt
from scipy.optimize import nnls
from scipy.sparse import csr_array

from icl.core.hashing import generator
from icl.core.records import Demonstration, Example, output_text
from icl.core.registry import with_settings
from icl.core.serialization import Array
from icl.embedding.features import LayerScaler
from icl.embedding.geometry import Vectors, l2_normalize
from icl.embedding.words import tokenize
from icl.learners.embedding_predictor import EmbeddingModel, batches, target_matrix
from icl.learners.hybrid.learner import stored_or_fitted
from icl.learners.labelled_set import LabelledSet, hash_order
from icl.learners.learner import has_enough_classes
from icl.learners.predictor import AnyState, Probabilities
from icl.learners.registry import LEARNERS
from icl.retrieval.plain import SimilarityIndex
from icl.retrieval.retriever import Candidates, Retriever

#: The embedding, and the encoder's two middle layers if it has them.
VIEWS = 3
#: The views' weights are learnt from all pairs of the first labels, up to this many.
MAX_PAIRED_LABELS = 500
#: So many labels count as much as the prior, by which all views weigh the same.
PRIOR_LABELS = 20
#: A certain class counts as much as so many standard deviations of the texts' similarity.
CLASS_WEIGHT = 3.0
#: A labelled text is scored by a fit without the labels of its fold.
FOLDS = 5

#: The block of `cached` is chosen among a sample of this many demonstrations, and has at most half as many.
MAX_COVERED = 2000
#: Unless it is set, this share of a prompt's demonstrations are similar ones, and at least this many.
SIMILAR_SHARE, MIN_SIMILAR = 0.2, 2


@dataclass(frozen=True, eq=False)
class SimilarityFit:
    """What some labels have taught. A saved model stores it."""

    #: One for each view, scaled so that the texts' similarity has a standard deviation of 1.
    view_weights: Array
    #: `hybrid`, or None for a task without classes or tags.
    model: AnyState | None


class LearnedSimilarity:
    """The inner product of a query's vector and a demonstration's is the sum of two terms.

    One is a weighted sum of their cosines in each view: the embedding, and the encoder's two middle layers.
    The other is the probability that `hybrid` gives the query for the demonstration's class. All weights are
    on the query's side, so one index serves every fit. Nothing is computed until it is needed.
    """

    def __init__(self, labelled: LabelledSet, fit: SimilarityFit | None = None) -> None:
        self._labelled, self._space, task = labelled, labelled.space, labelled.task
        self._has_labels = task.output_type.has_labels and has_enough_classes(task)
        #: By the fold that each leaves out. None stands for the fit to all labels.
        self._fits: dict[int | None, SimilarityFit] = {None: fit} if fit else {}
        self._order = hash_order(labelled.demonstrations)
        self._examples = [demo.example for demo in labelled.demonstrations]
        self._position_of = {example.key: position for position, example in enumerate(self._examples)}

    def ranked(self, queries: Sequence[Example], *, leave_out: bool) -> Iterator[Iterator[int]]:
        """A query that is the very text of a demonstration gets that one first."""
        for rows in batches(list(range(len(queries)))):
            batch = [queries[row] for row in rows]
            weights = np.array([self._fit(fold).view_weights for fold in self._folds(batch, leave_out)])
            parts = [view * weights[:, [column]] for column, view in enumerate(self._views_of(batch))]
            if self._has_labels:
                probabilities = self.probabilities(batch, leave_out=leave_out)
                # Centred, so that a tag which the query lacks counts against a demonstration.
                parts.append(CLASS_WEIGHT * (probabilities - probabilities.mean(axis=1, keepdims=True)))
            for query, vector in zip(batch, l2_normalize(np.hstack(parts, dtype=np.float32)), strict=True):
                own = self._position_of.get(query.key)
                yield _starting_with([] if own is None else [own], self._index.ranked(vector))

    def probabilities(self, queries: Sequence[Example], *, leave_out: bool) -> Probabilities:
        """A column for each class or tag. With `leave_out`, none owes anything to the query's own label."""
        folds = self._folds(queries, leave_out)
        probabilities = np.empty((len(queries), len(self._labelled.task.classes)))
        for fold in set(folds):
            rows, model = [row for row, one in enumerate(folds) if one == fold], self._fit(fold).model
            assert isinstance(model, EmbeddingModel)
            probabilities[rows] = model.probabilities([queries[row] for row in rows], self._space)
        return probabilities

    def serialize(self) -> SimilarityFit:
        return self._fit(None)

    def _fit(self, fold: int | None) -> SimilarityFit:
        if fold not in self._fits:
            positions = self._order if fold is None else np.delete(self._order, slice(fold, None, FOLDS))
            demonstrations = [self._labelled.demonstrations[position] for position in positions]
            paired, weights = positions[:MAX_PAIRED_LABELS], np.ones(VIEWS)
            if len(paired) > 2:
                outputs = self._outputs(demonstrations[:MAX_PAIRED_LABELS])
                weights = view_weights([view[paired] for view in self._views], outputs)
            model = stored_or_fitted(self._labelled, demonstrations) if self._has_labels else None
            self._fits[fold] = SimilarityFit(weights, model)
        return self._fits[fold]

    def _folds(self, queries: Sequence[Example], leave_out: bool) -> list[int | None]:
        fold_of = np.argsort(self._order) % FOLDS
        positions = (self._position_of.get(query.key) if leave_out else None for query in queries)
        return [None if position is None else int(fold_of[position]) for position in positions]

    @cached_property
    def _index(self) -> SimilarityIndex:
        labels = [self._outputs(self._labelled.demonstrations).toarray()] if self._has_labels else []
        return SimilarityIndex(np.hstack([*self._views, *labels], dtype=np.float32))

    @cached_property
    def _views(self) -> list[Vectors]:
        """Those of the demonstrations."""
        return self._views_of(self._examples)

    @cached_property
    def _scaler(self) -> LayerScaler:
        """Not the pool's, since a bank without classes keeps no sample of that."""
        return LayerScaler.of(self._space.embed_with_layers(self._examples)[1])

    def _views_of(self, examples: Sequence[Example]) -> list[Vectors]:
        vectors, layers = self._space.embed_with_layers(examples)
        return [vectors, *self._scaler(layers)] if layers.shape[1] else [vectors]

    def _outputs(self, demonstrations: Sequence[Demonstration]) -> csr_array:
        """A row of unit length for each output: its classes, or else its words, weighted by their rarity."""
        if self._has_labels:
            items = target_matrix(self._labelled.task, demonstrations)
        else:
            items = _word_weights([output_text(demo.output) for demo in demonstrations])
        lengths = np.sqrt(items.power(2).sum(axis=1))
        return csr_array(items / np.maximum(lengths, 1e-9)[:, None])


def view_weights(views: Sequence[Vectors], outputs: csr_array) -> Array:
    """Regresses how alike two outputs are on their texts' cosines in each view, with no negative weight."""
    pairs = np.triu_indices(len(views[0]), 1)
    cosines = np.column_stack([(view.astype(np.float64) @ view.T)[pairs] for view in views])
    spreads = np.maximum(cosines.std(axis=0), 1e-3)
    standardized = (cosines - cosines.mean(axis=0)) / spreads
    likeness = (outputs @ outputs.T).toarray()[pairs]
    learnt = nnls(standardized, likeness - likeness.mean())[0]
    weights = len(views[0]) * learnt / max(learnt.sum(), 1e-9) + PRIOR_LABELS / len(views)
    return np.asarray(weights / spreads / max((standardized @ weights).std(), 1.0))


def _word_weights(texts: Sequence[str]) -> csr_array:
    columns: dict[str, int] = {}
    rows = [{columns.setdefault(word, len(columns)) for word in tokenize(text)} for text in texts]
    indices = np.fromiter(chain.from_iterable(rows), np.intp)
    rarity = np.log((len(texts) + 1) / np.maximum(np.bincount(indices), 1))
    return csr_array((rarity[indices], indices, np.cumsum([0, *map(len, rows)])), (len(rows), len(columns)))


def _starting_with(first: Sequence[int], ranking: Iterable[int]) -> Iterator[int]:
    taken = set(first)
    return chain(first, (position for position in ranking if position not in taken))


class LearnedRetriever(Retriever):
    """Ranks the demonstrations by the `LearnedSimilarity` to the query."""

    uses_similarity = True
    model_identity = f"hybrid {LEARNERS['hybrid'].version}"

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        similarity: LearnedSimilarity = candidates.similarity
        return similarity.ranked(queries, leave_out=candidates.leave_out)


@with_settings
class CachedRetriever(LearnedRetriever):
    """A block that is the same for every query, so that a prefix cache holds it, and then a few similar ones.

    The block covers the demonstrations. It takes the room that `similar` leave, up to `block`.
    """

    similar: NonNegativeInt | None = None
    block: PositiveInt | None = None

    def prepare(self, candidates: Candidates) -> None:
        covered = np.sort(generator(0, "cached").permutation(len(candidates.demonstrations))[:MAX_COVERED])
        vectors = candidates.embed([candidates.demonstrations[position].example for position in covered])
        # Even if all would fit, some are left to stand next to the query.
        fitting = candidates.fitting(covered[covering_order(vectors, MAX_COVERED // 2)].tolist())
        usual = max(round(SIMILAR_SHARE * len(fitting)), MIN_SIMILAR)
        self._similar = usual if self.similar is None else self.similar
        self._block = list(fitting[: max(len(fitting) - self._similar, 0)][: self.block])

    def shared_block(self) -> Sequence[int]:
        return self._block

    def rank(self, candidates: Candidates, queries: Sequence[Example]) -> Iterable[Iterable[int]]:
        for ranking in super().rank(candidates, queries):
            yield islice(_starting_with(self._block, ranking), len(self._block) + self._similar)


def covering_order(vectors: Vectors, count: int) -> list[int]:
    """Greedy facility location: each next row most raises the summed cosines to the nearest one so far."""
    cosines = vectors.astype(np.float64) @ vectors.T
    coverage = np.full(len(vectors), -1.0)
    # Gains only fall, so a row's last known gain bounds its present one.
    gains = (cosines + 1).sum(axis=1)
    order: list[int] = []
    while len(order) < min(count, len(vectors)):
        best = int(gains.argmax())
        gains[best] = np.maximum(cosines[best] - coverage, 0).sum()
        if gains.argmax() == best:
            order.append(best)
            coverage, gains[best] = np.maximum(coverage, cosines[best]), -1
    return order
