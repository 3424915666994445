"""Choosing the next examples to label, with the selectors that studies use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from icl.bank.checkpoint_store import BankCheckpoints
from icl.bank.formats import Item, RoundRecord
from icl.bank.pool import load_pool
from icl.bank.sheets import write_sheet
from icl.bank.store import Round, Store
from icl.bank.vectors import bank_space, stored_mean
from icl.core.errors import IclError, notify
from icl.core.files import write_json
from icl.core.hashing import generator
from icl.core.records import Example
from icl.learners.base import LabelledSet, Learner
from icl.learners.registry import backbone_of, load_learner
from icl.retrieval.embedder import Embedder
from icl.selection.acquisition import AcquisitionModel
from icl.selection.loop import SelectionState, Selector, ask, capped, require_able
from icl.selection.pool import TextPool

HOLDOUT = "hold-out"


class Holdout(Selector):
    """Uniform among the texts not yet offered, in an order that no `random` round shares."""

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        draw = generator(state.seed, HOLDOUT, len(state.excluded)).permutation(state.available.nonzero()[0])
        rows: list[int] = draw[:count].tolist()
        return rows


def selecting_learner(
    store: Store, method: str, selector: Selector, model: str | None, settings: dict[str, Any]
) -> Learner | None:
    if not selector.needs_model:
        if model or settings:
            raise IclError(f"The method {method} uses no model. Leave the model and its settings out.")
        return None
    if waiting := [example for example in store.pending() if example.key not in store.holdout_keys]:
        raise IclError(
            f"{method} learns from the labels so far, and {len(waiting)} examples are still pending. "
            "Label or skip these, then select again."
        )
    if model is None:
        if not store.task.labels:
            raise IclError(f"{method} needs a language model. Name one with --model.")
        model = selector.usual_model
        notify(f"{method} selects with {model}{backbone_of(model) or ''}. Use --model for another model.")
    learner = load_learner(model, **settings)
    learner.check(store.task)
    require_able(selector, method, learner, model, store.task)
    return learner


def bank_pool(store: Store, embedder: Embedder) -> tuple[TextPool, dict[str, int]]:
    """The pool, with the bank's examples that it lacks, and each text's first row."""
    examples = load_pool(store)
    keys = {example.key for example in examples}
    examples += [example for example in store.known() if example.key not in keys]
    rows = {example.key: row for row, example in reversed(list(enumerate(examples)))}
    return TextPool(examples, embedder, stored_mean(store)), rows


def choose(
    store: Store,
    embedder: Embedder,
    count: int,
    method: str,
    selector: Selector,
    learner: Learner | None,
    seed: int,
) -> tuple[list[Example], int]:
    """The picks, and how many more the method makes once they are labelled.

    Pending examples count as labelled, so that new picks keep away from them too.
    """
    pool, rows = bank_pool(store, embedder)
    labels = {rows[demo.example.key]: demo.output for demo in store.labelled()}
    pending = [rows[example.key] for example in store.pending() if example.key not in store.holdout_keys]
    covered = dict.fromkeys([*labels, *pending])
    excluded = [rows[example.key] for example in store.known() if rows[example.key] not in covered]
    last = next((round for round in reversed(store.rounds) if not round.holdout), None)
    resumed = bool(labels and last and last.method == method and last.remaining)
    state = SelectionState(pool, list(covered), labels, seed, excluded=excluded, resumed=resumed)
    if not state.available.any():
        raise IclError("Every text of the pool is labelled, pending or skipped. Add more with --pool.")
    count = capped(count, state)
    if learner:
        setting = LabelledSet(
            store.task,
            bank_space(store, embedder),
            (),
            checkpoints=BankCheckpoints(store.path, selecting=True),
        )
        state = replace(state, acquisition_model=AcquisitionModel(learner, pool, setting))
    picks = ask(selector, state, count)
    return [pool.examples[row] for row in picks], count - len(picks)


def offer(store: Store, examples: Sequence[Example], **facts: Any) -> Round:
    """The sheet comes first: the round exists only once its record does."""
    items = [Item(id=example.id, fields=dict(example.fields)) for example in examples]
    record = RoundRecord(pool=store.manifest.pool.digest, items=items, **facts)
    with store.locked():
        sheet = store.next_sheet()
        write_sheet(sheet, store.task, examples)
        write_json(sheet.with_suffix(".json"), record.model_dump(mode="json"))
        store.refresh()
    return store.rounds[-1]
