"""Picks texts ahead of the annotators, in the background, so that no one waits for the model."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from icl.bank.bank import Bank, embedder_of
from icl.bank.defaults import chosen_method, usual_method
from icl.bank.fitting import labels_to_learn_from, teachers_answers
from icl.bank.formats import RESERVED_SECONDS
from icl.bank.holdout import holdout_order, reserved_rows
from icl.bank.log.classes import require_class
from icl.bank.quality.finding import likely_left
from icl.bank.rounds import RoundRequest, selection_state
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.errors import IclError, notify
from icl.core.records import Example
from icl.core.registry import name_of
from icl.core.spending import CostTracker, billed_to
from icl.learners.labelled_set import ModelLabel
from icl.selection.find import Find
from icl.selection.loop import selection_rounds
from icl.selection.registry import METHODS, load_selector
from icl.selection.selector import Selector
from icl.selection.state import SelectionState

#: So many are picked at a time. People use the first few, and the rest only if they outrun the next picks.
PICKS = 100
#: Random texts, for a program that outruns even those.
SPARES = 2000
#: More hold-out labels than this add little to an estimate.
MAX_HOLDOUT = 500
#: How often it looks for labels from other processes.
POLL_SECONDS = 2.0
_log = logging.getLogger("icl.server")


@dataclass(frozen=True)
class Picks:
    """Each is in the order in which to offer it. Some of the texts may have been answered since."""

    chosen: Sequence[Example] = ()
    spares: Sequence[Example] = ()
    #: Drawn at random before any pick, since the texts that picks leave over are the easy ones.
    holdout: Sequence[Example] = ()
    #: The batch of each reserved text, by `Example.key`. A batch's texts join the hold-out in this order.
    reserve: Mapping[str, int] = field(default_factory=dict)
    #: Why nothing can be picked.
    problem: str | None = None
    pool_digest: str = ""


@dataclass(frozen=True)
class Hunt:
    """The texts that are likeliest to have one class, as of a `version` of the picker's store."""

    version: int
    chosen: Sequence[Example] = ()
    #: See `Round.left`.
    left: Mapping[str, Any] | None = None
    problem: str | None = None


class Picker:
    def __init__(
        self, bank: Bank, method: str | None, holdout_share: float, cost_tracker: CostTracker
    ) -> None:
        self._cost_tracker = cost_tracker
        self._store, self._embedder = BankStore(bank.path), embedder_of(bank)
        own = self._store.manifest.method
        if not method and own and (own.model or own.name not in METHODS):
            method = usual_method(self._store.task)
            notify(
                f"The page picks with {method}, since the bank's method {own.name} needs a model or your "
                "code. Run `icl select` for that one; the page shows its picks."
            )
        chosen, settings, _ = chosen_method(self._store.manifest, method or None, {})
        selector, method = load_selector(chosen, **settings), name_of(chosen)
        if selector.needs_model:
            raise IclError(
                f"{method} waits for a model between rounds. Run `icl select`; the page shows its picks."
            )
        self._request = RoundRequest(PICKS, selector, method)
        self.holdout_share = holdout_share
        #: None until the first are ready.
        self.picks: Picks | None = None
        #: Those that are ready, by their class's id.
        self.hunts: dict[str, Hunt] = {}
        #: For each annotator who hunts: the class's id, and when they last asked.
        self._hunters: dict[str, tuple[str, float]] = {}
        self._pool: StoredPool | None = None
        self._pool_digest = ""
        self._version = -1
        #: The models' labels that the picks learn from, and what they were read at.
        self._model_labels: tuple[object, dict[str, list[ModelLabel]]] = None, {}
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    @property
    def is_behind(self) -> bool:
        """Whether the pool had more texts than the latest picks hold, so that more are coming."""
        return bool(self.picks and not self.picks.problem and len(self.picks.spares) >= SPARES)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._wanted.set()

    def hunt_for(self, annotator: str, class_id: str) -> Hunt | None:
        """Starts or continues their hunt, and returns it once it is ready. An empty id ends it."""
        if class_id:
            self._hunters[annotator] = class_id, time.monotonic()
        else:
            self._hunters.pop(annotator, None)
        return self.hunts.get(class_id)

    def is_hunting(self, annotator: str) -> bool:
        return annotator in self._hunters

    def close(self, seconds: float) -> None:
        self._closed.set()
        self.wake()
        self._thread.join(seconds)

    def _work(self) -> None:
        while not self._closed.is_set():
            self._wanted.clear()
            try:
                self._store.refresh()
                if self._store.version != self._version:
                    with billed_to(self._cost_tracker):
                        self.picks = self._pick()
                    self._version = self._store.version
                self._update_hunts()
            except Exception as error:
                if not (self.picks and self.picks.problem == str(error)):
                    _log.warning(
                        "No new texts are picked. %s", error, exc_info=not isinstance(error, IclError)
                    )
                self.picks = replace(self.picks or Picks(), problem=str(error))
            self._wanted.wait(POLL_SECONDS)

    def _pick(self) -> Picks:
        known, last, pool = self._store.state.by_text, self.picks, self._current_pool()
        # Without a model, new labels change no pick.
        if last and last.pool_digest == self._pool_digest and not self._request.selector.can_use_model:
            unused = sum(example.key not in known for example in last.chosen)
            if unused > PICKS // 2:
                return replace(last, problem=None)
        size = min(MAX_HOLDOUT, round(self.holdout_share * len(pool.imported_examples)))
        holdout = holdout_order(self._store, pool)[: max(size - len(self._store.state.holdout), 0)].tolist()
        reserved = reserved_rows(pool).tolist()
        state = selection_state(self._store, pool, self._with_model_labels(self._request), None)
        state = replace(state, excluded=[*state.excluded, *holdout, *reserved])
        # What the hold-out does not need of the reserve comes when nothing else is left. The texts on
        # people's screens come last, in case they are left there.
        unneeded = [row for row in np.setdiff1d(reserved, holdout) if pool.examples[row].key not in known]
        spares = [*state.shuffled(), *unneeded][:SPARES]
        spares += [row for row in state.labelled if pool.examples[row].key not in known]
        chosen_texts, spare_texts, holdout_texts, reserve = (
            [pool.examples[row] for row in rows]
            for rows in (_first_round(self._request.selector, state), spares, holdout, reserved)
        )
        batches = self._store.pool_files().read_batches().of(reserve).tolist()
        return Picks(
            chosen_texts,
            spare_texts,
            holdout_texts,
            {example.key: batch for example, batch in zip(reserve, batches, strict=True)},
            pool_digest=self._pool_digest,
        )

    def _update_hunts(self) -> None:
        """A hunt that fails stops no other picks."""
        hunters = self._hunters.copy().values()
        wanted = {class_id for class_id, since in hunters if time.monotonic() - since < RESERVED_SECONDS}
        self.hunts = {class_id: hunt for class_id, hunt in self.hunts.items() if class_id in wanted}
        for class_id in wanted:
            if class_id not in self.hunts or self.hunts[class_id].version != self._store.version:
                try:
                    self.hunts[class_id] = self._hunt(class_id)
                except Exception as error:
                    _log.warning("The hunt failed. %s", error, exc_info=not isinstance(error, IclError))
                    self.hunts[class_id] = Hunt(self._store.version, problem=str(error))

    def _hunt(self, class_id: str) -> Hunt:
        store, pool, picks = self._store, self._current_pool(), self.picks or Picks()
        name = require_class(store.task, store.state.classes.name_of(class_id))
        request = RoundRequest(PICKS, Find(name), "find", find=name)
        state = selection_state(store, pool, self._with_model_labels(request), None)
        # Only a text of the reserve can still join the hold-out once it is picked.
        spared = [pool.row_by_text[one.key] for one in picks.holdout if one.key not in picks.reserve]
        rows = _first_round(request.selector, replace(state, excluded=[*state.excluded, *spared]))
        return Hunt(store.version, [pool.examples[row] for row in rows], likely_left(store, pool, name))

    def _with_model_labels(self, request: RoundRequest) -> RoundRequest:
        """They are read again only when they change. Else each new hold-out row would cost a long fit."""
        store = self._store
        events = [one.event for answers in teachers_answers(store).values() for one in answers]
        if (version := (store.state.classes.version, events)) != self._model_labels[0]:
            self._model_labels = version, labels_to_learn_from(store)
        return replace(request, model_labels=self._model_labels[1])

    def _current_pool(self) -> StoredPool:
        pool, digest = self._pool, self._store.manifest.pool.digest
        is_stale = pool is not None and not self._store.state.by_text.keys() <= pool.row_by_text.keys()
        if pool is None or is_stale or digest != self._pool_digest:
            pool = self._pool = StoredPool(self._store, self._embedder)
            self._pool_digest = digest
        return pool


def _first_round(selector: Selector, state: SelectionState) -> list[int]:
    return next(selection_rounds(selector, state, min(PICKS, int(state.available.sum()))), [])
