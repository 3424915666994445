"""What a server predicts with: a saved model, or one that is kept fitted to a bank's latest labels."""

import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from icl.bank.bank import Bank, for_another_thread
from icl.bank.quality.status import Status
from icl.bank.store import BankStore
from icl.core.errors import IclError, notify
from icl.core.spending import CostTracker, billed_to
from icl.learners.model_loading import ModelSource, load_learner
from icl.learners.validated import ValidatedPredictor
from icl.metrics.thresholds import PrecisionTarget

#: A request waits this long for a fit to new labels. After that the last model answers meanwhile.
REFIT_WAIT_SECONDS = 3.0
#: The thresholds of the latest so many precisions are kept.
TARGETS_KEPT = 16

_ByTarget = Callable[[PrecisionTarget | None], ValidatedPredictor]


class ServedModel:
    def __init__(self, predictor: ValidatedPredictor | None, max_cost: float | None) -> None:
        #: One limit for the server's whole life.
        self.cost_tracker = CostTracker(max_cost)
        self._by_target = predictor and _by_target(predictor)

    def predictor(self, target: PrecisionTarget | None, *, can_wait: bool) -> ValidatedPredictor:
        assert self._by_target
        return self._by_target(target)


class ServedBank(ServedModel):
    """A request that finds new labels starts a fit in the background, which swaps in the finished predictor.

    Only one thread at a time may call `predictor`. `target` is the server's own, which each fit prepares.
    """

    def __init__(
        self,
        bank: Bank,
        model: ModelSource | None,
        settings: Mapping[str, Any],
        max_cost: float | None,
        target: PrecisionTarget | None,
    ) -> None:
        super().__init__(None, max_cost)
        self._bank, self._status_bank = for_another_thread(bank), for_another_thread(bank)
        self._store = BankStore(bank.path)
        # Loaded once, so that a language model's weights outlive each fit.
        self._model = model and load_learner(model, **settings)
        self._settings = {} if model else settings
        self._name, self._target = model, target
        self._measuring, self._changed = threading.Lock(), threading.Condition()
        #: The store's version that the latest fit is for, and until when requests wait for that fit.
        self._version, self._deadline = -1, 0.0
        self._is_fitting = False
        self._error: Exception | None = None

    def predictor(self, target: PrecisionTarget | None, *, can_wait: bool) -> ValidatedPredictor:
        """Raises if no fit has worked."""
        try:
            self._store.refresh()
        except IclError as error:
            # As in the middle of a merge. The model that is fitted still works.
            notify(f"New labels are not picked up. {error}")
        with self._changed:
            # A failure may have passed after a while.
            if self._version != self._store.version or (self._error and time.monotonic() > self._deadline):
                self._start_fit()
            if self._by_target is None:
                self._changed.wait_for(lambda: self._by_target or not self._is_fitting)
            elif can_wait:
                self._changed.wait_for(lambda: not self._is_fitting, self._deadline - time.monotonic())
            if self._by_target is None and self._error:
                raise self._error
        return super().predictor(target, can_wait=can_wait)

    def status(self) -> Status:
        with self._measuring, billed_to(self.cost_tracker):
            status = self._status_bank.status(self._model, **self._settings)
        if status.estimate and isinstance(self._name, str):
            status.estimate["model"] = self._name
        return status

    def _start_fit(self) -> None:
        self._version, self._error = self._store.version, None
        if not self._is_fitting:
            self._is_fitting, self._deadline = True, time.monotonic() + REFIT_WAIT_SECONDS
            # An executor's thread would keep the program from ending until a long fit has.
            threading.Thread(target=self._fit_until_current, daemon=True).start()

    def _fit_until_current(self) -> None:
        is_current = False
        while not is_current:
            version, by_target, error = self._version, self._by_target, None
            try:
                with billed_to(self.cost_tracker):
                    fitted = _by_target(self._bank.predictor(self._model, **self._settings))
                    fitted(self._target)
                by_target = fitted
            except Exception as failure:
                error = failure
                if by_target:
                    notify(f"New labels are not picked up. {error}")
            with self._changed:
                is_current = version == self._version
                self._by_target, self._error, self._is_fitting = by_target, error, not is_current
                self._changed.notify_all()


def _by_target(predictor: ValidatedPredictor) -> _ByTarget:
    return lru_cache(TARGETS_KEPT)(predictor.with_precision)
