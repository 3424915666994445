"""Joining answers to examples by id. The text is the check that the id still means what it meant."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher

from icl.bank.pool import content_id
from icl.bank.sheets import Entry
from icl.bank.store import Answer
from icl.core import limits
from icl.core.errors import IclError, notify, suggest
from icl.core.records import Example, normalize_text
from icl.data.spreadsheet import FORMULA_STARTS, from_spreadsheet_text
from icl.tasks.task import Task

PROBLEMS_SHOWN = 10
_DATE_LIKE = re.compile(r"(?:[\d\W_]|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec|[ap]m|(?<=\d)t)+", re.I)
_FORMULA_ERROR = re.compile(r"#(N/A|(NAME|NOM)\?|[A-Z/0]+!)|Err:\d+")


def join(
    entries: Sequence[Entry], task: Task, offered: Sequence[Example], pool: Callable[[], Sequence[Example]]
) -> list[Answer]:
    """All the answers, in the bank's order and not the sheet's, or an error that lists what is wrong."""
    ids = {example.id for example in offered}
    others = pool() if any(from_spreadsheet_text(entry.id) not in ids for entry in entries) else []
    finder = _Finder(offered, others)
    found: dict[str, tuple[Entry, Answer]] = {}
    problems = []
    for entry in entries:
        limits.check_texts([entry.id, entry.label, *entry.fields.values()], entry.place)
        try:
            example = finder.find(entry)
            answer = Answer(example, None if entry.skipped else _label(entry, task, example), entry.skipped)
            first, earlier = found.setdefault(answer.example.key, (entry, answer))
            if earlier.label != answer.label:
                raise IclError(f"the same text has the label {first.label!r} at {first.place}.")
        except IclError as error:
            problems.append(f"{entry.place}: {error}")
    if problems:
        more = [f"... and {len(problems) - PROBLEMS_SHOWN} more."] * (len(problems) > PROBLEMS_SHOWN)
        raise IclError("\n".join(["Nothing was recorded.", *problems[:PROBLEMS_SHOWN], *more]))
    for what, cases in finder.remarks.items():
        notify(f"{len(cases)} {what}. The first: {cases[0]}.")
    order = {key: position for position, key in enumerate(finder.by_key)}
    return [found[key][1] for key in sorted(found, key=lambda key: (order.get(key, len(order)), key))]


def _label(entry: Entry, task: Task, example: Example) -> str:
    """Never by position: a person's 1 may mean the first class or the second."""
    if not entry.label.strip():
        raise IclError("the label is empty.")
    if not entry.exact and _FORMULA_ERROR.fullmatch(entry.label) and not task.find_label(entry.label):
        raise IclError(f"the label is a formula's error, {entry.label}.")
    if not task.labels:
        is_letter = re.fullmatch("[A-Za-z]", entry.label) and entry.label not in task.options(example)
        return task.read_answer(entry.label, example, "letter" if is_letter else "text")
    if label := task.find_label(entry.label):
        return label
    if retyped := [label for label in task.labels if _same_number(label, entry.label)]:
        raise IclError(
            f"a spreadsheet may have made {entry.label!r} of {retyped[0]!r}. Format the column as text."
        )
    raise IclError(
        f"{entry.label!r:.60} is not a class. {suggest(entry.label, task.labels)} "
        "(To add a class, use --new-class.)"
    )


class _Finder:
    def __init__(self, offered: Sequence[Example], pool: Sequence[Example]) -> None:
        self._by_id = {example.id: example for example in (*pool, *offered)}
        self.by_key: dict[str, Example] = {}
        for example in *offered, *pool:
            self.by_key.setdefault(example.key, example)
        self._by_number: dict[float | None, list[Example]] = {}
        for example in offered:
            self._by_number.setdefault(_number(example.id), []).append(example)
        self._by_number.pop(None, None)
        self.remarks: dict[str, list[str]] = {}

    def find(self, entry: Entry) -> Example:
        if entry.exact and entry.id in self._by_id:
            return self._by_id[entry.id]
        if entry.exact and not entry.id and (given := Example("", entry.fields)).text.strip():
            return self.by_key.get(given.key) or Example(content_id(given), given.fields)
        named = self._by_id.get(entry.id) or self._by_id.get(from_spreadsheet_text(entry.id))
        fields = entry.fields if any(entry.fields.values()) else {}
        plain = Example("", {name: from_spreadsheet_text(text) for name, text in fields.items()})
        keys = [Example("", fields).key, plain.key] if fields else []
        if named and named.key in keys:
            return named
        written = next((self.by_key[key] for key in keys if key in self.by_key), None)
        if not entry.id:
            if not fields:
                raise IclError("it has a label, but no id and no text.")
            self._remark("rows have no id, and go by their text", entry.place)
            return written or Example(content_id(plain), plain.fields)
        # An id that is another text's is mended only as a number: 007 becomes 7, but no date another.
        if written and (_same_number if named else _could_become)(written.id, entry.id):
            return self._repaired(entry, written)

        twins = [twin for twin in self._by_number.get(_number(entry.id), []) if twin is not named]
        candidates = [*filter(None, [named]), *twins]
        if fields:
            test = _retyped if written else _resembles
            candidates = [
                c for c in candidates if all(test(c.fields[n], text) for n, text in plain.fields.items())
            ]
        # A spreadsheet never adds a leading zero, so 007 is what it says even beside a 7.
        if named and (candidates == [named] or (named in candidates and re.match(r"0\d", entry.id))):
            if fields:
                self._remark("texts were changed in the sheet, and the bank keeps its own", entry.place)
            return named
        if len(candidates) == 1 and fields:
            return self._repaired(entry, candidates[0])
        if twins:
            raise IclError(
                f"a spreadsheet may have made the id {entry.id!r} of {twins[0].id!r}. "
                "Keep the text columns, or format the ids as text."
            )
        if named:
            raise IclError(
                f"the text is not that of the id {entry.id!r}, {named.text!r:.50}. "
                "Was one column sorted alone, or is the sheet another bank's?"
            )
        raise IclError(f"the bank has no id {entry.id!r:.60}.")

    def _repaired(self, entry: Entry, example: Example) -> Example:
        what = "ids were rewritten by a spreadsheet, and found again by their text"
        self._remark(what, f"{entry.place}, {entry.id!r} for {example.id!r}")
        return example

    def _remark(self, what: str, case: str) -> None:
        self.remarks.setdefault(what, []).append(case)


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(value := float(text.replace(",", "."))):
            return value
    return None


def _same_number(original: str, seen: str) -> bool:
    """A spreadsheet keeps 15 digits, and may show only three before an exponent."""
    before, after = _number(original), _number(seen)
    tolerance = 1e-2 if "e" in seen.lower() else 1e-14
    return before is not None and after is not None and math.isclose(before, after, rel_tol=tolerance)


def _could_become(original: str, seen: str) -> bool:
    """Whether a spreadsheet could have read `original` as a number, date, truth value or formula."""
    if _number(original) is not None and _number(seen) is not None:
        return _same_number(original, seen)
    dates = all(_DATE_LIKE.fullmatch(text) and re.search(r"\d", text) for text in (original, seen))
    truth = original.casefold() == seen.casefold() in ("true", "false")
    computed = original.startswith(FORMULA_STARTS) and (
        _number(seen) is not None or _FORMULA_ERROR.match(seen)
    )
    return (dates and not original.isdecimal()) or truth or bool(computed)


def _retyped(original: str, seen: str) -> bool:
    return normalize_text(original) == normalize_text(seen) or _could_become(original, seen)


def _resembles(original: str, seen: str) -> bool:
    likeness = SequenceMatcher(None, original[:300].casefold(), seen[:300].casefold(), autojunk=False)
    return _retyped(original, seen) or likeness.ratio() >= 0.8
