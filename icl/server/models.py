"""What a server predicts with: a saved model, or one that is kept fitted to a bank's latest labels."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from icl.bank.bank import Bank, for_another_thread
from icl.bank.quality.status import Status
from icl.bank.store import BankStore
from icl.core.errors import IclError, notify
from icl.core.spending import CostTracker, billed_to
from icl.learners.model_loading import ModelSource, load_learner
from icl.learners.recall import Promise
from icl.learners.validated import ValidatedPredictor
from icl.metrics.thresholds import PrecisionTarget

#: How often it looks for new labels while no request comes.
POLL_SECONDS = 1.0
#: A fit that failed is tried again after so long, since the cause may have passed.
RETRY_SECONDS = 3.0
#: The thresholds of the latest so many precisions are kept.
TARGETS_KEPT = 16
#: So many requests may wait for a status. Each takes one of the threads that also save answers.
MAX_WAITING_FOR_STATUS = 16


class BusyError(IclError):
    """Raised when too much is waiting already."""


class _Fit:
    """A predictor, and its copies for the precisions that were asked of it."""

    def __init__(self, predictor: ValidatedPredictor) -> None:
        self.predictor = predictor
        # Made now, so that no request waits for it, and the copies share it.
        _ = predictor.novelty
        self._usual = {None: predictor.with_precision(None), predictor.target: predictor}
        #: It is replaced and never changed, so any thread may read it.
        self.asked: Mapping[PrecisionTarget | None, ValidatedPredictor] = {}

    def ready(self, target: PrecisionTarget | None) -> ValidatedPredictor | None:
        return self._usual.get(target) or self.asked.get(target)

    def prepare(self, target: PrecisionTarget | None) -> ValidatedPredictor:
        if (predictor := self.ready(target)) is None:
            predictor = self.predictor.with_precision(target)
            self.asked = dict([*self.asked.items(), (target, predictor)][-TARGETS_KEPT:])
        return predictor


class ServedModel:
    def __init__(
        self, predictor: ValidatedPredictor | None, max_cost: float | None, promise: Promise = None
    ) -> None:
        #: One limit for the server's whole life.
        self.cost_tracker = CostTracker(max_cost)
        with billed_to(self.cost_tracker):
            self._fit = predictor and _Fit(predictor.with_promise(promise or predictor.promise))

    def ready(self, target: PrecisionTarget | None) -> ValidatedPredictor | None:
        """The predictor, if that takes no work."""
        return self._fit.ready(target) if self._fit else None

    def prepare(self, target: PrecisionTarget | None) -> ValidatedPredictor:
        """The predictor, which may take predicting the hold-out. One thread at a time may call it."""
        assert self._fit
        with billed_to(self.cost_tracker):
            return self._fit.prepare(target)

    def close(self) -> None:
        """Ends any work in the background."""


class ServedBank(ServedModel):
    """One background thread reads new labels, fits to them, and swaps in the finished predictor.

    `promise` is the server's own. The thread starts after the first fit, which `prepare` makes.
    """

    def __init__(
        self,
        bank: Bank,
        model: ModelSource | None,
        settings: Mapping[str, Any],
        max_cost: float | None,
        promise: Promise,
    ) -> None:
        super().__init__(None, max_cost)
        self._bank, self._status_bank = for_another_thread(bank), for_another_thread(bank)
        self._store = BankStore(bank.path)
        # Loaded once, so that a language model's weights outlive each fit.
        self._model = load_learner(model, **settings) if model else None
        self._settings = {} if model else settings
        few_shot = self._model.few_shot if self._model else None
        #: The language model that it asks on a server, for the page to say so.
        self.remote_model = few_shot.display_name if few_shot and few_shot.engine.remote else None
        self._name, self._promise = model, promise
        #: The store's version at the latest fit, and why and when that failed.
        self._version = -1
        self._error: Exception | None = None
        self._failed_at = 0.0
        self._asked, self._is_closed = threading.Event(), False
        self._measuring, self._status_places = threading.Lock(), threading.Semaphore(MAX_WAITING_FOR_STATUS)
        #: The latest status, and when its measuring began.
        self._status: tuple[Status, float] | None = None

    def ready(self, target: PrecisionTarget | None) -> ValidatedPredictor | None:
        self._asked.set()
        return super().ready(target)

    def prepare(self, target: PrecisionTarget | None) -> ValidatedPredictor:
        """Until a fit has worked, it fits, or raises why it cannot."""
        if self._fit is None:
            self._update(is_asked=True)
            if self._error:
                raise self._error.with_traceback(None)
            # An executor's thread would keep the program from ending until a long fit has.
            threading.Thread(target=self._keep_fitted, daemon=True).start()
        return super().prepare(target)

    def close(self) -> None:
        self._is_closed = True
        self._asked.set()

    def status(self) -> Status:
        """Requests that wait together share one measurement."""
        asked_at = time.monotonic()
        if not self._status_places.acquire(blocking=False):
            raise BusyError("The status is still being measured. Try again shortly.")
        try:
            with self._measuring, billed_to(self.cost_tracker):
                if self._status is None or self._status[1] <= asked_at:
                    start = time.monotonic()
                    self._status = self._status_bank.status(self._model, **self._settings), start
                status = self._status[0]
        finally:
            self._status_places.release()
        if status.estimate and isinstance(self._name, str):
            status.estimate["model"] = self._name
        return status

    def _keep_fitted(self) -> None:
        """A model that takes long or costs money to fit is not fitted again while no one uses it."""
        assert self._fit
        learner = self._fit.predictor.learner
        is_cheap = learner and learner.traits(self._fit.predictor.task).is_cheap
        while True:
            is_asked = self._asked.wait(POLL_SECONDS if is_cheap else None)
            self._asked.clear()
            if self._is_closed:
                return
            self._update(is_asked)

    def _update(self, is_asked: bool) -> None:
        try:
            last_seen = self._store.version
            self._store.refresh()
            # While labels pour in and no one predicts, the picks have better use for the processor.
            if not is_asked and self._store.version != last_seen:
                return
            is_retry_due = self._error and time.monotonic() > self._failed_at + RETRY_SECONDS
            if self._version != self._store.version or is_retry_due:
                self._version = self._store.version
                self._fit, self._error = self._new_fit(), None
        except Exception as error:
            # As in the middle of a merge. The model that is fitted still works.
            if self._fit and str(error) != str(self._error):
                notify(f"New labels are not picked up. {error}")
            self._error, self._failed_at = error, time.monotonic()

    def _new_fit(self) -> _Fit:
        """With the thresholds that requests have asked for, so that none of them waits for the hold-out."""
        with billed_to(self.cost_tracker):
            fit = _Fit(self._bank.predictor(self._model, **self._settings).with_promise(self._promise))
            for target in self._fit.asked if self._fit else ():
                # The request that wants it will get the error.
                with suppress(Exception):
                    fit.prepare(target)
        return fit
