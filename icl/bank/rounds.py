"""Picks a bank's next round of examples to label, and writes its sheet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from icl.bank.fitting import selecting_set
from icl.bank.formats import Item, RoundRecord, item_keys
from icl.bank.holdout import HOLDOUT as HOLDOUT
from icl.bank.holdout import RANDOM_METHODS, draw_holdout, rows_to_spare
from icl.bank.log.blinding import blinded, hidden_columns
from icl.bank.quality.annotators import assign
from icl.bank.quality.finding import likely_left
from icl.bank.records import Round
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.errors import IclError, notify
from icl.core.hashing import generator
from icl.core.registry import name_of
from icl.learners.labelled_set import ModelLabel
from icl.learners.learner import Learner, require_classes
from icl.learners.model_loading import ModelSource, load_learner
from icl.learners.registry import backbone_of
from icl.selection.loop import initial_state, selection_rounds
from icl.selection.selector import Selector, require_compatible
from icl.selection.state import SelectionState


class HoldoutSelector(Selector):
    """Shuffles the texts not yet offered, independently of the method `random`."""

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        order = generator(state.seed, HOLDOUT, len(state.excluded)).permutation(state.available.nonzero()[0])
        rows: list[int] = order[:count].tolist()
        return rows


@dataclass(frozen=True)
class RoundRequest:
    """The arguments of one `Bank.select`. `method` is the selector's name, and `settings` are its own."""

    count: int
    selector: Selector
    method: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    model: ModelSource | None = None
    model_settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    annotators: Sequence[str] = ()
    overlap: float = 0.0
    #: The class that is hunted for.
    find: str | None = None
    #: In place of those that the bank has now.
    model_labels: Mapping[str, Sequence[ModelLabel]] | None = None


def load_selecting_learner(store: BankStore, request: RoundRequest) -> Learner | None:
    """Loads the learner that the method consults. Returns None if it needs none, and none is named."""
    method, model = request.method, request.model
    if not request.selector.can_use_model and (model or request.model_settings):
        raise IclError(f"The method {method} uses no model. Leave the model and its settings out.")
    if not (request.selector.needs_model or model or request.model_settings):
        return None
    if request.selector.needs_model and (pending := store.state.pending(with_holdout=False)):
        raise IclError(
            f"{method} learns from the labels so far, and {len(pending)} examples are still pending. "
            "Label or skip these, then select again."
        )
    if model is None:
        if not store.task.output_type.has_labels:
            raise IclError(f"{method} needs a language model. Name one with --model.")
        model = request.selector.usual_model
        notify(f"{method} selects with {model}{backbone_of(model) or ''}. Use --model for another model.")
    learner = load_learner(model, **request.model_settings)
    require_classes(store.task)
    learner.check(store.task)
    require_compatible(request.selector, method, learner, name_of(model), store.task)
    return learner


def run_round(store: BankStore, pool: StoredPool, request: RoundRequest, learner: Learner | None) -> Round:
    state = selection_state(store, pool, request, learner)
    available = int(state.available.sum())
    if not available:
        raise IclError("Every text of the pool is labelled, pending or skipped. Add more with --pool.")
    is_holdout, joining, leftovers = isinstance(request.selector, HoldoutSelector), list[int](), 0
    rows = next(selection_rounds(request.selector, state, request.count))
    if is_holdout:
        shuffled = np.array(request.selector.propose(state, available))
        rows, joining, leftovers = draw_holdout(store, pool, shuffled, len(rows), request.seed)
    if joining:
        notify(
            f"The draw met {len(joining)} texts that were picked earlier. "
            "They join the hold-out, to keep it fair."
        )
    examples = [pool.examples[row] for row in rows]
    classes = store.state.classes
    record = RoundRecord(
        method=request.method,
        settings=dict(request.settings),
        model=None if request.model is None else name_of(request.model),
        seed=request.seed,
        pool=store.manifest.pool.digest,
        holdout=is_holdout,
        joining=[pool.examples[row].key for row in joining],
        leftovers=leftovers,
        remaining=min(request.count, available) - len(examples),
        items=[Item(**item_keys(example)) for example in examples],
        assigned=assign(examples, request.annotators, request.overlap, request.seed),
        reused_names={name: classes.id_of(name) for name in classes.reused_at},
        time=datetime.now(UTC).isoformat(),
    )
    with store.locked():
        store.add_rounds([record])
        added = store.rounds[-1]
    if hidden := hidden_columns(store.state):
        notify(f"People who label are not shown a model's answers, in {', '.join(sorted(hidden))}.")
        added = replace(added, examples=[blinded(example, hidden) for example in added.examples])
    return replace(added, left=likely_left(store, pool, request.find)) if request.find else added


def selection_state(
    store: BankStore, pool: StoredPool, request: RoundRequest, learner: Learner | None
) -> SelectionState:
    """Describes the bank to a selector, in rows of the pool.

    Pending examples count as labelled, so that new picks keep away from them too.
    """
    row_of = pool.row_by_text
    labels = {row_of[demo.example.key]: demo.output for demo in store.state.labelled()}
    pending = [row_of[example.key] for example in store.state.pending(with_holdout=False)]
    # What people have on the page is as good as pending.
    shown = [(row_of.get(one.key), one) for one in store.shown().values()]
    on_screens = {row: one.holdout for row, one in shown if row is not None and one.is_reserved}
    covered = dict.fromkeys([*labels, *pending, *(row for row, holdout in on_screens.items() if not holdout)])
    # What else the bank knows is skipped, or in the hold-out.
    excluded = [row_of[example.key] for example in store.state.known() if row_of[example.key] not in covered]
    excluded += [
        row for row in on_screens if row not in covered and pool.examples[row].key not in store.state.by_text
    ]
    last = next((earlier for earlier in reversed(store.rounds) if not earlier.holdout), None)
    resumed = bool(labels and last and last.method == request.method and last.remaining)
    state = initial_state(
        selecting_set(store, pool, request.seed, request.model_labels), request.selector, learner
    )
    state = replace(state, labelled=list(covered), labels=labels, excluded=excluded, resumed=resumed)
    if request.find or request.method in RANDOM_METHODS:
        return state
    spared = rows_to_spare(store, pool, np.flatnonzero(state.available), request.count)
    return replace(state, excluded=[*excluded, *spared])
