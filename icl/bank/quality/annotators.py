"""Splits a round between annotators, and finds how far and where their answers differ."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

from icl.bank.log.state import LabelState
from icl.bank.records import Conflict
from icl.core import limits
from icl.core.errors import IclError
from icl.core.hashing import generator
from icl.core.numerics import is_integer
from icl.core.records import Example, normalize_name, normalize_text, output_text
from icl.metrics.agreement import krippendorff_alpha


def checked_name(name: object) -> str | None:
    if name is None:
        return None
    text = normalize_text(str(name)) if isinstance(name, str) or is_integer(name) else ""
    if not 0 < len(text) <= limits.NAME_CHARACTERS:
        raise IclError(
            f"An annotator's name is a text of 1 to {limits.NAME_CHARACTERS} characters. Got {name!r:.60}."
        )
    limits.check_texts([text], "An annotator's name")
    return text


def checked_team(annotators: Iterable[str] | None, overlap: object) -> list[str]:
    if isinstance(annotators, str):
        raise IclError("Pass the annotators as a list.")
    names = [checked_name(name) or "" for name in (() if annotators is None else annotators)]
    if len(set(map(normalize_name, names)) - {""}) < len(names) or len(names) > limits.ANNOTATORS:
        raise IclError(f"Name each annotator once, and {limits.ANNOTATORS:,} at most.")
    if isinstance(overlap, bool) or not isinstance(overlap, int | float) or not 0 <= overlap <= 1:
        raise IclError(
            f"overlap is the share of the examples that two people get, from 0 to 1. Got {overlap!r}."
        )
    if overlap and len(names) < 2:
        raise IclError("An overlap needs two annotators or more.")
    return names


def assign(
    examples: Sequence[Example], annotators: Sequence[str], overlap: float, seed: int
) -> dict[str, list[str]]:
    """The ids for each annotator. A random share `overlap` goes to two, and all get about as many."""
    rng = generator(seed, "annotators", [example.id for example in examples])
    shared_count = max(round(overlap * len(examples)), int(overlap > 0))
    rows: dict[str, list[int]] = {name: [] for name in annotators}
    for turn, row in enumerate(rng.permutation(len(examples)).tolist() if annotators else ()):
        # Ties are drawn, so that every pair of people gets to be compared.
        least_busy = sorted(rng.permutation(len(annotators)), key=lambda at: len(rows[annotators[at]]))
        for position in least_busy[: 2 if turn < shared_count else 1]:
            rows[annotators[position]].append(row)
    return {name: [examples[row].id for row in sorted(own)] for name, own in rows.items()}


def conflicts(state: LabelState) -> list[Conflict]:
    return [
        Conflict(state.by_text[key], deepcopy(answers.by_person), deepcopy(answers.label))
        for key, answers in state.answers.copy().items()
        if answers.is_conflict
    ]


def agreement(state: LabelState) -> dict[str, Any] | None:
    """Rulings do not change it: it is about what people answer on their own. None without named answers."""
    votes = [answers.votes.copy() for answers in state.answers.copy().values() if answers.votes]
    if not votes:
        return None
    return {
        "alpha": krippendorff_alpha([output_text(label) for label in by_name.values()] for by_name in votes),
        "examples": sum(len(by_name) > 1 for by_name in votes),
        "annotators": dict(Counter(name for by_name in votes for name in by_name)),
    }
