"""Runs a bank's model under a cost limit, keeps a record of what it spends, and forecasts that."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from icl.bank.predicting import ROWS_AT_ONCE
from icl.bank.quality.holdout_scores import leftovers_caveat
from icl.bank.store import BankStore
from icl.core.errors import IclError, notify
from icl.core.records import Example
from icl.core.spending import CostTracker, Usage, billed_to
from icl.core.spending_file import SpendingFile
from icl.core.values import plain_numbers
from icl.learners.abstention import Abstaining, explain_no_promise
from icl.learners.billing import Billed, asks_server, limit_would_lose_replies, notify_if_uncovered
from icl.learners.labelled_set import LabelledSet
from icl.learners.learner import Learner
from icl.learners.model_loading import ModelSource, load_learner
from icl.learners.predictor import Predictor
from icl.metrics.thresholds import PrecisionTarget


@contextmanager
def recorded_spending(store: BankStore, max_cost: float | None) -> Iterator[CostTracker]:
    """The block's requests count against the limit, and go into the bank's spending.json."""
    cost_tracker = CostTracker(plain_numbers(max_cost))
    cost_tracker.save_with(SpendingFile(store.path).save)
    with billed_to(cost_tracker):
        yield cost_tracker


def require_cap_holds(learner: Learner | None) -> None:
    """Under a cost limit, says what the limit cannot cover, and refuses what a stop would lose."""
    if learner is None:
        return
    notify_if_uncovered([learner])
    if limit_would_lose_replies(learner):
        raise IclError("With `cache: false`, a stop at the cost limit would lose paid replies.")


def billed_predictor(
    store: BankStore,
    labelled: LabelledSet,
    model: ModelSource,
    settings: Mapping[str, Any],
    max_cost: float | None,
    target: PrecisionTarget | None,
) -> Predictor:
    """With a `target`, it abstains where it cannot meet that."""
    with recorded_spending(store, max_cost) as cost_tracker:
        learner = _checked_learner(labelled, model, settings)
        if target and not (
            learner.gives_confidence
            and (labelled.task.output_type.has_tags or "probabilities" in learner.gives(labelled.task))
        ):
            raise IclError(
                "precision needs a model that gives probabilities, and for this task this one gives none."
            )
        predictor = learner.fit(labelled)
        if target:
            predictor = _abstaining(predictor, labelled, store, target)
    return (
        Billed(predictor, labelled, cost_tracker)
        if asks_server(learner) or max_cost is not None
        else predictor
    )


def _abstaining(
    predictor: Predictor, labelled: LabelledSet, store: BankStore, target: PrecisionTarget
) -> Predictor:
    holdout = store.state.answered_holdout()
    abstaining = Abstaining(predictor, labelled, holdout, target)
    if abstaining.rule.min_reliability is None:
        notify(
            "Nothing is promised, so every row is abstained. "
            f"{explain_no_promise(abstaining.rule, target, len(holdout))}"
        )
        return abstaining
    if pending := len(store.state.holdout) - len(holdout):
        notify(
            f"{pending} hold-out rows are still pending. If those are the hard ones, "
            "the precision will be lower."
        )
    if caveat := leftovers_caveat(store):
        notify(caveat)
    if store.has_holdout_of_earlier_pool:
        notify(
            "The hold-out was drawn from an earlier pool, so the precision holds for queries like that one."
        )
    return abstaining


def forecast_predictions(
    labelled: LabelledSet, model: ModelSource, settings: Mapping[str, Any], queries: Iterable[Example]
) -> dict[str, Any]:
    """Counts the requests that are not cached. A query that comes twice is sent once."""
    rows, total, counted = 0, Usage(), set[str]()
    with billed_to(CostTracker(is_dry_run=True)):
        learner = _checked_learner(labelled, model, settings)
        engines = learner.prompted_engines()
        predictor = learner.fit(labelled) if engines else None
        stream = iter(queries)
        while batch := list(islice(stream, ROWS_AT_ONCE)):
            rows += len(batch)
            asked = [query for query in batch if query.text.strip()]
            usages = predictor.forecast_usage(asked, [None] * len(asked)) if predictor and asked else {}
            total = sum((usages[key] for key in usages.keys() - counted), total)
            counted |= usages.keys()
    price = engines[0].price if engines else None
    cost = price.at_most(total) if price else None
    return {
        "rows": rows,
        **total.totals(),
        "cost": cost,
        "cost_if_cached": price.of(total) if price else None,
        "counting": engines[0].counting if engines else None,
    }


def _checked_learner(labelled: LabelledSet, model: ModelSource, settings: Mapping[str, Any]) -> Learner:
    learner = load_learner(model, **settings)
    learner.check(labelled.task)
    require_cap_holds(learner)
    return learner
