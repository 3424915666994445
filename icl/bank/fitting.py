"""Fits a model to a bank's labels, keeps a record of what it spends, and forecasts that."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from icl.bank.predicting import ROWS_AT_ONCE
from icl.bank.store import BankStore
from icl.bank.stored_pool import StoredPool
from icl.core.notebook import RecordList
from icl.core.records import Example
from icl.core.spending import CostTracker, Usage, billed_to
from icl.core.spending_file import SpendingFile
from icl.core.values import plain_numbers
from icl.learners.billing import require_cap_holds
from icl.learners.checkpoint_store import CheckpointStore
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import ModelSource, default_model, load_learner
from icl.learners.validated import Holdout, ValidatedPredictor, fit_predictor

#: Leaving a share of the pool out of the hold-out's draw can shift a score by that share at most.
NOTABLE_PICKED_SHARE = 0.05


def labelled_set(store: BankStore, pool: StoredPool) -> LabelledSet:
    return LabelledSet(
        store.task,
        pool,
        RecordList(store.state.labelled()),
        checkpoints=CheckpointStore(store.path),
        pipeline=store.manifest.pipeline,
    )


def recorded_spending(store: BankStore, max_cost: float | None) -> CostTracker:
    """A tracker with this limit, whose requests go into the bank's spending.json."""
    cost_tracker = CostTracker(plain_numbers(max_cost))
    cost_tracker.save_with(SpendingFile(store.path).save)
    return cost_tracker


def fit_to_bank(
    store: BankStore,
    labelled: LabelledSet,
    model: ModelSource | None,
    settings: Mapping[str, Any],
    max_cost: float | None,
) -> ValidatedPredictor:
    pool, record = labelled.pool, store.manifest.pool
    return fit_predictor(
        model,
        settings,
        labelled,
        recorded_spending(store, max_cost),
        _holdout(store),
        sample=pool.sample.texts if isinstance(pool, StoredPool) and pool.has_sample else None,
        id_column=record.id_column,
        kept_columns=record.keep,
    )


def leftovers_caveat(store: BankStore) -> str | None:
    if (share := store.share_picked_before_holdout) < NOTABLE_PICKED_SHARE:
        return None
    return (
        f"{share:.0%} of the pool had been picked before the hold-out was drawn. "
        "Picks are often the hard texts, so the model may do worse on new ones than the hold-out suggests."
    )


def _holdout(store: BankStore) -> Holdout:
    rows, caveats = store.state.answered_holdout(), []
    if pending := len(store.state.holdout) - len(rows):
        caveats.append(
            f"{pending} hold-out rows are still pending. "
            "If those are the hard ones, the precision will be lower."
        )
    if caveat := leftovers_caveat(store):
        caveats.append(caveat)
    if store.has_holdout_of_earlier_pool:
        caveats.append(
            "The hold-out was drawn from an earlier pool, so the precision holds for queries like that one."
        )
    return Holdout(rows, caveats)


def forecast_predictions(
    labelled: LabelledSet, model: ModelSource | None, settings: Mapping[str, Any], queries: Iterable[Example]
) -> dict[str, Any]:
    """Counts the requests that are not cached. A query that comes twice is sent once."""
    rows, total, counted = 0, Usage(), set[str]()
    with billed_to(CostTracker(is_dry_run=True)):
        learner = load_learner(default_model(labelled.task) if model is None else model, **settings)
        learner.check(labelled.task)
        require_cap_holds(learner)
        engine = learner.few_shot.engine if learner.few_shot else None
        predictor = learner.fit(labelled) if engine else None
        stream = iter(queries)
        while batch := list(islice(stream, ROWS_AT_ONCE)):
            rows += len(batch)
            asked = [query for query in batch if query.text.strip()]
            usages = predictor.forecast_usage(asked, [None] * len(asked)) if predictor and asked else {}
            total = sum((usages[key] for key in usages.keys() - counted), total)
            counted |= usages.keys()
    price = engine.price if engine else None
    cost = price.at_most(total) if price else None
    return {
        "rows": rows,
        **total.totals(),
        "cost": cost,
        "cost_if_cached": price.of(total) if price else None,
        "counting": engine.counting if engine else None,
    }
