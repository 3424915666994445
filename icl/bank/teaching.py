"""Has a language model, the teacher, label a bank's pool.

Its answers are recorded as they come, and the same labels of people give the same texts and prompts. So a run
that was stopped goes on without paying twice.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from icl.bank.exchange.importer import PREDICTIONS
from icl.bank.fitting import labelled_set
from icl.bank.log.events import Answer
from icl.bank.log.state import LabelState
from icl.bank.predicting import forecast_predictions, predict_from_cache
from icl.bank.quality.annotators import checked_name
from icl.bank.records import Taught
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core import progress
from icl.core.errors import IclError, notify
from icl.core.hashing import digest
from icl.core.numerics import is_integer
from icl.core.records import Example, Output, Prediction
from icl.core.registry import name_of
from icl.core.spending import CostLimitError, CostTracker, Usage, billed_to, log_spending
from icl.engines.registry import names_engine
from icl.learners.billing import asks_server
from icl.learners.evaluation import report_failed_rows
from icl.learners.inference_options import InferenceOptions
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import require_classes
from icl.learners.model_loading import ModelSource
from icl.learners.predictor import Predictor, PredictorWrapper
from icl.learners.registry import learner_name
from icl.learners.validated import fit_predictor
from icl.retrieval.registry import DEFAULT_RETRIEVER
from icl.selection.teaching import rows_to_teach

DEFAULT_TOTAL = 1000
#: So many texts are asked about before their answers are recorded.
CHUNK = 128
#: A new teacher that labels none of its first texts is stopped.
TRIAL_CHUNK = 16

Reply = tuple[Example, Prediction]


def teach(
    store: BankStore,
    pool: StoredPool,
    model: ModelSource,
    settings: Mapping[str, Any],
    *,
    total: int | None,
    max_cost: float | None,
    name: str | None,
    dry_run: bool,
) -> Taught:
    """Does `Bank.teach`."""
    _check(store, model, total)
    name = checked_name(_public_name(model) if name is None else name) or ""
    if name == PREDICTIONS:
        raise IclError(f"The name {PREDICTIONS!r} is for labels that nothing learns from. Choose another.")
    if dry_run:
        labelled = _for_teacher(store, pool)
        texts = _next_texts(Turns(store.state, name), labelled, total, max_cost)
        forecast = forecast_predictions(labelled, model, settings, texts, leave_out_same=True)
        return replace(_standing(store, name), remaining=len(texts), forecast=forecast)
    # A second process would pay for the same texts. Choosing them may ask an embedding server.
    with store.locked("teach"), billed_to(spending := store.cost_tracker(max_cost)):
        labelled = _for_teacher(store, pool)
        texts = _next_texts(Turns(store.state, name), labelled, total, max_cost)
        outcomes: Counter[str] = Counter()
        try:
            if texts:
                _Teacher(store, labelled, model, settings, name, spending, outcomes).label(texts)
        except CostLimitError:
            pass
        except (IclError, KeyboardInterrupt):
            if added := outcomes["added"]:
                notify(f"{added:,} new labels are in the bank. The same command goes on from there.")
            raise
        finally:
            log_spending(spending)
    return replace(
        _standing(store, name),
        added=outcomes["added"],
        invalid=outcomes["invalid"],
        failed=outcomes["failed"],
        remaining=len(texts) - outcomes.total(),
        cost=spending.cost,
    )


def _check(store: BankStore, model: ModelSource, total: int | None) -> None:
    if not store.task.output_type.has_labels:
        raise IclError(
            "Only classes and tags can be taught, and this bank's outputs are neither. "
            "Use `icl predict --model SPEC` for a language model's answers."
        )
    require_classes(store.task)
    if isinstance(model, str) and learner_name(model):
        raise IclError(
            f"{model} learns from the bank's own labels, so it has nothing to teach. "
            "Name a language model, such as hf:ID or openai:NAME."
        )
    if total is not None and not (is_integer(total) and total > 0):
        raise IclError(f"n must be a whole number above 0. Got {total!r}.")


def _public_name(model: ModelSource) -> str:
    """Its spec, with only the last part of a folder's path."""
    spec = name_of(model)
    scheme, _, name = spec.partition(":")
    is_folder = name.startswith(("/", "~", ".")) or (scheme != "openai" and Path(name).is_dir())
    return f"{scheme}:{Path(name).absolute().name}" if names_engine(spec) and is_folder else spec


def _for_teacher(store: BankStore, pool: StoredPool) -> LabelledSet:
    """Without all that would make the teacher echo its student.

    `calibrate` is off too, since it would correct the pool's labels, and not those that they are judged by.
    """
    labelled = labelled_set(store, pool)
    options = InferenceOptions(smooth=labelled.options.smooth)
    return replace(labelled, model_labels={}, default_retrieval=DEFAULT_RETRIEVER, pipeline=options)


class Turns:
    """Where a model stands among the texts that it is asked about.

    People's texts and the pool's take turns, so that neither uses up a small count or cost limit.
    """

    def __init__(self, state: LabelState, name: str) -> None:
        self.asked, self.known = state.model_replies(name).keys(), state.by_text.keys()
        # Any start of this order is a fair sample.
        peoples = sorted(self.known - state.skipped, key=digest)
        #: The texts that people have labelled or were offered, and that it has not been asked about.
        self.uncompared = [state.by_text[key] for key in peoples if key not in self.asked]
        self._compared = len(peoples) - len(self.uncompared)
        self._from_pool = len(self.asked) - self._compared

    def interleaved(self, picks: Sequence[Example]) -> list[Example]:
        turns = [*enumerate(self.uncompared, self._compared), *enumerate(picks, self._from_pool)]
        return [text for _, text in sorted(turns, key=lambda turn: turn[0])]

    def total_for(self, picks: int) -> int:
        """The `n` with which it is asked about so many more of the pool's texts."""
        peoples = max(self._from_pool + picks - self._compared, 0)
        return len(self.asked) + picks + min(peoples, len(self.uncompared))

    @property
    def total_to_catch_up(self) -> int:
        """The `n` with which it is asked about all of people's texts."""
        uncompared = len(self.uncompared)
        picks = max(self._compared + uncompared - 1 - self._from_pool, 0) if uncompared else 0
        return len(self.asked) + uncompared + picks


def _standing(store: BankStore, name: str) -> Taught:
    turns = Turns(store.state, name)
    return Taught(
        model=name,
        labels=sum(not one.skipped for one in store.state.model_replies(name).values()),
        asked=len(turns.asked),
        uncompared=len(turns.uncompared),
        n_to_catch_up=turns.total_to_catch_up,
    )


def _next_texts(
    turns: Turns, labelled: LabelledSet, total: int | None, max_cost: float | None
) -> list[Example]:
    asked, known, examples = turns.asked, turns.known, labelled.pool.examples
    if total is None:
        usual = max(DEFAULT_TOTAL, turns.total_to_catch_up)
        total = usual if max_cost is None else len(asked) + len(examples)
    if total <= len(asked):
        return []
    # The picks ignore the teacher's labels so far, so that after a kill they meet the cached replies.
    picks = (examples[row] for row in rows_to_teach(labelled, total + len(known)))
    new_picks = [one for one in picks if one.key not in asked and one.key not in known]
    return turns.interleaved(new_picks)[: total - len(asked)]


@dataclass
class _Teacher:
    store: BankStore
    labelled: LabelledSet
    model: ModelSource
    settings: Mapping[str, Any]
    name: str
    spending: CostTracker
    #: How many texts were "added", "invalid" or "failed". It is up to date whenever `label` raises.
    outcomes: Counter[str]

    def __post_init__(self) -> None:
        # As the prompts name them. Someone may rename one while the model is labelling.
        self._classes = self.store.state.classes.copy()
        self._has_labels = self.name in self.store.state.model_answers(most=1)
        fitted = fit_predictor(self.model, self.settings, self.labelled, self.spending)
        assert fitted.learner
        self._learner, self._predictor = fitted.learner, fitted.inner

    def label(self, texts: Sequence[Example]) -> None:
        starts = [0, *range(CHUNK if self._has_labels else TRIAL_CHUNK, len(texts), CHUNK)]
        with progress.bar("Labelling", len(texts), logged=True) as advance:
            for start, end in zip(starts, [*starts[1:], len(texts)], strict=True):
                last = self._label_chunk(texts[start:end])[-1]
                advance(end - start)
                if not self._has_labels:
                    raise IclError(f"{self.name} gave no label for its first {end} texts. The last: {last!r}")

    def _label_chunk(self, texts: Sequence[Example]) -> Sequence[Prediction]:
        before = self.spending.summary()
        try:
            predictions = self._predictor.predict(texts, leave_out_same=True)
        except (IclError, KeyboardInterrupt) as stop:
            # Only a server can be kept from answering what is not cached.
            if isinstance(stop, CostLimitError) or asks_server(self._learner):
                cached = [
                    (one, predict_from_cache(self._predictor, one, leave_out_same=True)) for one in texts
                ]
                self._record([pair for pair in cached if pair[1].status != "error"], before)
            raise
        report_failed_rows([one.id for one in texts], predictions)
        self._record(list(zip(texts, predictions, strict=True)), before)
        return predictions

    def _record(self, replies: Sequence[Reply], spent_before: Mapping[str, float]) -> None:
        answered = [pair for pair in replies if pair[1].status not in ("error", "too_long")]
        labels = [self._valid(prediction.output) for _, prediction in answered]
        self._has_labels |= any(label is not None for label in labels)
        # Until it gives a label, its settings may be at fault, and better ones must get these texts again.
        if not self._has_labels:
            return
        costs = self._costs(answered, spent_before)
        with self.store.locked():
            classes = self.store.state.classes
            answers = [
                Answer.about(
                    text,
                    classes.label_in_names(self._classes.label_in_ids(label)),
                    skipped=label is None,
                    source="model",
                    annotator=self.name,
                    confidence=None if label is None else _confidence(prediction),
                    cost=cost,
                )
                for (text, prediction), label, cost in zip(answered, labels, costs, strict=True)
            ]
            self.store.record(answers)
        self.outcomes.update("invalid" if one.skipped else "added" for one in answers)
        self.outcomes["failed"] += len(replies) - len(answers)

    def _valid(self, output: Output | None) -> Output | None:
        """A user's own learner may give anything."""
        try:
            if output is not None:
                self.labelled.task.output_type.check_stored(output)
        except IclError:
            return None
        return output

    def _costs(self, replies: Sequence[Reply], spent_before: Mapping[str, float]) -> Sequence[float | None]:
        """What each reply takes with nothing cached."""
        if not (few_shot := self._learner.few_shot):
            return [None] * len(replies)
        if not (price := (engine := few_shot.engine).price):
            # A user's own engine may ask a server in a way of its own.
            is_free = type(engine).__module__.startswith("icl.") and not engine.remote
            return [0.0 if is_free else None] * len(replies)
        # A wrapper would add its probes to each label.
        prompted: Predictor = self._predictor
        while isinstance(prompted, PredictorWrapper):
            prompted = prompted.inner
        usages = [prompted.measure_usage([text], [prediction]) or Usage() for text, prediction in replies]
        # Our count of the tokens may be an estimate, so it is corrected by the requests that were billed.
        counted, spent, factor = sum(usages, Usage()), self.spending.summary(), 1.0
        requests, cost = (spent[key] - spent_before[key] for key in ("requests", "cost"))
        if requests and price.of(counted):
            factor = cost / (price.of(counted) * min(requests / counted.requests, 1))
        return [factor * price.of(usage) for usage in usages]


def _confidence(prediction: Prediction) -> float | None:
    value = prediction.probability
    if value is None and prediction.confidence is not None:
        value = math.exp(min(prediction.confidence, 0))
    return None if value is None or math.isnan(value) else float(value)
