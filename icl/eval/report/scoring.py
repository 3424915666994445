"""Computes a cell's scores and counts from its stored predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from icl.core.spending import Price, Usage
from icl.eval.report.records import CellSummary, Metric, PredictionCounts
from icl.eval.report.stored import PlannedCell, StoredCell, StoredPrediction, StoredRun
from icl.metrics import scores
from icl.metrics.sample import Values
from icl.tasks.task import Task


@dataclass(frozen=True)
class ScoredCell:
    """A finished cell's scores, without its predictions."""

    summary: CellSummary
    #: By metric: the score on the test sample, then on each resample. Lacks metrics that the rows can't give.
    values: Mapping[str, Values]
    group_scores: Values
    takes_whole_pool: bool
    initial: bool


def score_cell(run: StoredRun, cell: PlannedCell) -> ScoredCell:
    stored, sample = run.cell(cell), run.tests[cell.name.test_set].sample
    predictions = stored.predictions
    per_example = example_scores(run.manifest.task, predictions)

    def compute(metric: Metric) -> Values:
        if metric.is_external:
            return np.array(run.external_scores(cell, metric) or [None], float)
        if corpus_metric := run.manifest.task.output_type.corpus_metrics.get(metric.name):
            return corpus_metric(
                sample, [row.output for row in predictions], [row.gold for row in predictions]
            )
        if metric.name.startswith(scores.WORST_GROUP):
            return scores.worst_group(sample, per_example)
        if metric.name.startswith(scores.P10):
            return scores.tenth_percentile(sample, per_example)
        return scores.mean(sample, per_example)

    by_metric = {metric.name: compute(metric) for metric in run.manifest.metrics}
    return ScoredCell(
        summary=_summarize(run, cell, stored),
        values={name: values for name, values in by_metric.items() if not np.isnan(values[0])},
        group_scores=scores.by_group(sample, per_example)[0],
        takes_whole_pool=stored.labels == stored.pool,
        initial=cell.initial,
    )


def example_scores(task: Task, predictions: Sequence[StoredPrediction]) -> Values:
    """Each prediction's score, from 0 (wrong) to 1 (right)."""
    if task.output_type.needs_verifier:
        return np.array([row.stored_score for row in predictions])
    return np.array(
        task.example_scores([row.output for row in predictions], [row.gold for row in predictions])
    )


def _summarize(run: StoredRun, cell: PlannedCell, stored: StoredCell) -> CellSummary:
    model = run.manifest.models[cell.name.model]
    return CellSummary(
        name=cell.name,
        labels=stored.labels,
        counts=_count(stored.predictions, expects_shots=bool(cell.name.retrieval)),
        test_rows_in_pool=stored.test_rows_in_pool,
        requests=stored.requests,
        input_tokens=stored.input_tokens,
        output_tokens=stored.output_tokens,
        cost=_cost(stored, model.price),
        seconds=stored.seconds,
        selection=stored.selection,
        scoring=model.scoring,
        key=cell.key,
        against_pool=stored.against_pool,
    )


def _cost(cell: StoredCell, price: Price | None) -> float | None:
    if price is None:
        return None
    if cell.input_tokens is None or cell.output_tokens is None:
        raise ValueError("a cell of a priced model has no token counts")
    return price.of(Usage(input_tokens=cell.input_tokens, output_tokens=cell.output_tokens))


def _count(predictions: Sequence[StoredPrediction], *, expects_shots: bool) -> PredictionCounts:
    statuses = Counter(row.status for row in predictions)
    shots = [len(row.demonstration_ids) for row in predictions]
    return PredictionCounts(
        n=len(predictions),
        mean_shots=round(sum(shots) / len(predictions), 2) if expects_shots else 0,
        # An over-long query has no demonstrations either, but has a count of its own.
        no_shots=shots.count(0) - statuses["too_long"] if expects_shots else 0,
        invalid=statuses["invalid"],
        refused=statuses["refused"],
        too_long=statuses["too_long"],
        shortened=sum(row.shortened for row in predictions),
        cut_off=sum(row.cut_off for row in predictions),
    )
