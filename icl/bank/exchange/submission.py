"""An answer as it was handed in, before it is matched to an example or checked."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from icl.core.records import Example, Output


class Submission(NamedTuple):
    #: Where it came from, for messages, such as a file and line.
    place: str
    id: str
    #: The input texts by column name. Empty unless every input came with the answer.
    fields: dict[str, str]
    label: str
    skipped: bool = False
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
