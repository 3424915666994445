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
from icl.core.spending import CostLimitError, CostTracker, billed_to, describe_spending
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
        texts = _next_texts(store, pool, labelled, name, total, max_cost)
        forecast = forecast_predictions(labelled, model, settings, texts, leave_out_same=True)
        return replace(_standing(store, name), remaining=len(texts), forecast=forecast)
    # A second process would pay for the same texts.
    with store.locked("teach"):
        labelled, spending = _for_teacher(store, pool), store.cost_tracker(max_cost)
        texts = _next_texts(store, pool, labelled, name, total, max_cost)
        outcomes: Counter[str] = Counter()
        try:
            if texts:
                with billed_to(spending):
                    _Teacher(store, labelled, model, settings, name, spending, outcomes).label(texts)
        except CostLimitError:
            pass
        except (IclError, KeyboardInterrupt):
            if added := outcomes["added"]:
                notify(f"{added:,} new labels are in the bank. The same command goes on from there.")
            raise
        finally:
            if any((spent := spending.summary()).values()):
                progress.log(describe_spending(spent))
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


def _asked(store: BankStore, name: str) -> set[str]:
    state = store.state
    return {one.key for one in state.model_answers().get(name, ())} | state.model_refusals(name).keys()


def _peoples_texts(store: BankStore) -> dict[str, Example]:
    """Those that people have labelled or were offered, in an order of which any start is a fair sample."""
    state = store.state
    return {key: state.by_text[key] for key in sorted(state.by_text.keys() - state.skipped, key=digest)}


def _standing(store: BankStore, name: str) -> Taught:
    asked, peoples = _asked(store, name), _peoples_texts(store)
    uncompared = len(peoples.keys() - asked)
    return Taught(
        model=name,
        labels=len(store.state.model_answers().get(name, ())),
        asked=len(asked),
        uncompared=uncompared,
        n_to_catch_up=max(len(asked) + uncompared, 2 * len(peoples) - 1) if uncompared else len(asked),
    )


def _next_texts(
    store: BankStore,
    pool: StoredPool,
    labelled: LabelledSet,
    name: str,
    total: int | None,
    max_cost: float | None,
) -> list[Example]:
    """People's texts and the pool's take turns, so that neither uses up a small count or cost limit."""
    asked, peoples, known = _asked(store, name), _peoples_texts(store), store.state.by_text
    if total is None:
        usual = max(DEFAULT_TOTAL, _standing(store, name).n_to_catch_up)
        total = usual if max_cost is None else len(asked) + len(pool.examples)
    if total <= len(asked):
        return []
    # No row is given as taken. That would change the picks after a kill, and waste the cached replies.
    picks = (pool.examples[row] for row in rows_to_teach(labelled, (), total + len(known)))
    new_picks = [one for one in picks if one.key not in asked and one.key not in known]
    new_peoples = [one for key, one in peoples.items() if key not in asked]
    compared = len(peoples) - len(new_peoples)
    turns = [*enumerate(new_peoples, compared), *enumerate(new_picks, len(asked) - compared)]
    return [text for _, text in sorted(turns, key=lambda turn: turn[0])][: total - len(asked)]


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
        fitted = fit_predictor(self.model, self.settings, self.labelled, self.spending)
        assert fitted.learner
        self._learner, self._predictor = fitted.learner, fitted.inner

    def label(self, texts: Sequence[Example]) -> None:
        is_new = self.name not in self.store.state.model_answers()
        starts = [0, *range(TRIAL_CHUNK if is_new else CHUNK, len(texts), CHUNK)]
        with progress.bar("Labelling", len(texts), logged=True) as advance:
            for start, end in zip(starts, [*starts[1:], len(texts)], strict=True):
                last = self._label_chunk(texts[start:end])[-1]
                advance(end - start)
                if is_new and not self.outcomes["added"] and end < len(texts):
                    raise IclError(f"{self.name} gave no label for its first {end} texts. The last: {last!r}")

    def _label_chunk(self, texts: Sequence[Example]) -> Sequence[Prediction]:
        try:
            predictions = self._predictor.predict(texts, leave_out_same=True)
        except (IclError, KeyboardInterrupt) as stop:
            # Only a server can be kept from answering what is not cached.
            if isinstance(stop, CostLimitError) or asks_server(self._learner):
                cached = [
                    (one, predict_from_cache(self._predictor, one, leave_out_same=True)) for one in texts
                ]
                self._record([pair for pair in cached if pair[1].status != "error"])
            raise
        report_failed_rows([one.id for one in texts], predictions)
        self._record(list(zip(texts, predictions, strict=True)))
        return predictions

    def _record(self, replies: Sequence[tuple[Example, Prediction]]) -> None:
        answers = [self._answer(*pair) for pair in replies if pair[1].status not in ("error", "too_long")]
        with self.store.locked():
            if not self.labelled.task.classes.keys() <= self.store.task.classes.keys():
                raise IclError("A class was renamed while the model was labelling.")
            self.store.record(answers)
        self.outcomes.update("invalid" if one.skipped else "added" for one in answers)
        self.outcomes["failed"] += len(replies) - len(answers)

    def _answer(self, text: Example, prediction: Prediction) -> Answer:
        label = self._valid(prediction.output)
        return Answer.about(
            text,
            label,
            skipped=label is None,
            source="model",
            annotator=self.name,
            confidence=None if label is None else _confidence(prediction),
            cost=self._cost(text, prediction),
        )

    def _valid(self, output: Output | None) -> Output | None:
        """A user's own learner may give anything."""
        try:
            if output is not None:
                self.labelled.task.output_type.check_stored(output)
        except IclError:
            return None
        return output

    def _cost(self, text: Example, prediction: Prediction) -> float | None:
        if not (few_shot := self._learner.few_shot):
            return None
        if not (engine := few_shot.engine).price:
            # A user's own engine may ask a server in a way of its own.
            return 0.0 if type(engine).__module__.startswith("icl.") and not engine.remote else None
        # A wrapper would add its probes to each label.
        prompted: Predictor = self._predictor
        while isinstance(prompted, PredictorWrapper):
            prompted = prompted.inner
        usage = prompted.measure_usage([text], [prediction])
        return engine.price.of(usage) if usage else None


def _confidence(prediction: Prediction) -> float | None:
    value = prediction.probability
    if value is None and prediction.confidence is not None:
        value = math.exp(min(prediction.confidence, 0))
    return None if value is None or math.isnan(value) else float(value)
