"""Keeps the served model fitted to the bank's latest labels."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from icl.bank.bank import Bank, for_another_thread
from icl.bank.quality.status import Status
from icl.bank.store import BankStore
from icl.core.errors import IclError, notify
from icl.core.spending import CostTracker, billed_to
from icl.learners.model_loading import ModelSource, load_learner
from icl.learners.predictor import Predictor

#: A request waits this long for a fit to new labels. After that the last model answers meanwhile.
REFIT_WAIT_SECONDS = 3.0
#: A model is kept for each of the latest so many precisions that were asked for.
TARGETS_KEPT = 4

#: A precision and its confidence. None stands for the usual value.
PrecisionRequest = tuple[float | None, float | None]


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    labels: int


@dataclass
class _Slot:
    """The fits for one target. `version` is that of the store when the latest began."""

    version: int
    deadline: float
    latest: Future[Fitted]
    last_good: Fitted | None = None

    def is_due(self, version: int) -> bool:
        """Whether to fit again: for new labels, or a while after a failure, which may have passed."""
        if not self.latest.done():
            return False
        return self.version != version or bool(self.latest.exception() and time.monotonic() > self.deadline)


class ServedModel:
    """Only one thread at a time may call `fitted`. The fits run in threads of their own, one at a time."""

    def __init__(
        self, bank: Bank, model: ModelSource | None, settings: Mapping[str, Any], max_cost: float | None
    ) -> None:
        self._bank, self._status_bank = for_another_thread(bank), for_another_thread(bank)
        self._store = BankStore(bank.path)
        # Loaded once, so that a language model's weights outlive each fit.
        self._model = model and load_learner(model, **settings)
        self._settings = {} if model else settings
        self._name = model
        #: One limit for the server's whole life.
        self.cost_tracker = CostTracker(max_cost)
        self._slots: dict[PrecisionRequest, _Slot] = {}
        self._fitting, self._measuring = threading.Lock(), threading.Lock()

    def fitted(self, target: PrecisionRequest, *, can_wait: bool) -> Fitted:
        """Raises IclError if no fit has worked."""
        try:
            self._store.refresh()
        except IclError as error:
            # As in the middle of a merge. The model that is fitted still works.
            notify(f"New labels are not picked up. {error}")
        slot = self._slots.pop(target, None)
        if slot and slot.latest.done() and not slot.latest.exception():
            slot.last_good = slot.latest.result()
        elif slot and slot.latest.done() and slot.last_good:
            notify(f"New labels are not picked up. {slot.latest.exception()}")
        if slot is None or slot.is_due(self._store.version):
            deadline, last_good = time.monotonic() + REFIT_WAIT_SECONDS, slot.last_good if slot else None
            slot = _Slot(self._store.version, deadline, _in_thread(lambda: self._fit(target)), last_good)
        self._slots = dict([*self._slots.items(), (target, slot)][-TARGETS_KEPT:])
        if slot.last_good is None:
            return slot.latest.result()
        if can_wait:
            wait([slot.latest], max(0, slot.deadline - time.monotonic()))
            if slot.latest.done() and slot.version != self._store.version:
                return self.fitted(target, can_wait=time.monotonic() < slot.deadline)
        has_new = slot.latest.done() and not slot.latest.exception()
        return slot.latest.result() if has_new else slot.last_good

    def status(self) -> Status:
        with self._measuring, billed_to(self.cost_tracker):
            status = self._status_bank.status(self._model, **self._settings)
        if status.estimate and isinstance(self._name, str):
            status.estimate["model"] = self._name
        return status

    def _fit(self, target: PrecisionRequest) -> Fitted:
        precision, confidence = target
        with self._fitting, billed_to(self.cost_tracker):
            predictor = self._bank.predictor(
                self._model, precision=precision, confidence=confidence, **self._settings
            )
            return Fitted(predictor, len(getattr(predictor, "demonstrations", self._bank.demonstrations)))


def _in_thread(fit: Callable[[], Fitted]) -> Future[Fitted]:
    """An executor's threads would keep the program from ending until a long fit has."""
    future: Future[Fitted] = Future()

    def run() -> None:
        try:
            future.set_result(fit())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
