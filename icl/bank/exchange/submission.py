"""What each reader of labels is given, and what it returns: answers that are not yet matched or checked."""

from collections.abc import Mapping, Set
from numbers import Number
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from icl.bank.formats import PoolRecord
from icl.core.errors import IclError
from icl.core.records import Example, Output
from icl.core.values import plain_numbers
from icl.data.rows import cell_text, is_missing
from icl.tasks.task import Task


class ReadOptions(NamedTuple):
    task: Task
    pool: PoolRecord
    #: The column, or Label Studio's control, that the user named as the one with the labels.
    label_column: str | None
    add_rows: bool


class Submission(NamedTuple):
    #: Where it came from, for messages, such as a file and line.
    place: str
    id: str
    #: The input texts by column name. Empty unless every input came with the answer.
    fields: dict[str, str]
    label: str
    skipped: bool = False
    #: Whether the skip takes back a label that the example has.
    withdraws: bool = False
    #: Whether it comes straight from a call, so that no spreadsheet can have changed it.
    exact: bool = False
    #: What was filled in for the output's fields, if the answer came field by field.
    form: Mapping[str, str] = MappingProxyType({})
    #: Whether its text says which example it is, since it has no id of ours: none, or another program's.
    goes_by_text: bool = False
    annotator: str | None = None
    is_ruling: bool = False
    holdout: bool = False
    kept: Mapping[str, str] = MappingProxyType({})
    #: Whether its label is from a file of predictions, where no one may have looked at it.
    is_prediction: bool = False
    suggestion: Output | None = None
    #: The pool's example, if the caller has it, so that the pool need not be searched.
    example: Example | None = None


def by_id(example_id: object, label: object) -> Submission:
    """Makes the submission for an id and a label that were passed in a call."""
    return Submission(f"id {as_text(example_id)!r}", as_text(example_id), {}, as_text(label), exact=True)


def as_text(value: object) -> str:
    """Turns an id or a label into text: a number as a table would spell it, and a list or dict as JSON."""
    value = plain_numbers(value)
    if isinstance(value, str):
        return value
    if isinstance(value, Set):
        value = sorted(value, key=str)
    if is_missing(value) or not isinstance(value, Number | list | tuple | dict | np.ndarray):
        raise IclError(
            f"Ids and labels are text or numbers. Got {value!r:.40}. Tags are a list, and JSON a dict."
        )
    try:
        return cell_text(value)
    except (RecursionError, TypeError, ValueError):
        raise IclError("A label is nested too deeply, or has a key that is not text.") from None
