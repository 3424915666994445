"""Whether a bank's labels are enough."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from icl.bank.checkpoint_store import BankCheckpoints
from icl.bank.pool import has_pool, load_pool
from icl.bank.store import Store
from icl.core.errors import notify
from icl.learners.base import LabelledSet, Learner
from icl.learners.embedding import NearestNeighbours
from icl.metrics.intervals import wilson_interval
from icl.metrics.matching import example_score
from icl.retrieval.graph import nearest_cosines
from icl.retrieval.space import EmbeddingSpace

#: The cosine, after centring, from which two texts count as near.
NEAR = 0.5
#: The share of the neighbours' vote that another class needs for a label to be doubted.
DOUBT = 0.7


@dataclass(frozen=True)
class Status:
    """`labelled` and `classes` count demonstrations, and so leave the hold-out aside."""

    labelled: int
    pending: int
    skipped: int
    holdout: int
    rounds: int
    pool: int
    classes: dict[str, int]
    missing_classes: list[str]
    coverage: dict[str, float] | None
    disagreements: list[dict[str, Any]]
    estimate: dict[str, Any] | None


def bank_status(store: Store, space: EmbeddingSpace, model: str | None, learner: Learner | None) -> Status:
    labelled = LabelledSet(
        store.task,
        space,
        store.labelled(),
        checkpoints=BankCheckpoints(store.path),
        pipeline=store.manifest.pipeline,
    )
    counts = Counter(demo.output for demo in labelled.demonstrations)
    return Status(
        labelled=len(labelled.demonstrations),
        pending=len(store.pending()),
        skipped=sum(answer.skipped for answer in store.answers.values()),
        holdout=len(store.labelled(holdout=True)),
        rounds=len(store.rounds),
        pool=store.manifest.pool.rows,
        classes={label: counts[label] for label in store.task.labels},
        missing_classes=[label for label in store.task.labels if not counts[label]],
        coverage=_coverage(store, labelled),
        disagreements=_disagreements(labelled),
        estimate=_estimate(store, labelled, model, learner) if learner else None,
    )


def _coverage(store: Store, labelled: LabelledSet) -> dict[str, float] | None:
    if not labelled.demonstrations or not has_pool(store):
        return None
    demo = labelled.space.embed([demo.example for demo in labelled.demonstrations])
    nearest = nearest_cosines(labelled.space.embed(load_pool(store)), demo)
    return {"near": float((nearest >= NEAR).mean()), "mean_cosine": float(nearest.mean())}


def _disagreements(labelled: LabelledSet) -> list[dict[str, Any]]:
    """Labels that their near neighbours outvote, the most clearly outvoted first."""
    demo = labelled.demonstrations
    if not labelled.task.labels or len(demo) < 2:
        return []
    examples = [one.example for one in demo]
    vectors = dict(zip((example.id for example in examples), labelled.space.embed(examples), strict=True))
    votes = NearestNeighbours(smooth=False).fit(labelled).predict(examples, leave_out_same=True)
    doubted = [
        {
            "id": one.example.id,
            "text": one.example.text,
            "label": one.output,
            "neighbours_say": vote.output,
            "share": vote.probabilities[vote.output],
        }
        for one, vote in zip(demo, votes, strict=True)
        if vote.probabilities
        and vote.output is not None
        and vote.output != one.output
        and vote.probabilities[vote.output] >= DOUBT
        and np.dot(vectors[one.example.id], vectors[vote.demonstration_ids[-1]]) >= NEAR
    ]
    return sorted(doubted, key=lambda row: row["share"], reverse=True)


def _estimate(store: Store, labelled: LabelledSet, model: str | None, learner: Learner) -> dict[str, Any]:
    """Only ever on the hold-out: chosen examples are not a random sample."""
    held = store.labelled(holdout=True)
    predictions = learner.fit(labelled).predict([row.example for row in held], leave_out_same=True)
    task = store.task
    pairs = zip(predictions, held, strict=True)
    value = fmean(
        example_score(task.matcher, prediction.output, task.accepted(row.output)) for prediction, row in pairs
    )
    if failures := Counter(prediction.status for prediction in predictions if prediction.status != "ok"):
        listed = ", ".join(f"{count} {status}" for status, count in failures.items())
        notify(f"Some hold-out rows have no output, and count as wrong: {listed}.")
    if cut := sum(prediction.shortened or prediction.cut_off for prediction in predictions):
        notify(f"{cut} hold-out rows had their query shortened, or their output cut off.")
    low, high = wilson_interval(value, len(held))
    # A bank has no databases, and no whole dialogues.
    metric = "exact_match" if task.state or task.output_as == "sql" else task.metric
    digests = {round.pool_digest for round in store.rounds if round.holdout}
    return {
        "model": model,
        "metric": metric,
        "value": value,
        "low": low,
        "high": high,
        "n": len(held),
        "unanswered": len(store.holdout_keys) - len(held),
        "from_earlier_pool": bool(digests - {store.manifest.pool.digest}),
    }
