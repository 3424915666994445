"""Hands a bank's labels to the learners: what an open bank keeps in memory for that, and fitting a model."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from icl.bank.defaults import chosen_model, default_retrieval
from icl.bank.exchange.importer import PREDICTIONS
from icl.bank.log.events import Answer
from icl.bank.store import BankStore
from icl.bank.stored_embedder import change_embedder, open_embedder
from icl.bank.stored_pool import ServingPool, StoredPool
from icl.core.errors import notify
from icl.embedding.embedder import Embedder
from icl.embedding.encoders import EncoderSpec, find_encoder, names_class
from icl.learners.fewshot.prompting import prepare_retriever
from icl.learners.holdout import Holdout
from icl.learners.labelled_set import LabelledSet, ModelLabel
from icl.learners.model_loading import ModelSource
from icl.learners.validated import ValidatedPredictor, fit_predictor
from icl.retrieval.registry import RetrieverSpec, load_retriever
from icl.retrieval.retriever import PreparedRetriever

#: Leaving a share of the pool out of the hold-out's draw can shift a score by that share at most.
NOTABLE_PICKED_SHARE = 0.05


class LoadedBank:
    """Keeps things between calls, until the folder changes. `given_embedder` is that of `Bank.open`."""

    def __init__(self, store: BankStore, given_embedder: EncoderSpec | None) -> None:
        self._last_read = store
        self._given_embedder = given_embedder
        self._embedder_by_code: dict[str | None, Embedder] = {}
        self._serving: ServingPool | None = None
        self._retrievers: dict[str, PreparedRetriever] = {}

    def for_another_thread(self) -> "LoadedBank":
        """A copy that reads the folder for itself, so that its labels hold still. It shares the embedder."""
        other = LoadedBank(copy.copy(self._last_read), self._given_embedder)
        _ = self.embedder
        other._embedder_by_code = self._embedder_by_code
        return other

    @property
    def store(self) -> BankStore:
        """The bank's files as they are now."""
        self._last_read.refresh()
        return self._last_read

    @property
    def embedder(self) -> Embedder:
        """It is opened again if it is a class whose code has changed, as in a notebook."""
        given = self._given_embedder
        code = find_encoder(given).identity if isinstance(given, str) and names_class(given) else None
        if code not in self._embedder_by_code:
            self._embedder_by_code = {code: open_embedder(self.store, given)}
        return self._embedder_by_code[code]

    def change_embedder(self, spec: str) -> None:
        with self.store.locked("select"):
            change_embedder(self.store, spec)
        self._given_embedder = spec if names_class(spec) else None
        self._embedder_by_code = {}
        # This stores the demonstrations' vectors, for a copy that is shipped read-only.
        self.serving_pool()

    def stored_pool(self) -> StoredPool:
        return StoredPool(self.store, self.embedder)

    def serving_pool(self) -> ServingPool:
        store, embedder, pool = self.store, self.embedder, self._serving
        if pool is None or pool.version != store.version or pool.embedder is not embedder:
            pool = self._serving = ServingPool(store, embedder)
            self._retrievers = {}
        return pool

    def labelled_set(self, *, notify_if_empty: bool = True) -> LabelledSet:
        labelled = labelled_set(self.store, self.serving_pool())
        if notify_if_empty and not labelled.demonstrations:
            notify(
                "The bank has no demonstrations yet, only labels by models."
                if labelled.model_labels
                else "The bank has no labels yet."
            )
        return labelled

    def prepared_retriever(self, retrieval: RetrieverSpec, k: int) -> PreparedRetriever:
        """Binds a retriever to the demonstrations.

        One that is given by name keeps its index for later calls, since adapters ask query by query.
        """
        name = retrieval["name"] if isinstance(retrieval, Mapping) and "name" in retrieval else retrieval
        key = repr((retrieval, k))
        # This drops the retrievers if the labels have changed.
        self.serving_pool()
        if key in self._retrievers:
            return self._retrievers[key]
        labelled = self.labelled_set()
        space = labelled.retrieval_space(smooth=labelled.options.smooth)
        prepared = prepare_retriever(load_retriever(retrieval), labelled, space, room=k)
        if isinstance(name, str):
            self._retrievers[key] = prepared
        return prepared


def labelled_set(store: BankStore, pool: StoredPool) -> LabelledSet:
    return LabelledSet(
        store.task,
        pool,
        store.state.labelled(),
        checkpoints=store.checkpoints(),
        pipeline=store.manifest.pipeline,
        default_retrieval=default_retrieval(store.manifest),
        model_labels=labels_to_learn_from(store),
    )


def selecting_set(
    store: BankStore,
    pool: StoredPool,
    seed: int = 0,
    model_labels: Mapping[str, Sequence[ModelLabel]] | None = None,
) -> LabelledSet:
    """What a method's model is fitted to, with the labels so far as its demonstrations."""
    return LabelledSet(
        store.task,
        pool,
        (),
        seed,
        store.checkpoints(selecting=True),
        store.manifest.pipeline,
        model_labels=model_labels or labels_to_learn_from(store),
    )


def teachers_answers(store: BankStore) -> dict[str, list[Answer]]:
    """Predictions that name no model may be the bank's own, which would only confirm it."""
    return {model: answers for model, answers in store.state.model_answers().items() if model != PREDICTIONS}


def labels_to_learn_from(store: BankStore) -> dict[str, list[ModelLabel]]:
    """The teachers' labels, but for the hold-out and for texts that people have skipped."""
    state = store.state
    left_out = state.holdout | state.skipped
    by_model = {
        model: [
            ModelLabel(one.example(store.task, model), one.label, one.confidence)
            for one in answers
            if one.key not in left_out
        ]
        for model, answers in teachers_answers(store).items()
    }
    return {model: labels for model, labels in by_model.items() if labels}


def fit_to_bank(
    store: BankStore,
    labelled: LabelledSet,
    model: ModelSource | None,
    settings: Mapping[str, Any],
    max_cost: float | None,
) -> ValidatedPredictor:
    pool, record = labelled.pool, store.manifest.pool
    return fit_predictor(
        *chosen_model(store.manifest.model, store.task, model, settings),
        labelled,
        store.cost_tracker(max_cost),
        holdout_of(store),
        sample=pool.sample.texts if isinstance(pool, StoredPool) and pool.has_sample else None,
        id_column=record.id_column,
        kept_columns=record.keep,
    )


def leftovers_caveat(store: BankStore) -> str | None:
    if store.share_picked_before_holdout < NOTABLE_PICKED_SHARE:
        return None
    return (
        "Much of the hold-out was drawn from what picks had left over. "
        "Picks are often the hard texts, so the model may do worse on new ones than the hold-out suggests."
    )


def holdout_of(store: BankStore) -> Holdout:
    rows, caveats = store.state.answered_holdout(), []
    if pending := len(store.state.holdout) - len(rows):
        caveats.append(
            f"{pending} hold-out rows are still pending. "
            "If those are the hard ones, the precision will be lower."
        )
    if caveat := leftovers_caveat(store):
        caveats.append(caveat)
    if store.has_holdout_of_earlier_pool and not store.pool_files().batches.exists():
        caveats.append(
            "The hold-out was drawn from an earlier pool, so the precision holds for queries like that one."
        )
    return Holdout(rows, caveats, store.pool_files().read_batches())
