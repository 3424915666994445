"""Picks texts ahead of the annotators, in the background, so that no one waits for the model."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from icl.bank.bank import Bank, embedder_of
from icl.bank.rounds import RoundRequest, default_method, selection_state
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.errors import IclError
from icl.core.hashing import generator
from icl.core.records import Example
from icl.core.spending import CostTracker, billed_to
from icl.selection.loop import selection_rounds
from icl.selection.registry import load_selector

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
    #: Why nothing can be picked.
    problem: str | None = None
    pool_digest: str = ""


class Picker:
    def __init__(
        self, bank: Bank, method: str | None, holdout_share: float, cost_tracker: CostTracker
    ) -> None:
        self._cost_tracker = cost_tracker
        self._store, self._embedder = BankStore(bank.path), embedder_of(bank)
        method = method or default_method(self._store.task)
        selector = load_selector(method)
        if selector.needs_model:
            raise IclError(
                f"{method} waits for a model between rounds. Run `icl select`; the page shows its picks."
            )
        self._request = RoundRequest(PICKS, selector, method)
        self.holdout_share = holdout_share
        #: None until the first are ready.
        self.picks: Picks | None = None
        self._pool: StoredPool | None = None
        self._pool_digest = ""
        self._version = -1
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
            except Exception as error:
                if not (self.picks and self.picks.problem == str(error)):
                    _log.warning(
                        "No new texts are picked. %s", error, exc_info=not isinstance(error, IclError)
                    )
                self.picks = replace(self.picks or Picks(), problem=str(error))
            self._wanted.wait(POLL_SECONDS)

    def _pick(self) -> Picks:
        known, last, pool = self._store.state.by_text, self.picks, self._pool
        is_same_pool = pool is not None and self._pool_digest == self._store.manifest.pool.digest
        if pool is None or not is_same_pool or not all(key in pool.row_by_text for key in known):
            pool = self._pool = StoredPool(self._store, self._embedder)
            self._pool_digest = self._store.manifest.pool.digest
        # Without a model, new labels change no pick.
        if last and is_same_pool and not self._request.selector.can_use_model:
            unused = sum(example.key not in known for example in last.chosen)
            if unused > PICKS // 2:
                return replace(last, problem=None)
        holdout = self._holdout_rows(pool)
        state = selection_state(self._store, pool, self._request, None)
        state = replace(state, excluded=[*state.excluded, *holdout])
        # The texts on people's screens come last, in case they are left there.
        on_screens = [row for row in state.labelled if pool.examples[row].key not in known]
        count = min(PICKS, int(state.available.sum()))
        chosen = next(selection_rounds(self._request.selector, state, count), [])
        spares, example_at = [*state.shuffled()[:SPARES], *on_screens], pool.examples.__getitem__
        chosen_texts, spare_texts, holdout_texts = (
            list(map(example_at, rows)) for rows in (chosen, spares, holdout)
        )
        return Picks(chosen_texts, spare_texts, holdout_texts, pool_digest=self._pool_digest)

    def _holdout_rows(self, pool: StoredPool) -> list[int]:
        """The same after a restart, since the order is fixed and no pick is ever taken from them."""
        state, examples = self._store.state, pool.imported_examples
        size = min(MAX_HOLDOUT, round(self.holdout_share * len(examples)))
        rows: list[int] = []
        for row in map(int, generator(0, "hold-out of the page").permutation(len(examples))):
            if len(rows) == size:
                break
            key = examples[row].key
            if pool.first_copy[row] == row and (key in state.holdout or key not in state.by_text):
                rows.append(row)
        return rows
