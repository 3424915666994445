"""Predicts for test rows without leaking their labels. Studies and banks' estimates of accuracy use it."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from icl.core.errors import notify
from icl.core.records import Example, Output, Prediction
from icl.learners.holdout import Holdout
from icl.learners.predictor import Predictor
from icl.learners.scoring import Scoring
from icl.tasks.task import Task

FAILED_ROWS_NAMED = 10


def predict_test_rows(
    predictor: Predictor, queries: Sequence[Example], dialogues: Sequence[str] | None = None
) -> list[Prediction]:
    """Predicts for each row, without using the demonstration that has the row's own text.

    If each row's dialogue is given, a turn sees the state that was predicted for the turn before it.
    """
    if dialogues is None:
        return predictor.predict(queries, leave_out_same=True)
    return _predict_turn_by_turn(predictor, queries, dialogues)


def estimate_score(task: Task, outputs: Sequence[Output | None], holdout: Holdout) -> dict[str, Any] | None:
    """The leading `metric`'s `value` on the `n` rows that have a gold output, with its 95% interval."""
    scoring = Scoring.of_holdout(task, outputs, holdout)
    return scoring.estimate() if scoring else None


def report_failed_rows(ids: Sequence[str], predictions: Sequence[Prediction], subject: str = "") -> None:
    """Names the rows that a server rejected, filtered or failed on."""
    failed = [
        (row, one) for row, one in zip(ids, predictions, strict=True) if one.error or one.status == "refused"
    ]
    if not failed:
        return
    listed = ", ".join(f"{row} ({one.status})" for row, one in failed[:FAILED_ROWS_NAMED])
    more = f" and {len(failed) - FAILED_ROWS_NAMED} more" if len(failed) > FAILED_ROWS_NAMED else ""
    reason = next((one.error for _, one in failed if one.error), None)
    advice = f" Another run asks again for those that failed. The first reason: {reason}" if reason else ""
    notify(f"{subject}The server gave no answer for the rows {listed}{more}.{advice}")


def _predict_turn_by_turn(
    predictor: Predictor, turns: Sequence[Example], dialogues: Sequence[str]
) -> list[Prediction]:
    state_input = predictor.task.output_type.feedback_input
    assert state_input
    rows_by_dialogue: dict[str, list[int]] = {}
    for row, dialogue in enumerate(dialogues):
        rows_by_dialogue.setdefault(dialogue, []).append(row)
    states = {dialogue: turns[rows[0]].fields[state_input] for dialogue, rows in rows_by_dialogue.items()}
    copies_with_gold_state = predictor.find_demonstrations(turns)
    predictions: dict[int, Prediction] = {}
    # The first turns of all dialogues are one batch, their second turns the next, and so on.
    for batch in zip_longest(*rows_by_dialogue.values()):
        rows = [row for row in batch if row is not None]
        queries = [
            Example(turns[row].id, {**turns[row].fields, state_input: states[dialogues[row]]}) for row in rows
        ]
        # A labelled copy of the turn gives the answer away, even if its previous state is not the predicted
        # one.
        left_out = [
            copy if copies_with_gold_state[row] is None else copies_with_gold_state[row]
            for row, copy in zip(rows, predictor.find_demonstrations(queries), strict=True)
        ]
        for row, prediction in zip(rows, predictor.answer(queries, left_out), strict=True):
            predictions[row] = prediction
            states[dialogues[row]] = prediction.output or states[dialogues[row]]
    return [predictions[row] for row in range(len(turns))]
