"""`hybrid` with the setting `llm`: a language model as one more expert, which the labels weigh."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, TypeAdapter
from scipy.special import log_softmax, softmax

from icl.core.errors import IclError, notify
from icl.core.numerics import minimize
from icl.core.records import Example, Prediction
from icl.core.serialization import Array
from icl.core.spending import Usage
from icl.embedding.graph import Indices
from icl.learners.embedding_predictor import EmbeddingPredictor, left_out_groups
from icl.learners.fewshot.learner import FewShot
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.model import HybridFit, HybridModel, fit_classes
from icl.learners.hybrid.scores import margins, one_hot
from icl.learners.hybrid.teacher import Floats
from icl.learners.inference_options import InferenceOptions
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set, hash_order
from icl.learners.learner import Learner, Traits
from icl.learners.predictor import AnyState, LeftOut, ModelOutputs, Predictor, PredictorState, Restoring
from icl.learners.probing import MIN_PROBABILITY, ProbingWrapper
from icl.tasks.task import Task

#: With fewer labels, the language model is also asked about some of the pool's texts, where the embeddings'
#: answer stands in for the label. Those texts together count as the labels that are missing.
MIN_WEIGHING_LABELS = 16
#: The means and standard deviations of the normal priors on the weights of the embeddings' logits, of the
#: language model's answer, and of its log-probabilities.
PRIOR_MEANS = np.array([1.0, 0.0, 0.0])
PRIOR_STDS = np.array([0.5, 3.0, 1.5])
#: The log-likelihood that each unit of the language model's weights must earn, so that luck buys it none.
WEIGHT_PENALTY = np.array([0.0, 0.25, 0.5])

_SHARE: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(gt=0, le=1, strict=True)])


class HybridWithLlm(Learner):
    """`llm` is asked about the `share` of queries that the embeddings are least sure of."""

    def __init__(self, llm: Learner, share: object) -> None:
        try:
            self.share = _SHARE.validate_python(share)
        except ValueError:
            raise IclError(f"llm_share must be a number above 0, and 1 at most. Got {share!r:.40}.") from None
        self.llm = llm

    def fit(self, labelled: Labelled) -> Predictor:
        labelled = as_labelled_set(labelled)
        self.check(labelled.task)
        # The weights do the work of `calibrate` and `blend`.
        llm = self.llm.fit(replace(labelled, pipeline=InferenceOptions(smooth=labelled.options.smooth)))
        return HybridLlmPredictor(llm, labelled, self.share)

    def check(self, task: Task) -> None:
        if task.multi_label:
            raise IclError("llm is for classes. For tags, use hybrid or the language model alone.")
        Hybrid().check(task)
        self.llm.check(task)

    def traits(self, task: Task) -> Traits:
        of_llm = self.llm.traits(task)
        options = InferenceOptions(smooth=of_llm.options.smooth)
        return replace(
            of_llm,
            gives=Hybrid().traits(task).gives,
            learns_from_pool=True,
            is_cheap=False,
            options=options.overridden_by(self.few_shot.options) if self.few_shot else options,
        )

    @property
    def few_shot(self) -> FewShot | None:
        return self.llm.few_shot

    def close(self) -> None:
        self.llm.close()


@dataclass(frozen=True, eq=False)
class LlmWeights:
    """Logistic regression with three weights, none of them negative."""

    #: Taking off the mean log-probabilities removes the model's bias towards some classes. The scale makes it
    #: no matter whether they are too flat or too sharp.
    mean: Array
    scale: float
    weights: Array

    @classmethod
    def fit(cls, logits: Floats, answers: Floats, classes: Indices, row_weights: Floats) -> Self:
        """Each row has the embeddings' `logits`, the `answer_terms`, the right class, and a weight."""
        known = answers[answers[..., 1].any(axis=1), :, 1]
        mean = known.sum(axis=0) / max(len(known), 1)
        spread = float((known - mean).std(axis=1).mean()) if len(known) > 1 else 0.0
        unfitted = cls(mean, 1 / spread if spread > 0 else 0.0, PRIOR_MEANS)
        terms, targets = unfitted._terms(logits, answers), one_hot(classes, logits.shape[1])

        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            logs = log_softmax(terms @ weights, axis=1)
            errors = row_weights[:, None] * (np.exp(logs) - targets)
            distances = (weights - PRIOR_MEANS) / PRIOR_STDS
            penalty = distances @ distances / 2 + WEIGHT_PENALTY @ weights
            gradient = np.tensordot(errors, terms, 2) + distances / PRIOR_STDS + WEIGHT_PENALTY
            return penalty - row_weights @ (logs * targets).sum(axis=1), gradient

        bounds = [(0, None)] * len(PRIOR_MEANS)
        return replace(unfitted, weights=minimize(loss_and_gradient, PRIOR_MEANS, jac=True, bounds=bounds).x)

    def combine(self, logits: Floats, answers: Floats) -> Floats:
        """The logits of both together. Where the language model gave no answer, they stay as they are."""
        combined = self._terms(logits, answers) @ self.weights
        return np.where(answers[..., 0].any(axis=1, keepdims=True), combined, logits)

    def _terms(self, logits: Floats, answers: Floats) -> Floats:
        answered, logs = answers[..., 0], answers[..., 1]
        standardized = (logs - self.mean) * self.scale * logs.any(axis=1, keepdims=True)
        return np.stack([logits, answered, standardized], axis=-1)


def answer_terms(replies: Sequence[Prediction], task: Task) -> Floats:
    """For each reply and class: whether it is the answer, and its log-probability. 0 where none is given."""
    terms = np.zeros((len(replies), len(task.classes), 2))
    for row, reply in enumerate(replies):
        terms[row, :, 0] = [reply.output == name for name in task.classes]
        if given := reply.probabilities:
            terms[row, :, 1] = np.log([given.get(name, 0.0) + MIN_PROBABILITY for name in task.classes])
    return terms


@dataclass
class _Mixture:
    """The embeddings' model for some of the labels, and how the language model joins it."""

    model: HybridModel
    #: The language model is asked up to this margin. It is a quantile of the pool, and not of the batch,
    #: which must not change an answer. None stands for every query.
    max_margin: float | None
    #: They cost requests, so they are fitted only when the first query needs them.
    weights: LlmWeights | None = None


@dataclass(frozen=True)
class HybridLlmState(PredictorState):
    llm: AnyState
    mixture: _Mixture

    @property
    def language_model(self) -> str | None:
        return self.llm.language_model

    def restore(self, context: Restoring) -> Predictor:
        predictor = HybridLlmPredictor(self.llm.restore(context), context.labelled, 1.0, self.mixture)
        predictor.probes = []
        return predictor


class HybridLlmPredictor(ProbingWrapper):
    max_probed_labels = 200

    def __init__(
        self, inner: Predictor, labelled: LabelledSet, share: float, saved: _Mixture | None = None
    ) -> None:
        super().__init__(inner, labelled)
        self._share = share
        self._order = hash_order(self.demonstrations)
        self._full_fit: HybridFit | None
        self._full_fit, self._full_mixture = (None, saved) if saved else self._fit(self._order)
        self._without_llm = EmbeddingPredictor(labelled, self._full_mixture.model)
        self.teachers = self._without_llm.teachers

    def pool_probes(self, label_count: int) -> Sequence[Example]:
        return self.labelled.pool.calibration_inputs if label_count < MIN_WEIGHING_LABELS else []

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        if len(self.demonstrations) < MIN_WEIGHING_LABELS:
            notify(
                f"With under {MIN_WEIGHING_LABELS} labels, the language model counts mostly as far as it "
                "agrees with the embeddings, which can waste a strong one. Label more, or compare it alone."
            )
        nearest = list(self._without_llm.nearest_ids(queries, left_out))
        predictions: dict[int, Prediction] = {}
        for positions, fit, mixture, rows in self._mixtures(left_out):
            texts = [queries[row] for row in rows]
            logits = mixture.model.logits(texts, self.space)
            asked = self._to_ask(mixture, texts, logits)
            replies = self.ask([texts[at] for at in asked], [left_out[rows[at]] for at in asked])
            if asked:
                weights = self._weights(positions, fit, mixture)
                logits[asked] = weights.combine(logits[asked], answer_terms(replies, self.task))
            reply_at = dict(zip(asked, replies, strict=True))
            for at, both in enumerate(mixture.model.predictions(self.task, texts, softmax(logits, axis=1))):
                # It keeps what the language model was sent and what it said, beside the answer of both.
                shown = reply_at.get(at) or replace(both, demonstration_ids=nearest[rows[at]])
                predictions[rows[at]] = replace(
                    shown,
                    output=both.output,
                    status=both.status,
                    probabilities=both.probabilities,
                    confidence=both.confidence,
                )
        return [predictions[row] for row in range(len(queries))]

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        features = self._full_mixture.model.vectors(queries, self.space)
        return ModelOutputs(self._probability_matrix(queries, self.predict(queries)), features)

    def serialize(self, folder: Path) -> PredictorState:
        llm = self.inner.serialize(folder)
        self._weights(self._order, self._full_fit, self._full_mixture)
        return HybridLlmState(llm, self._full_mixture)

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage | None:
        if predictions and not any(prediction.prompt for prediction in predictions):
            return self.inner.measure_usage([], [])
        return super().measure_usage(queries, predictions)

    def forecast_usage(self, queries: Sequence[Example], left_out: LeftOut) -> dict[str, Usage]:
        asked = []
        for _, _, mixture, rows in self._mixtures(left_out):
            texts = [queries[row] for row in rows]
            asked += [
                rows[at] for at in self._to_ask(mixture, texts, mixture.model.logits(texts, self.space))
            ]
        if not asked:
            return {}
        return super().forecast_usage([queries[row] for row in asked], [left_out[row] for row in asked])

    def ask(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        replies = super().ask(queries, left_out)
        if failures := Counter(reply.status for reply in replies if reply.status != "ok"):
            listed = ", ".join(f"{count} {status}" for status, count in failures.items())
            notify(
                f"The language model gave no label for some texts ({listed}), "
                "so the embeddings alone decide them."
            )
        return replies

    def _mixtures(self, left_out: LeftOut) -> Iterator[tuple[Indices, HybridFit | None, _Mixture, list[int]]]:
        """Groups the queries' rows, each with a fit to the `positions` of the labels that they may use."""
        for positions, rows in left_out_groups(self._order, left_out):
            if positions is None:
                yield self._order, self._full_fit, self._full_mixture, rows.tolist()
            else:
                yield positions, *self._fit(positions), rows.tolist()

    def _fit(self, positions: Indices) -> tuple[HybridFit, _Mixture]:
        fit = fit_classes(self.labelled, [self.demonstrations[position] for position in positions])
        max_margin = None if self._share == 1 else float(np.quantile(margins(fit.unseen_logits), self._share))
        return fit, _Mixture(fit.model, max_margin)

    def _to_ask(self, mixture: _Mixture, queries: Sequence[Example], logits: Floats) -> list[int]:
        """The queries that the embeddings are unsure of, and that have no label."""
        assert mixture.model.copies
        is_asked = mixture.model.copies.rows_of(queries) < 0
        if mixture.max_margin is not None:
            is_asked &= margins(logits) <= mixture.max_margin
        rows: list[int] = np.flatnonzero(is_asked).tolist()
        return rows

    def _usable_probes(self, excluded: Collection[int]) -> tuple[list[int], list[int]]:
        """The rows of the labelled and of the unlabelled probes, without the labels at these positions."""
        excluded_ids = {self.demonstrations[position].example.id for position in excluded}
        replies, positions = self.probe_replies, self.probed_positions
        rows = [row for row, reply in enumerate(replies) if excluded_ids.isdisjoint(reply.demonstration_ids)]
        # Replies whose prompts showed such a label are dropped too, unless most did. They are about other
        # texts, so they give nothing away, and without them nothing would be learnt.
        if 2 * len(rows) < len(replies):
            rows = list(range(len(replies)))
        labelled = [row for row in rows if row < len(positions) and positions[row] not in excluded]
        return labelled, [row for row in rows if row >= len(positions)]

    def _weights(self, positions: Indices, fit: HybridFit | None, mixture: _Mixture) -> LlmWeights:
        """They are fitted to no label but those at the `positions`."""
        if mixture.weights:
            return mixture.weights
        assert fit
        fit_rows = {position: row for row, position in enumerate(positions.tolist())}
        labelled, unlabelled = self._usable_probes(set(self._order.tolist()) - fit_rows.keys())
        validated = [fit_rows[self.probed_positions[row]] for row in labelled]
        stand_ins = fit.model.logits([self.probes[row] for row in unlabelled], self.space)
        stand_in_weight = max(0, MIN_WEIGHING_LABELS - len(self.probed_positions)) / max(len(unlabelled), 1)
        mixture.weights = LlmWeights.fit(
            # The embeddings cannot be judged by their own answers, so their logits are 0 there.
            np.concatenate([fit.validation_logits[validated], np.zeros(stand_ins.shape)]),
            answer_terms([self.probe_replies[row] for row in labelled + unlabelled], self.task),
            np.concatenate([fit.classes[validated], stand_ins.argmax(axis=1)]),
            np.repeat([1.0, stand_in_weight], [len(labelled), len(unlabelled)]),
        )
        return mixture.weights
