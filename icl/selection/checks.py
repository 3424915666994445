"""Finds the labels by models that are most worth a person's check."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from icl.core.records import Output
from icl.embedding.graph import Indices
from icl.learners.hybrid.teacher import Floats
from icl.selection.state import Labels, SelectionState
from icl.tasks.task import Task

#: Checks are spread over this share of the labels, the most disputed, so that they are not all one mistake.
CANDIDATE_SHARE = 0.1
#: Checks pay only if the models' labels beat chance by this share. They are judged by people's labels once
#: there are so many, and until then by the predictions.
MIN_SKILL, MIN_CHECKED = 0.1, 10


def disputed_rows(
    state: SelectionState, rows: Indices, turns: Indices, probabilities: Mapping[int, Floats]
) -> tuple[NDArray[np.bool_], Indices]:
    """Marks the `turns` of a round that are checks, and returns those of the `rows` to pick them from.

    The fewer the classes, the more a model's errors are one shifted boundary, which the usual picks show
    best. So with two classes, or with tags, a third of the turns are checks, and with many nearly all.
    """
    model, no_checks = state.acquisition_model, (np.zeros(len(turns), bool), rows[:0])
    if not (model and model.task.output_type.has_labels and model.traits.is_cheap):
        return no_checks
    task, given = model.task, model.model_labels(rows.tolist())
    if not given:
        return no_checks
    names = np.array(list(task.classes), object)
    if task.multi_label:
        predictions = dict(zip(given, model(state.labels, list(given)), strict=True))
        probabilities = {
            row: np.array([*(one.probabilities or {}).values()]) for row, one in predictions.items()
        }
        predicted = {row: one.output for row, one in predictions.items()}
    elif probabilities:
        predicted = {row: names[probabilities[row].argmax()] for row in given}
    else:
        return no_checks
    checked = model.model_labels(list(state.labels))
    # A useless model is disputed on the easiest texts, whose labels would teach nothing.
    if not _beat_chance(
        task, *((checked, state.labels) if len(checked) >= MIN_CHECKED else (given, predicted))
    ):
        return no_checks

    def doubt(row: int) -> float:
        """How far another answer is likelier than the label, by a model that has not seen that."""
        chances, marks = (
            probabilities[row],
            [np.isin(names, task.output_type.labels_in(one)) for one in given[row]],
        )
        if task.multi_label:
            return float(np.abs(chances - marks).max())
        return float(max(chances[~mark].max() - chances[mark].max() for mark in marks))

    is_check = turns % ((2 if task.multi_label else len(names)) + 1) > 1
    is_check &= np.cumsum(is_check) <= len(given)
    count = max(is_check.sum(), round(CANDIDATE_SHARE * len(given)))
    return is_check, np.array(sorted(given, key=doubt, reverse=True)[:count], np.intp)


def _beat_chance(task: Task, given: Mapping[int, list[Output]], truths: Labels) -> bool:
    labels_in = task.output_type.labels_in
    counts = Counter(name for row in given for name in labels_in(truths[row]))
    gains = [
        (name in labels_in(truths[row])) - counts[name] / len(given)
        for row, labels in given.items()
        for label in labels
        for name in labels_in(label)
    ]
    return sum(gains) > MIN_SKILL * len(gains)
