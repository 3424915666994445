"""`hybrid` with the setting `llm`: a language model as one more expert."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from icl.core.errors import IclError, notify
from icl.core.records import Example, Prediction
from icl.core.spending import Usage
from icl.engines.engine import Engine
from icl.learners.hybrid.learner import Fit, Hybrid, HybridPredictor
from icl.learners.hybrid.llm_weights import Answers, LlmWeights
from icl.learners.hybrid.shares import margins
from icl.learners.hybrid.teacher import Floats
from icl.learners.inference_options import InferenceOptions
from icl.learners.labelled_set import Labelled, LabelledSet, as_labelled_set
from icl.learners.learner import Capability, Learner
from icl.learners.predictor import LeftOut, ModelOutputs, Predictor
from icl.learners.wrappers import PredictorWrapper
from icl.retrieval.retriever import Retriever
from icl.tasks.task import Task

#: The language model is asked about this many labelled texts at most, to find its weight.
MAX_WEIGHING_LABELS = 200
#: With fewer labels, it is also asked about some of the pool's texts, where the embeddings' answer stands in
#: for the label. Those texts together count as the labels that are missing.
MIN_WEIGHING_LABELS = 16

_SHARE: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(gt=0, le=1, strict=True)])


class HybridWithLlm(Learner):
    """`llm` is asked about the `share` of queries that the embeddings are least sure of."""

    learns_from_pool = True

    def __init__(self, llm: Learner, share: object = 1.0) -> None:
        try:
            self.share = _SHARE.validate_python(share)
        except ValueError:
            raise IclError(f"llm_share must be a number above 0, and 1 at most. Got {share!r:.40}.") from None
        self.llm = llm
        self._without_llm = Hybrid()
        self.predicts_zero_shot = llm.predicts_zero_shot
        self.uses_retriever = llm.uses_retriever
        self.has_own_retrieval = llm.has_own_retrieval
        self.caches_replies = llm.caches_replies
        self.gpus = llm.gpus
        self.inference_options = llm.inference_options

    def fit(self, labelled: Labelled) -> Predictor:
        labelled = as_labelled_set(labelled)
        self.check(labelled.task)
        # The weights do the work of a bank's `calibrate` and `blend`.
        plain = replace(labelled, default_options=InferenceOptions(smooth=labelled.default_options.smooth))
        return HybridLlmPredictor(self.llm.fit(plain), labelled, HybridPredictor(labelled), self.share)

    def check(self, task: Task) -> None:
        if task.output_type.has_tags:
            raise IclError("llm is for classes. For tags, use hybrid or the language model alone.")
        self._without_llm.check(task)
        self.llm.check(task)

    def gives(self, task: Task) -> set[Capability]:
        return self._without_llm.gives(task)

    def with_retriever(self, retriever: Retriever) -> Self:
        other = copy.copy(self)
        other.llm = self.llm.with_retriever(retriever)
        return other

    def prompted_engines(self) -> Sequence[Engine]:
        return self.llm.prompted_engines()

    def prompting_details(self, task: Task) -> dict[str, Any]:
        return self.llm.prompting_details(task)

    def other_texts_to_embed(self, task: Task, examples: Sequence[Example]) -> list[str]:
        return self._without_llm.other_texts_to_embed(task, examples)

    def close(self) -> None:
        self.llm.close()


class HybridLlmPredictor(PredictorWrapper):
    """`inner` is the language model. It is not asked anything until the first query needs it."""

    def __init__(
        self, inner: Predictor, labelled: LabelledSet, without_llm: HybridPredictor, share: float
    ) -> None:
        super().__init__(inner, labelled)
        self._without_llm = without_llm
        self._share = share
        self._labels = list(self.task.classes)
        self._weighing_positions = without_llm.full_fit.positions[:MAX_WEIGHING_LABELS].tolist()

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        if len(self.demonstrations) < MIN_WEIGHING_LABELS:
            notify(
                f"With under {MIN_WEIGHING_LABELS} labels, "
                "the language model counts mostly as far as it agrees "
                "with the embeddings, which can waste a strong one. Label more, or compare it alone."
            )
        features = self._without_llm.features_of(queries)
        logits = np.empty((len(queries), len(self._labels)))
        has_label = self._has_label(queries, left_out)
        replies: dict[int, Prediction] = {}
        for fit, rows in self._without_llm.fits_without(left_out):
            logits[rows] = fit.model.logits(features[rows])
            if asked := rows[self._is_unsure(fit, logits[rows]) & ~has_label[rows]].tolist():
                answers = self._ask([queries[row] for row in asked], [left_out[row] for row in asked])
                logits[asked] = self._weights(fit).combine(logits[asked], Answers.of(answers, self._labels))
                replies.update(zip(asked, answers, strict=True))
        predictions = self._without_llm.predictions(queries, features, logits, left_out)
        return [_with_reply(prediction, replies.get(row)) for row, prediction in enumerate(predictions)]

    def model_outputs(self, queries: Sequence[Example]) -> ModelOutputs:
        features = self._without_llm.features_of(queries).vectors
        return ModelOutputs(self._probability_matrix(queries, self.predict(queries)), features)

    def measure_usage(self, queries: Sequence[Example], predictions: Sequence[Prediction]) -> Usage | None:
        if predictions and not any(prediction.prompt for prediction in predictions):
            return self.inner.measure_usage([], [])
        return self.inner.measure_usage(
            [*queries, *self._weighing_texts], [*predictions, *self._weighing_replies]
        )

    def forecast_usage(self, queries: Sequence[Example], left_out: LeftOut) -> dict[str, Usage]:
        features = self._without_llm.features_of(queries)
        has_label = self._has_label(queries, left_out)
        asked = []
        for fit, rows in self._without_llm.fits_without(left_out):
            asked += rows[self._is_unsure(fit, fit.model.logits(features[rows])) & ~has_label[rows]].tolist()
        if not asked:
            return {}
        return self.inner.forecast_usage(
            [*(queries[row] for row in asked), *self._weighing_texts],
            [*(left_out[row] for row in asked), *self.find_demonstrations(self._weighing_texts)],
        )

    def forecast_max_usage(self, queries: Sequence[Example], label_count: int) -> Usage:
        longest = sorted(
            (demo.example for demo in self.demonstrations), key=lambda one: -len(one.text.encode())
        )
        weighing = [*longest[: min(label_count, MAX_WEIGHING_LABELS)], *self._pool_texts(label_count)]
        return self.inner.forecast_max_usage([*queries, *weighing], label_count)

    def _has_label(self, queries: Sequence[Example], left_out: LeftOut) -> NDArray[np.bool_]:
        return np.array([copy is not None for copy in self._without_llm.usable_copies(queries, left_out)])

    def _is_unsure(self, fit: Fit, logits: Floats) -> NDArray[np.bool_]:
        """The threshold is a quantile of the pool, and not of the batch, which must not change an answer."""
        if self._share == 1:
            return np.ones(len(logits), dtype=bool)
        return margins(logits) <= np.quantile(margins(fit.model.unseen_logits), self._share)

    def _ask(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        replies = self.inner.answer(queries, left_out) if queries else []
        if len(replies) != len(queries):
            raise IclError(f"The llm gave {len(replies)} predictions for {len(queries)} queries.")
        if failures := Counter(reply.status for reply in replies if reply.status != "ok"):
            listed = ", ".join(f"{count} {status}" for status, count in failures.items())
            notify(
                f"The language model gave no label for some texts ({listed}), "
                "so the embeddings alone decide them."
            )
        return replies

    def _pool_texts(self, label_count: int) -> Sequence[Example]:
        return self._labelled_set.pool.calibration_inputs if label_count < MIN_WEIGHING_LABELS else []

    @cached_property
    def _weighing_texts(self) -> list[Example]:
        """Labelled texts, and then with few labels some unlabelled ones."""
        labelled = [self.demonstrations[position].example for position in self._weighing_positions]
        from_pool = self._pool_texts(len(self.demonstrations))
        copies = self.find_demonstrations(from_pool)
        return labelled + [text for text, copy in zip(from_pool, copies, strict=True) if copy is None]

    @cached_property
    def _weighing_replies(self) -> list[Prediction]:
        """No labelled text is its own demonstration."""
        return self._ask(self._weighing_texts, self.find_demonstrations(self._weighing_texts))

    def _weights(self, fit: Fit) -> LlmWeights:
        """They are fitted to no label that the fit leaves out."""
        model, replies = fit.model, self._weighing_replies
        fit_rows = {position: row for row, position in enumerate(fit.positions.tolist())}
        excluded_ids = {
            demo.example.id for position, demo in enumerate(self.demonstrations) if position not in fit_rows
        }
        usable = [
            row for row, reply in enumerate(replies) if excluded_ids.isdisjoint(reply.demonstration_ids)
        ]
        # Replies whose prompts showed such a label are dropped too, unless most did. They are about other
        # texts, so they give nothing away, and without them the language model would get no weight.
        if 2 * len(usable) < len(replies):
            usable = list(range(len(replies)))
        label_count = len(self._weighing_positions)
        labelled = [row for row in usable if row < label_count and self._weighing_positions[row] in fit_rows]
        unlabelled = [row for row in usable if row >= label_count]

        validated = [fit_rows[self._weighing_positions[row]] for row in labelled]
        guessed = model.logits(
            self._without_llm.features_of([self._weighing_texts[row] for row in unlabelled])
        )
        stand_in_weight = max(0, MIN_WEIGHING_LABELS - label_count) / max(len(unlabelled), 1)
        return LlmWeights(
            # The embeddings cannot be judged by their own guesses, so their logits are 0 there.
            np.concatenate([model.validation_logits[validated], np.zeros(guessed.shape)]),
            Answers.of([replies[row] for row in labelled + unlabelled], self._labels),
            np.concatenate([model.classes[validated], guessed.argmax(axis=1)]),
            np.repeat([1.0, stand_in_weight], [len(labelled), len(unlabelled)]),
        )


def _with_reply(prediction: Prediction, reply: Prediction | None) -> Prediction:
    """Keeps what the language model was sent and what it said, beside the answer of both."""
    if reply is None:
        return prediction
    return replace(
        reply,
        output=prediction.output,
        status=prediction.status,
        probabilities=prediction.probabilities,
        confidence=prediction.confidence,
    )
