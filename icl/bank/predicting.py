"""Predicts for a table of queries of any length, as a row for each, and forecasts what that costs."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from icl.core.errors import IclError, notify
from icl.core.records import Example, Output, Prediction
from icl.core.spending import CostTracker, Usage, billed_to, log_spending
from icl.data.tables import Source
from icl.learners.billing import require_cap_holds
from icl.learners.evaluation import report_failed_rows
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import ModelSource, load_learner
from icl.learners.predictor import Predictor
from icl.learners.validated import ValidatedPredictor
from icl.prompts.render import as_text
from icl.tasks.reading import read_examples
from icl.tasks.task import Task

ROWS_AT_ONCE = 1024
#: The notice for the first prediction that has each of these flags set.
_NOTICES = {
    "cut_off": "Outputs are cut off, the first at id {}. Allow more: --set max_new_tokens=N.",
    "shortened": "Queries or prompts are shortened to fit the context, the first at id {}.",
}
#: If so many rows at the start cannot be read, the file is something else.
MAX_LEADING_BAD_ROWS = 100
BAD_ROWS_NAMED = 10


def read_queries(source: Source, task: Task, id_column: str | None, keep: Sequence[str]) -> Iterator[Example]:
    """Yields each row of the table as a query. A row without an id gets its number, from 1 below the header.

    A row that cannot be read is named in a notice, and is an empty query.
    """
    id_columns = [id_column or "id", "id"]
    rows = read_examples(source, task, optional=[*id_columns, *keep], split="test", keep_bad_rows=True)
    start = []
    for row in rows:
        start.append(row)
        if not row.problem or len(start) == MAX_LEADING_BAD_ROWS:
            break
    if start and start[-1].problem:
        raise IclError(start[0].problem)
    first_cells = start[-1].cells if start else {}
    id_column = next((name for name in id_columns if name in first_cells), id_columns[0])
    # Among ids that are numbers, a row's number would be taken for another row's id.
    prefix = "row-" if id_column in first_cells and not any(map(str.isalpha, first_cells[id_column])) else ""
    bad_rows = 0
    for example, _, cells, problem in chain(start, rows):
        if problem and (bad_rows := bad_rows + 1) <= BAD_ROWS_NAMED:
            notify(f"{problem} That row's status is invalid.")
        kept = {name: cells.get(name, "") for name in keep}
        yield Example(cells.get(id_column) or prefix + example.id, example.fields, kept=kept)
    if bad_rows > BAD_ROWS_NAMED:
        notify(f"In all, {bad_rows:,} rows could not be read.")


def prediction_columns(
    task: Task, keep: Sequence[str], *, with_prompt: bool, with_guess: bool
) -> dict[str, object]:
    """Each column of `prediction_rows` with a sample value, from which Parquet takes its type."""
    outputs = _output_columns(task, with_prompt=with_prompt, with_guess=with_guess)
    return {"id": "", **{_input_column(name, outputs): "" for name in (*task.inputs, *keep)}, **outputs}


def _output_columns(task: Task, *, with_prompt: bool, with_guess: bool) -> dict[str, object]:
    columns = {"output": task.output_type.sample_cell, "status": "", "probability": 0.0}
    if with_guess:
        columns["best_guess"] = columns["output"]
    columns |= {"probabilities": dict.fromkeys(task.classes, 0.0) or "", "demonstration_ids": [""]}
    if task.output_type.has_items:
        # A constrained reply that ran out of room is valid, but may lack items.
        columns["cut_off"] = False
    columns |= {"unusual": False, "labelled": False}
    if with_guess:
        columns["reason"] = ""
    if with_prompt:
        columns["prompt"] = ""
    return columns


def _input_column(name: str, outputs: Container[str]) -> str:
    """An input named `prompt` has the same column whether or not prompts are shown."""
    return f"input_{name}" if name in outputs or name == "prompt" else name


def prediction_rows(
    predictor: ValidatedPredictor, queries: Iterable[Example], *, with_prompt: bool
) -> Iterator[dict[str, Any]]:
    """Predicts in batches, and yields one row for each query, in order.

    A text that people have labelled gets their label, so the rows must never be scored.
    """
    if with_prompt and not predictor.gives_prompts:
        raise IclError("Only a language model has a prompt to show.")
    held_out = predictor.holdout_labels
    labels = {demo.example.key: demo.output for demo in predictor.demonstrations} | held_out
    stream = _noting_holdout(queries, held_out)
    outputs = _output_columns(
        predictor.task, with_prompt=with_prompt, with_guess=predictor.target is not None
    )
    unsent_notices = dict(_NOTICES)
    try:
        while batch := list(islice(stream, ROWS_AT_ONCE)):
            for query, prediction in zip(batch, _predict_batch(predictor, batch), strict=True):
                for flag in [flag for flag in unsent_notices if getattr(prediction, flag)]:
                    notify(unsent_notices.pop(flag).format(query.id))
                yield _as_row(query, prediction, labels.get(query.key), predictor.task, outputs)
    finally:
        log_spending(predictor.cost_tracker)


def _predict_batch(predictor: ValidatedPredictor, batch: list[Example]) -> Iterator[Prediction]:
    """If the cost limit or a server stops it, what was paid for is still yielded, and then it raises."""
    try:
        predictions = predictor.predict(batch)
    except IclError:
        if not predictor.gives_prompts:
            raise
        cached = [predict_from_cache(predictor, query) for query in batch]
        if any(prediction.status in ("ok", "abstained") for prediction in cached):
            yield from cached
        raise
    report_failed_rows([query.id for query in batch], predictions)
    yield from predictions


def predict_from_cache(predictor: Predictor, query: Example, *, leave_out_same: bool = False) -> Prediction:
    """Its status is "error" if it would take a paid request."""
    with suppress(IclError), billed_to(CostTracker(is_dry_run=True)):
        return predictor.predict([query], leave_out_same=leave_out_same)[0]
    return Prediction(None, "error")


def _as_row(
    query: Example, prediction: Prediction, label: Output | None, task: Task, outputs: Collection[str]
) -> dict[str, Any]:
    if label is not None and label != prediction.output:
        confidence = prediction.confidence if label == prediction.best_guess else None
        prediction = replace(
            prediction,
            output=deepcopy(label),
            status="ok",
            confidence=confidence,
            cut_off=False,
            best_guess=None,
            reason=None,
        )
    inputs = {_input_column(name, outputs): text for name, text in {**query.fields, **query.kept}.items()}
    values = prediction.as_row() | {
        "best_guess": prediction.best_guess,
        # The choices of a question differ from row to row, and so cannot be columns.
        "probabilities": prediction.probabilities if task.classes else None,
        "demonstration_ids": list(prediction.demonstration_ids),
        "cut_off": prediction.cut_off,
        "labelled": label is not None,
        "reason": prediction.reason,
    }
    if "prompt" in outputs:
        values["prompt"] = prediction.prompt and as_text(prediction.prompt)
    return {"id": query.id, **inputs, **{name: values[name] for name in outputs}}


def _noting_holdout(queries: Iterable[Example], held_out: Container[str]) -> Iterator[Example]:
    """Passes the queries on. Someone who scores these rows would find them all right."""
    count = 0
    for query in queries:
        count += query.key in held_out
        yield query
    if count:
        notify(
            f"{count} of the rows are in the hold-out. They have your own label and not the model's answer, "
            "as the column `labelled` says. `icl status` scores the model on them."
        )


def forecast_predictions(
    labelled: LabelledSet,
    model: ModelSource,
    settings: Mapping[str, Any],
    queries: Iterable[Example],
    *,
    leave_out_same: bool = False,
) -> dict[str, Any]:
    """Counts the requests that are not cached. A query that comes twice is sent once."""
    rows, total, counted = 0, Usage(), set[str]()
    with billed_to(CostTracker(is_dry_run=True)):
        learner = load_learner(model, **settings)
        learner.check(labelled.task)
        require_cap_holds(learner)
        engine = learner.few_shot.engine if learner.few_shot else None
        predictor = learner.fit(labelled) if engine else None
        stream = iter(queries)
        while batch := list(islice(stream, ROWS_AT_ONCE)):
            rows += len(batch)
            asked = [query for query in batch if query.text.strip()]
            if not (predictor and asked):
                continue
            left_out = predictor.find_demonstrations(asked) if leave_out_same else [None] * len(asked)
            usages = predictor.forecast_usage(asked, left_out)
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
