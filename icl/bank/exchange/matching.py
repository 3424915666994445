"""The answers that readers of labels return, and finding the example that each is for.

An answer goes by its id, and the text beside it is the check that the id still means the same example. A
spreadsheet may have rewritten either.
"""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from difflib import SequenceMatcher
from numbers import Number
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from icl.bank.exchange.pool_import import content_id
from icl.bank.formats import PoolRecord
from icl.bank.store import BankStore
from icl.core.errors import IclError, notify
from icl.core.numerics import plain_numbers
from icl.core.records import Example, Output, normalize_text
from icl.data.numbers import is_same_number, parse_number
from icl.data.rows import cell_text, is_missing
from icl.data.writers import FORMULA_ERROR, FORMULA_STARTS, from_spreadsheet_text
from icl.tasks.task import Task

#: Nothing but digits, punctuation, short month names, am or pm, and the T of an ISO timestamp.
_DATE_LIKE = re.compile(r"(?:[\d\W_]|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec|[ap]m|(?<=\d)t)+", re.I)
#: An edited text counts as the same if its first COMPARED_CHARACTERS are this similar to the original's.
MIN_SIMILARITY = 0.8
COMPARED_CHARACTERS = 300
_TO_ADD_ROWS = "To add such rows, use --add-rows (in Python, add_rows=True)."


class ReadOptions(NamedTuple):
    task: Task
    pool: PoolRecord
    #: The column, or Label Studio's control, that the user named as the one with the labels.
    label_column: str | None
    add_rows: bool
    #: Whether the user said that the labels are a model's.
    by_model: bool = False
    confidence_column: str | None = None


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
    #: Whether its id and texts may have our guard against formulas.
    may_have_guards: bool = False
    #: What was filled in for the output's fields, if the answer came field by field.
    form: Mapping[str, str] = MappingProxyType({})
    #: Whether its text says which example it is, since it has no id of ours: none, or another program's.
    goes_by_text: bool = False
    annotator: str | None = None
    is_ruling: bool = False
    holdout: bool = False
    kept: Mapping[str, str] = MappingProxyType({})
    #: Whether its label is our own model's output, which no one may have looked at.
    is_prediction: bool = False
    #: Whether `icl predict` only repeated a person's label, which must not become a model's.
    is_repeated: bool = False
    #: How sure a model was of the label, from 0 to 1, if the table says so.
    confidence: float | None = None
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


class ExampleMatcher:
    """Matches submitted answers to examples, and notes each repair that this took.

    The examples that the bank has offered or has answers for take priority over its pool. With `add_rows`,
    any other text becomes a new example.
    """

    def __init__(self, store: BankStore, submissions: Sequence[Submission], *, add_rows: bool) -> None:
        ids = {spelling for one in submissions for spelling in (one.id, from_spreadsheet_text(one.id))}
        known, pool = _candidates(store, submissions, ids)
        self._by_id = {example.id: example for example in (*pool, *known)}
        self._add_rows = add_rows
        self._knows_no_id = self._by_id.keys().isdisjoint(ids)
        self.by_text: dict[str, Example] = {}
        for example in *known, *pool:
            self.by_text.setdefault(example.key, example)
        # Such as 7 and 007, which a spreadsheet cannot tell apart.
        self._by_numeric_id: dict[float, list[Example]] = {}
        for example in known:
            if (number := parse_number(example.id)) is not None:
                self._by_numeric_id.setdefault(number, []).append(example)
        # For each kind of repair, where it was made.
        self._repairs: dict[str, list[str]] = {}
        self._added: dict[str, Example] = {}

    def match(self, submission: Submission) -> Example:
        """Returns the example that the answer is for. An unknown text without an id makes a new one."""
        as_written = Example("", submission.fields if any(submission.fields.values()) else {})
        if submission.exact and submission.id in self._by_id:
            return self._by_id[submission.id]
        if submission.exact and not submission.id and as_written.text.strip():
            return self.by_text.get(as_written.key) or self._new_example(as_written, submission)

        unguarded = _unguarded(as_written.fields)
        text_keys = [as_written.key, unguarded.key] if as_written.fields else []
        with_id = self._by_id.get(submission.id) or self._by_id.get(from_spreadsheet_text(submission.id))
        with_text = next((self.by_text[key] for key in text_keys if key in self.by_text), None)
        if with_id and with_id.key in text_keys:
            return with_id
        as_typed = unguarded if submission.may_have_guards else as_written
        if as_written.fields and (self._add_rows or submission.goes_by_text):
            return with_text or self._match_unknown_text(submission, with_id, as_typed)
        if not submission.id:
            if not as_written.fields:
                raise IclError("it has a label, but no id and no text.")
            self._note("rows have no id, and go by their text", submission.place)
            return with_text or self._new_example(as_typed, submission)
        # If the id is another example's, only rounding explains it: 007 becomes 7, but no date becomes
        # another.
        explains_id = is_same_number if with_id else _spreadsheet_could_turn
        if with_text and explains_id(with_text.id, submission.id):
            return self._with_repaired_id(submission, with_text)
        if with_text and self._knows_no_id:
            self._note("rows have ids that the bank does not know, and go by their text", submission.place)
            return with_text
        # If the text is another example's, it is not just an edited form of this one's.
        explains_text = _is_retyped if with_text else _is_retyped_or_edited
        return self._match_changed_text(submission, with_id, unguarded.fields, explains_text)

    def report_repairs(self) -> None:
        for repair, places in self._repairs.items():
            notify(f"{len(places)} {repair}. The first: {places[0]}.")

    def _match_unknown_text(
        self, submission: Submission, with_id: Example | None, example: Example
    ) -> Example:
        """Its id may be a row's number in some other file, so a text that is only similar does not count."""
        if with_id and all(_is_retyped(with_id.fields[name], text) for name, text in example.fields.items()):
            return with_id
        if not self._add_rows:
            raise IclError(f"the bank has no text {example.text!r:.50}. {_TO_ADD_ROWS}")
        self._note("rows were not in the bank, and are added", submission.place)
        return self._new_example(example, submission)

    def _new_example(self, example: Example, submission: Submission) -> Example:
        given_id = from_spreadsheet_text(submission.id) if submission.may_have_guards else submission.id
        is_free = given_id and given_id not in self._by_id and not submission.goes_by_text
        new = Example(
            given_id if is_free else content_id(example), example.fields, kept=dict(submission.kept)
        )
        self._by_id[new.id] = self._added[new.key] = self._added.get(new.key, new)
        return self._added[new.key]

    def _match_changed_text(
        self,
        submission: Submission,
        with_id: Example | None,
        fields: Mapping[str, str],
        explains_text: Callable[[str, str], bool],
    ) -> Example:
        """Finds the example for an answer whose text is absent, or is not exactly that of its id."""
        number = parse_number(submission.id)
        same_number = (
            [] if number is None else [e for e in self._by_numeric_id.get(number, []) if e is not with_id]
        )
        candidates = [
            example
            for example in ([with_id] if with_id else []) + same_number
            if all(explains_text(example.fields[name], text) for name, text in fields.items())
        ]
        # A spreadsheet never adds a leading zero, so 007 means 007 even if the bank also has a 7.
        has_leading_zero = bool(re.match(r"0\d", submission.id))
        if with_id and with_id in candidates and (len(candidates) == 1 or has_leading_zero):
            if fields:
                self._note("texts were changed in the sheet, and the bank keeps its own", submission.place)
            return with_id
        if len(candidates) == 1 and fields:
            return self._with_repaired_id(submission, candidates[0])
        if same_number:
            raise IclError(
                f"a spreadsheet may have made the id {submission.id!r} of {same_number[0].id!r}. "
                "Keep the text columns, or format the ids as text."
            )
        if with_id:
            raise IclError(
                f"the text is not that of the id {submission.id!r}, {with_id.text!r:.50}. "
                "Was one column sorted alone, or is the sheet another bank's?"
            )
        raise IclError(f"the bank has no id {submission.id!r:.60}. {_TO_ADD_ROWS if fields else ''}".strip())

    def _with_repaired_id(self, submission: Submission, example: Example) -> Example:
        repair = "ids were rewritten by a spreadsheet, and found again by their text"
        self._note(repair, f"{submission.place}, {submission.id!r} for {example.id!r}")
        return example

    def _note(self, repair: str, place: str) -> None:
        self._repairs.setdefault(repair, []).append(place)


def _candidates(
    store: BankStore, submissions: Sequence[Submission], ids: set[str]
) -> tuple[list[Example], list[Example]]:
    """The bank's examples, and those of the pool, that the answers could be for."""
    state = store.state
    texts = {form.key for one in submissions for form in (Example("", one.fields), _unguarded(one.fields))}
    # A single answer from a call takes no longer in a large bank.
    if len(submissions) <= 1 and all(one.exact for one in submissions):
        found = (*map(state.by_id.get, ids), *map(state.by_text.get, texts))
        known = [example for example in found if example]
    else:
        known = state.known()
    if at_hand := [one.example for one in submissions if one.example]:
        return known, at_hand
    all_are_known = all(
        one.id in state.by_id
        and not one.goes_by_text
        and (one.exact or state.by_id[one.id].key == Example("", one.fields).key or not one.fields)
        for one in submissions
    )
    return known, [] if all_are_known else store.pool_files().find_examples(store.task, ids, texts)


def _unguarded(fields: Mapping[str, str]) -> Example:
    """Our sheets guard cells against formulas with an apostrophe, which may or may not have survived."""
    return Example("", {name: from_spreadsheet_text(text) for name, text in fields.items()})


def _spreadsheet_could_turn(original: str, saved: str) -> bool:
    """Whether a spreadsheet could have read `original` as a number, date, truth value or formula."""
    if parse_number(original) is not None and parse_number(saved) is not None:
        return is_same_number(original, saved)
    are_dates = all(_DATE_LIKE.fullmatch(text) and re.search(r"\d", text) for text in (original, saved))
    are_truth_values = original.casefold() == saved.casefold() and saved.casefold() in ("true", "false")
    is_result = parse_number(saved) is not None or bool(FORMULA_ERROR.match(saved))
    was_computed = original.startswith(FORMULA_STARTS) and is_result
    return (are_dates and not original.isdecimal()) or are_truth_values or was_computed


def _is_retyped(original: str, saved: str) -> bool:
    """Whether the texts differ only in spacing, or in how a spreadsheet read the cell."""
    return normalize_text(original) == normalize_text(saved) or _spreadsheet_could_turn(original, saved)


def _is_retyped_or_edited(original: str, saved: str) -> bool:
    before, after = (text[:COMPARED_CHARACTERS].casefold() for text in (original, saved))
    return (
        _is_retyped(original, saved)
        or SequenceMatcher(None, before, after, autojunk=False).ratio() >= MIN_SIMILARITY
    )
