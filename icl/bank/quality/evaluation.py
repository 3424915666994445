"""Scores a bank's model, or a saved one, on any labelled table."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from icl.bank.quality.holdout_scores import report_problems
from icl.core.errors import IclError, notify
from icl.core.notebook import html_table
from icl.core.records import Demonstration, Example, Prediction
from icl.core.serialization import Array
from icl.data.rows import are_predictions
from icl.data.tables import Source, source_name
from icl.embedding.sample import text_hashes
from icl.learners.embedding_predictor import EmbeddingModel
from icl.learners.scoring import Scoring
from icl.learners.validated import ValidatedPredictor
from icl.tasks.reading import LabelReader, read_examples, require_separate_labels, without_empty
from icl.tasks.task import Task


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `Bank.evaluate` found. Intervals are 95% ones, for texts from the same source as the table's.

    Attributes:
        estimate: The `model`'s `value` in the leading `metric` on `n` rows, with its interval from `low` to
            `high`, and the score of always giving the commonest label (`majority`). It is macro-F1 where
            classes are skewed. A row that is abstained on counts by its best guess.
        scores: The same for each metric, by its name.
        class_scores: Each class's `name`, `precision`, `recall` (from `recall_low` to `recall_high`), `f1`
            and rows (`support`).
        confusions: The commonest mistakes: the `label`, what was `predicted`, and the `count`.
        errors: The rows that are not wholly right, the surest first: `id`, `text`, `label`, `output`,
            `status` and `probability`.
        answered: With a `precision`, the `share` of the rows that are answered, and the `value` and interval
            of the share of those that are right.
        unusual: The share of the rows that are unlike the pool, where 5% is usual. None if it is not known.
        left_out: How many rows are not scored, since the model has learnt from their very texts.

    Examples:
        >>> icl.Bank.open("tickets").evaluate([{"text": "I cannot log in", "label": "login"}])
        Evaluation(accuracy of hybrid: 100.0%, 95% interval 2.5% to 100.0%, on 1 rows)
    """

    estimate: dict[str, Any]
    scores: dict[str, dict[str, Any]]
    class_scores: list[dict[str, Any]]
    confusions: list[dict[str, Any]]
    errors: list[dict[str, Any]]
    answered: dict[str, float] | None
    unusual: float | None
    left_out: int

    def __repr__(self) -> str:
        text = "{metric} of {model}: {value:.1%}, 95% interval {low:.1%} to {high:.1%}, on {n} rows"
        return f"Evaluation({text.format(**self.estimate)})"

    def _repr_html_(self) -> str:
        tables = {repr(self): list(self.scores.values()), "Classes": self.class_scores, "Errors": self.errors}
        return "".join(html_table(rows, caption) for caption, rows in tables.items() if rows)


def evaluate_table(predictor: ValidatedPredictor, source: Source, label_column: str | None) -> Evaluation:
    task, labelled = predictor.task, _read_labelled(predictor, source, label_column)
    is_learnt = np.isin(text_hashes([row.example for row in labelled]), _learnt_texts(predictor))
    rows = [row for row, learnt in zip(labelled, is_learnt, strict=True) if not learnt]
    if not rows:
        raise IclError(f"The model has learnt from every text of {source_name(source)}, so none can test it.")
    if is_learnt.any():
        notify(f"{is_learnt.sum()} rows are left out, since the model has learnt from their texts.")
    predictions = predictor.predict([row.example for row in rows])
    report_problems(predictions, "rows")
    outputs = [one.best_guess if one.status == "abstained" else one.output for one in predictions]
    golds, texts = [row.output for row in rows], [row.example.key for row in rows]
    scoring = Scoring(task, outputs, golds, classes=_classes_of(rows, task), texts=texts)
    held_out = predictor.holdout_labels if predictor.promise else {}
    if tuned_on := sum(row.example.key in held_out for row in rows):
        notify(f"{tuned_on} rows are in the hold-out. They set the promise's threshold, so they flatter it.")
    scores = {metric: scoring.estimate(metric) for metric in scoring.metrics}
    is_right = np.array(task.example_scores(outputs, scoring.golds)) == 1
    errors = [_error(rows[row], predictions[row], outputs[row]) for row in np.flatnonzero(~is_right)]
    answered, is_answered = None, np.array([one.status == "ok" for one in predictions])
    if predictor.target:
        answered = {"share": float(is_answered.mean())}
        if is_answered.any():
            of_answered = Scoring(task, outputs, golds, is_answered.astype(float), texts=texts)
            answered |= of_answered.score(task.output_type.holdout_metric)
    unusual = [one.unusual for one in predictions if one.unusual is not None]
    return Evaluation(
        {"model": predictor.provenance.model, **scores[scoring.metric]},
        scores,
        scoring.by_class(),
        scoring.confusions(),
        sorted(errors, key=lambda error: -(error["probability"] or 0)),
        answered,
        float(np.mean(unusual)) if unusual else None,
        int(is_learnt.sum()),
    )


def _classes_of(rows: list[Demonstration], task: Task) -> list[str] | None:
    """A class that the table lacks would count with an F1 of 0, however many rows are right."""
    if not task.output_type.has_classes:
        return None
    present = {row.output for row in rows}
    if absent := [name for name in task.classes if name not in present]:
        listed = textwrap.shorten(", ".join(absent), 200, placeholder=" ...")
        notify(f"The table has no row of {listed}, so the scores are for its other classes.")
    return [name for name in task.classes if name in present]


def _learnt_texts(predictor: ValidatedPredictor) -> Array:
    """Their `text_hashes`. A saved model has no texts, but its `hybrid` recognises them."""
    if predictor.demonstrations or predictor.learner:
        return text_hashes([demo.example for demo in predictor.demonstrations])
    scorer = predictor.validation.scorer
    for model in getattr(predictor.inner, "model", None), scorer and scorer.hybrid:
        if isinstance(model, EmbeddingModel) and model.copies:
            return model.copies.hashes
    if predictor.provenance.labels:
        notify("This saved model cannot tell its own labelled texts. Any in the table flatter its score.")
    return text_hashes([])


def _read_labelled(predictor: ValidatedPredictor, source: Source, column: str | None) -> list[Demonstration]:
    task, id_column = predictor.task, predictor.provenance.id_column or "id"
    column = column or task.output
    require_separate_labels(column, task.inputs)
    table = read_examples(source, task, [column], [id_column], split="test", label_column=column)
    rows, reader = list(without_empty(table, source, task)), LabelReader(source, task, column)
    if are_predictions([row.cells for row in rows], column):
        raise IclError(
            f"The column {column!r} holds a model's predictions. Name a column of people's labels."
        )
    labelled = [
        Demonstration(
            Example(row.cells.get(id_column) or row.example.id, row.example.fields), reader.read(cell, row)
        )
        for row in rows
        if not reader.is_unlabelled(cell := row.cells[column], row)
        and cell
        and not task.output_type.is_skip(cell)
    ]
    if not labelled:
        raise IclError(f"{source_name(source)} has no label in the column {column!r}.")
    reader.require_counted_from_zero()
    reader.report()
    if len(labelled) < len(rows):
        empty = task.output_type.empty_cell
        hint = (
            f" Where nothing applies, write {empty}, or the score leaves out those errors." if empty else ""
        )
        notify(f"{len(rows) - len(labelled)} rows have no label, and are left out.{hint}")
    return labelled


def _error(row: Demonstration, prediction: Prediction, output: Any) -> dict[str, Any]:
    return {
        "id": row.example.id,
        "text": row.example.text,
        "label": row.output,
        "output": output,
        "status": prediction.status,
        "probability": prediction.probability,
    }
