"""The learner `hybrid`, and its predictor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from icl.core.arrays import blocks
from icl.core.hashing import digest
from icl.core.records import Example, Prediction
from icl.embedding.features import Features
from icl.embedding.graph import Indices
from icl.embedding.pairs import split_pair
from icl.embedding.pool import TextPool
from icl.learners.hybrid.model import HybridModel
from icl.learners.hybrid.names import all_phrases, classes_have_meaning, notify_if_meaningless
from icl.learners.hybrid.prior import has_recent_prior, prior_for
from icl.learners.hybrid.reliability import Reliability
from icl.learners.hybrid.stored_model import read_model, write_model
from icl.learners.hybrid.teacher import Floats
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Capability, Learner, require_labels
from icl.learners.left_out import hash_order, left_out_groups
from icl.learners.predictor import LISTED_NEIGHBOURS, LeftOut, ModelOutputs, Predictor, predict_argmax
from icl.learners.tags.hybrid import HybridTags
from icl.tasks.task import Task

#: A query that is the very text of a demonstration gets its label with at least this probability.
COPY_PROBABILITY = 0.9


class Hybrid(Learner):
    """`hybrid`: learns from the labels, the classes' names and descriptions, and the unlabelled pool."""

    predicts_zero_shot = True
    learns_from_pool = True
    is_quick_to_fit = True

    def fit(self, labelled: Labelled) -> Predictor:
        labelled = as_labelled_set(labelled)
        self.check(labelled.task)
        return HybridTags(labelled) if labelled.task.output_type.has_tags else HybridPredictor(labelled)

    def check(self, task: Task) -> None:
        require_labels(task)

    def gives(self, task: Task) -> set[Capability]:
        return set() if task.output_type.has_tags else {"probabilities", "features"}

    def other_texts_to_embed(self, task: Task, examples: Sequence[Example]) -> list[str]:
        texts = all_phrases(task)
        if len(task.inputs) > 1:
            texts += [text for example in examples for text in split_pair(example) if text]
        return texts


@dataclass(frozen=True)
class Fit:
    model: HybridModel
    #: For each of the model's labels, the position of its demonstration.
    positions: Indices


class HybridPredictor(Predictor):
    def __init__(self, labelled: LabelledSet) -> None:
        super().__init__(labelled)
        pool = labelled.pool
        class_numbers = {label: number for number, label in enumerate(self.task.classes)}
        self._classes = np.array([class_numbers[demo.output] for demo in self.demonstrations], dtype=np.intp)
        self._order = hash_order(self.demonstrations)
        file = pool.hybrid_file
        if stored := file and read_model(file, self._content_key(pool), pool.sample):
            self.prior, self.full_fit = stored.prior, Fit(stored, self._order)
            return
        # A process that fits again and again, as a server does, would gain nothing from writing each fit.
        is_first_fit = not has_recent_prior(pool.sample)
        self.prior = prior_for(self.task, pool)
        self.full_fit = self._fit(self._order)
        if file and is_first_fit:
            write_model(file, self._content_key(pool), self.full_fit.model)

    def _content_key(self, pool: TextPool) -> str:
        labels = [(self.demonstrations[row].example.fields, int(self._classes[row])) for row in self._order]
        names = list(self.task.classes), all_phrases(self.task), classes_have_meaning(self.task)
        return digest(pool.sample.digest, pool.mean.tolist(), pool.embedder.identity, names, labels)

    @cached_property
    def _features(self) -> Features:
        return self.prior.sample.features_of([demo.example for demo in self.demonstrations], self.space)

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        if not self.demonstrations:
            notify_if_meaningless(self.task, self.space.embedder)
        features = self.features_of(queries)
        logits = np.empty((len(queries), len(self.task.classes)))
        for fit, rows in self.fits_without(left_out):
            logits[rows] = fit.model.logits(features[rows])
        return self.predictions(queries, features, logits, left_out)

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        """As with other trained models, a labelled row is predicted by the model that was trained on it."""
        features = self.features_of(queries)
        return ModelOutputs(softmax(self.full_fit.model.logits(features), axis=1), features.vectors)

    def reliability(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Floats:
        labels = list(self.task.classes)
        classes = np.array(
            [labels.index(str(prediction.output)) for prediction in predictions], dtype=np.intp
        )
        scores = self._reliability.scores(
            self.features_of(queries), classes, super().reliability(queries, predictions)
        )
        # A text that a person has labelled is answered, whatever its neighbours say.
        copies = zip(self.find_demonstrations(queries), classes, strict=True)
        scores[[copy is not None and self._classes[copy] == given for copy, given in copies]] = np.inf
        return scores

    @cached_property
    def _reliability(self) -> Reliability:
        return Reliability(self.full_fit.model)

    def features_of(self, queries: Sequence[Example]) -> Features:
        return self.prior.sample.features_of(queries, self.space)

    def fits_without(self, left_out: LeftOut) -> Iterator[tuple[Fit, Indices]]:
        """Yields groups of the queries' rows, each with a fit that has not seen the labels they leave out."""
        for positions, rows in left_out_groups(self._order, left_out):
            yield self.full_fit if positions is None else self._fit(positions), rows

    def usable_copies(self, queries: Sequence[Example], left_out: LeftOut) -> list[int | None]:
        """For each query, the position of the demonstration with its text, unless that is left out."""
        copies = zip(self.find_demonstrations(queries), left_out, strict=True)
        return [None if copy == excluded else copy for copy, excluded in copies]

    def predictions(
        self, queries: Sequence[Example], features: Features, logits: Floats, left_out: LeftOut
    ) -> list[Prediction]:
        probabilities = softmax(logits, axis=1)
        for row, copy in zip(probabilities, self.usable_copies(queries, left_out), strict=True):
            if copy is not None:
                row *= 1 - COPY_PROBABILITY
                row[self._classes[copy]] += COPY_PROBABILITY
        return [
            replace(predict_argmax(self.task.classes, row), demonstration_ids=ids)
            for row, ids in zip(probabilities, self._nearest_ids(features, left_out), strict=True)
        ]

    def _fit(self, positions: Indices) -> Fit:
        return Fit(HybridModel(self.prior, self._features[positions], self._classes[positions]), positions)

    def _nearest_ids(self, features: Features, left_out: LeftOut) -> Iterator[tuple[str, ...]]:
        """The ids of each query's nearest demonstrations, the nearest last."""
        for rows in blocks(len(features), len(self._features)):
            cosines = features.vectors[rows] @ self._features.vectors.T
            ranked = np.argsort(-cosines, axis=1, kind="stable")[:, : LISTED_NEIGHBOURS + 1]
            for nearest, excluded in zip(ranked.tolist(), left_out[rows], strict=True):
                listed = [position for position in nearest if position != excluded][:LISTED_NEIGHBOURS]
                yield tuple(self.demonstrations[position].example.id for position in reversed(listed))
