"""Tracking dialogues turn by turn, so that a mistake is carried on as it would be in use."""

from collections.abc import Sequence
from itertools import zip_longest

from icl.core.records import Example, Prediction
from icl.learners.base import Predictor


def track(
    predictor: Predictor, turns: Sequence[Example], dialogues: Sequence[str], field: str
) -> list[Prediction]:
    """Each turn sees, in `field`, the state that was last predicted."""
    by_dialogue: dict[str, list[int]] = {}
    for row, dialogue in enumerate(dialogues):
        by_dialogue.setdefault(dialogue, []).append(row)
    states = {dialogue: turns[rows[0]].fields[field] for dialogue, rows in by_dialogue.items()}
    true_twins = predictor.own_positions(turns)
    predictions: dict[int, Prediction] = {}
    for step in zip_longest(*by_dialogue.values()):
        rows = [row for row in step if row is not None]
        queries = [
            Example(turns[row].id, {**turns[row].fields, field: states[dialogues[row]]}) for row in rows
        ]
        # The turn's copy in the bank gives the answer away, even where its state is not the predicted one.
        twins = zip(rows, predictor.own_positions(queries), strict=True)
        left_out = [own if true_twins[row] is None else true_twins[row] for row, own in twins]
        for row, prediction in zip(rows, predictor.answer(queries, left_out), strict=True):
            predictions[row] = prediction
            states[dialogues[row]] = prediction.output or states[dialogues[row]]
    return [predictions[row] for row in range(len(turns))]
