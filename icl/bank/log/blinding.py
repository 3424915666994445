"""Keeps models' labels from the people who label, since they tend to take what they are shown."""

from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from icl.bank.exchange.model_columns import confidence_columns, undecorated
from icl.bank.log.events import Answer
from icl.bank.log.state import LabelState
from icl.core.errors import IclError
from icl.core.records import Example, normalize_name
from icl.tasks.task import Task

#: A kept column holds a model's labels if it repeats this share of its first so many.
REPEATED_SHARE, COMPARED_LABELS = 0.9, 100


def hidden_columns(state: LabelState) -> set[str]:
    """The kept columns that hold a model's labels, or its confidence in them.

    They are hidden for every text, since a gap on the hold-out's rows alone would mark those.
    """
    hidden = set()
    for answers in state.model_answers(most=COMPARED_LABELS).values():
        kept = {column for one in answers for column in one.kept}
        of_labels = {column for column in kept if _repeats_labels(state.task, column, answers)}
        beside = {normalize_name(name) for column in of_labels for name in confidence_columns(column, None)}
        hidden |= of_labels | {column for column in kept if normalize_name(column) in beside}
    return hidden


def blinded(example: Example, hidden: Container[str]) -> Example:
    return replace(example, kept={name: cell for name, cell in example.kept.items() if name not in hidden})


def all_blinded(state: LabelState, examples: Iterable[Example]) -> list[Example]:
    hidden = hidden_columns(state)
    return [blinded(example, hidden) for example in examples]


def _repeats_labels(task: Task, column: str, answers: Sequence[Answer]) -> bool:
    filled, repeats = [one for one in answers if one.kept.get(column)], 0
    for one in filled:
        with suppress(IclError):
            cell = undecorated(one.kept[column], task)
            repeats += task.output_type.read_cell(cell, one.example(task, column)) == one.label
    return bool(filled) and repeats >= REPEATED_SHARE * len(filled)
