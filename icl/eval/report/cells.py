"""Reads and scores each finished cell, once. The result is a frame with a row for each cell."""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from pandas import DataFrame

from icl.core.errors import IclError
from icl.core.records import Output
from icl.core.spending import Price, Usage
from icl.eval.report.columns import CELL, PUBLIC_COLUMNS, SETTING
from icl.eval.report.frames import make_frame, rows_of
from icl.eval.report.stored import Json, StoredTask
from icl.metrics import scores
from icl.metrics.scores import Sample, Values
from icl.tasks.outputs.base import CorpusMetric

COLUMNS = (
    *PUBLIC_COLUMNS["cells"],
    # The key of the selection that picked its labels, and whether they are still a method's random start.
    *("selection", "initial"),
    # If so, no method had anything to choose.
    "takes_whole_pool",
    # The part of the tokens and the cost that the model takes once, however many rows it answers.
    *("fitting_tokens", "fitting_cost"),
    # Its `ScoredRows`.
    "scored",
    # By metric: the score on its test rows, then on each resample. It lacks metrics that those cannot give.
    "resampled",
    # By position, the predictions that are not fully right. None if the page does not list this cell's.
    "mistakes",
)
_KEPT_OF_A_MISTAKE = "id", "gold", "output", "status", "reply", "error"


@dataclass(frozen=True)
class ScoredRows:
    """What metrics are computed from: each test row's output, its gold output, and its score from 0 to 1."""

    outputs: Sequence[Output | None]
    golds: Sequence[Output]
    scores: Values
    corpus_metrics: Mapping[str, CorpusMetric]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        outputs = [output for part in parts for output in part.outputs]
        golds = [gold for part in parts for gold in part.golds]
        return cls(outputs, golds, np.concatenate([part.scores for part in parts]), parts[0].corpus_metrics)

    def metric(self, name: str, sample: Sample) -> Values:
        """A built-in metric on the sample, and then on each of its resamples."""
        if corpus_metric := self.corpus_metrics.get(name):
            return corpus_metric(sample, self.outputs, self.golds)
        if name.startswith(scores.WORST_GROUP):
            return scores.worst_group(sample, self.scores)
        if name.startswith(scores.P10):
            return scores.tenth_percentile(sample, self.scores)
        return scores.mean(sample, self.scores)


def read_cells(run: StoredTask) -> DataFrame:
    read_selection, records, seen = cache(run.folder.selection), [], set()
    for cell in run.planned:
        if run.folder.has_cell(cell["key"]):
            # Seeds all score the same rows, so the first one's mistakes stand for the others'.
            setting = tuple(cell[axis] for axis in SETTING)
            record = _read_cell(run, cell, with_mistakes=bool(run.replicates) or setting not in seen)
            seen.add(setting)
            selection = read_selection(cell["selection"]) if cell["selection"] else None
            records.append(record | _picking_effort(selection, record["labels"]))
    return make_frame(records, COLUMNS)


def cell_scores(cells: DataFrame) -> DataFrame:
    """A row for each cell and metric."""
    records = (
        {name: getattr(cell, name) for name in CELL}
        | {"metric": metric, "value": float(values[0]), "n": cell.n}
        for cell in rows_of(cells)
        for metric, values in cell.resampled.items()
    )
    return make_frame(records, PUBLIC_COLUMNS["rows"])


def _read_cell(run: StoredTask, cell: Json, *, with_mistakes: bool) -> dict[str, Any]:
    summary, predictions = run.folder.cell(cell["key"])
    test, model = run.tests[cell["test_set"]], run.models[cell["model"]]
    if [row["id"] for row in predictions] != [row["id"] for row in test.scored_by(cell["seed"])]:
        raise IclError(f"The cell {cell['key']} of {run.folder.path} lacks rows. Delete it, and run again.")
    scored = _score(run, predictions)
    by_metric = {
        metric.name: run.external_scores([cell["key"]], metric)
        if metric.is_external
        else scored.metric(metric.name, test.sample_of([cell["seed"]]))
        for metric in run.metrics
    }
    record = summary | {
        **cell,
        **_counts(predictions, expects_shots=bool(cell["retrieval"])),
        **_costs(summary, Price(**model["price"]) if model.get("price") else None),
        "scoring": model["scoring"],
        "takes_whole_pool": summary["labels"] == summary["pool"],
        "scored": scored,
        "resampled": {name: values for name, values in by_metric.items() if not np.isnan(values[0])},
    }
    if run.precision and all(cell["model"] != one["teacher"] for one in run.teachers.values()):
        record |= _promise_kept(predictions, scored, test.scored_by(cell["seed"]))
    # JSON has no infinity, so it is stored as null.
    if "imbalance" in summary and summary["imbalance"] is None:
        record["imbalance"] = math.inf
    if with_mistakes:
        record["mistakes"] = {
            position: {key: predictions[position][key] for key in _KEPT_OF_A_MISTAKE}
            for position in np.flatnonzero(scored.scores < 1).tolist()
        }
    return record


def _score(run: StoredTask, predictions: Sequence[Json]) -> ScoredRows:
    # Interned, since a report holds every row of every cell, and most outputs repeat.
    outputs, golds = (
        [sys.intern(row[key]) if isinstance(row[key], str) else row[key] for row in predictions]
        for key in ("output", "gold")
    )
    output_type = run.task.output_type
    if output_type.needs_verifier:
        # The run judged these, since that takes what a report lacks, such as a database.
        row_scores = [float(row["correct"]) for row in predictions]
    else:
        row_scores = run.task.example_scores(outputs, golds)
    return ScoredRows(outputs, golds, np.array(row_scores), output_type.corpus_metrics)


def _promise_kept(predictions: Sequence[Json], scored: ScoredRows, test: Sequence[Json]) -> dict[str, Any]:
    """The share of the rows that are answered at the study's precision, and of those, that is right."""
    weights = np.array([row["weight"] for row in test])
    answered = weights * [row["status"] == "ok" and not row["reason"] for row in predictions]
    reached = float(answered @ (scored.scores == 1) / answered.sum()) if answered.any() else None
    return {"answered": float(answered.sum() / weights.sum()), "precision_reached": reached}


def _counts(predictions: Sequence[Json], *, expects_shots: bool) -> dict[str, float]:
    statuses = Counter(row["status"] for row in predictions)
    shots = [len(row["demonstration_ids"]) for row in predictions]
    return {
        "n": len(predictions),
        "mean_shots": round(sum(shots) / len(predictions), 2) if expects_shots else 0,
        # An over-long query has no demonstrations either, but has a count of its own.
        "no_shots": shots.count(0) - statuses["too_long"] if expects_shots else 0,
        "failed": statuses["error"],
        **{status: statuses[status] for status in ("invalid", "refused", "too_long")},
        **{flag: sum(row[flag] for row in predictions) for flag in ("shortened", "cut_off", "asked_again")},
    }


def _costs(summary: Json, price: Price | None) -> dict[str, float]:
    fitting = Usage(**summary.get("fitting_usage") or {})
    costs = {"fitting_tokens": fitting.input_tokens + fitting.output_tokens, "fitting_cost": 0.0}
    if price is None:
        return costs
    usage = Usage(
        input_tokens=summary["input_tokens"],
        output_tokens=summary["output_tokens"],
        cached_tokens=summary.get("cached_tokens") or 0,
    )
    return costs | {"cost": price.of(usage), "fitting_cost": price.of(fitting)}


def _picking_effort(selection: Json | None, labels: int) -> dict[str, float]:
    """The seconds that picking so many labels took, and the rows that a model read for it, if known."""
    if not selection:
        return {}
    rounds = zip([0, *selection["rounds"]], selection["seconds"], strict=False)
    seconds = [taken for labels_before, taken in rounds if labels_before < labels]
    if None in seconds:
        return {}
    return {
        "selection_seconds": round(sum(filter(None, seconds)), 3),
        "selection_rows_read": sum(rows for known, rows in selection["passes"] if known < labels),
    }
