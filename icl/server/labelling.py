"""Hands each annotator their next text, and records their answers."""

import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain

from icl.bank.exchange import importer
from icl.bank.exchange.matching import Submission
from icl.bank.formats import Shown, item_keys
from icl.bank.log.answers import Answers
from icl.bank.quality.annotators import checked_name
from icl.bank.store import BankStore
from icl.core.errors import IclError
from icl.core.hashing import digest
from icl.core.records import Example, Output, normalize_name, output_text
from icl.server.picking import MAX_HOLDOUT, Picker, Picks


class Labelling:
    """Each call may be repeated without harm, as the page does when a reply is lost."""

    def __init__(self, store: BankStore, picker: Picker, overlap: float) -> None:
        self._store, self.picker, self._overlap = store, picker, overlap
        self._lock = threading.RLock()

    @contextmanager
    def store(self) -> Iterator[BankStore]:
        """The bank as it is now, which no other request changes during the block."""
        with self._lock:
            self._store.refresh()
            yield self._store

    def next_text(self, annotator: str) -> Shown | None:
        """The text that they have on the screen, if it still awaits them, and else a new one."""
        with self.store() as store, store.locked():
            name, shown = self._name(annotator), store.shown()
            last = shown.pop(normalize_name(name), None)
            taken = {one.key for one in shown.values() if one.is_reserved}
            if last and self._awaits(last, name) and (last.is_reserved or last.key not in taken):
                current = last.model_copy(update={"since": time.time()})
            elif found := self._find(name, taken, after_holdout=bool(last and last.holdout)):
                current = self._as_shown(*found)
            else:
                return None
            store.show(name, current)
            return current

    def answer(
        self,
        annotator: str,
        example_id: str,
        check: str | None,
        label: Output | None,
        form: Mapping[str, str],
        *,
        saw_suggestion: bool,
    ) -> str:
        """Returns the id that it is recorded under. With neither a label nor a form, it is a skip.

        It goes by the text, since the pool may have been replaced by one with the same ids. `check` is the
        digest of the text that the annotator saw.
        """
        with self.store() as store:
            name, picks = self._name(annotator), self.picker.picks or Picks()
            shown = self._on_screen(name)
            on_screen = shown and self._example(shown)
            # Otherwise it is sent again, or from another tab.
            offered = [
                on_screen,
                store.state.by_id.get(example_id),
                *picks.holdout,
                *picks.chosen,
                *picks.spares,
            ]
            with_id = (one for one in offered if one and one.id == example_id)
            example = next((one for one in with_id if check in (None, digest(one.key))), None)
            if example is None:
                raise IclError("This text is no longer on offer. Load the page again.")
            submission = _submission("", label, form, name)._replace(
                fields=dict(example.fields), kept=example.kept
            )
            if shown and example is on_screen:
                suggestion = shown.suggestion if saw_suggestion else None
                is_of_pool = shown.pool == store.manifest.pool.digest
                submission = submission._replace(
                    holdout=shown.holdout, suggestion=suggestion, example=example if is_of_pool else None
                )
            elif example.key not in store.state.by_text:
                submission = submission._replace(holdout=example in picks.holdout)
            importer.record(store, [submission])
            return store.state.by_text[example.key].id

    def correct(self, annotator: str, example_id: str, label: Output | None, form: Mapping[str, str]) -> None:
        """Makes this the label that counts. Where others have answered, that takes a ruling."""
        with self.store() as store:
            name, answers = self._name(annotator), self._answers_of(example_id)
            is_theirs = all(
                one.is_vote and one.annotator == name for one in answers.current if not one.skipped
            )
            submission = _submission(example_id, label, form, name)._replace(skipped=False)
            importer.record(store, [submission._replace(is_ruling=not is_theirs)])

    def undo(self, annotator: str, example_id: str) -> None:
        """Takes back their answer, and puts its text on their screen again."""
        with self.store() as store:
            name = self._name(annotator)
            importer.reopen(store, example_id, name)
            with store.locked():
                example = store.state.by_id[example_id]
                again = self._as_shown(example, example.key in store.state.holdout)
                store.show(name, again)

    def may_get_suggestion(self, annotator: str, example_id: str) -> Example | None:
        """The text on their screen, unless its label must owe the model nothing.

        So it is with the hold-out, and with a text for two people, where the model knows the first's answer.
        """
        with self.store() as store:
            shown = self._on_screen(annotator)
            if shown is None or shown.id != example_id or shown.holdout:
                return None
            example = self._example(shown)
            state = store.state
            is_for_two = example.key in state.labels or len(state.assigned_to(example)) > 1
            return None if is_for_two or example.key in state.holdout else example

    def remember_suggestion(self, annotator: str, example_id: str, suggestion: Output) -> None:
        with self.store() as store, store.locked():
            shown = self._on_screen(annotator)
            if shown and shown.id == example_id:
                store.show(self._name(annotator), shown.model_copy(update={"suggestion": suggestion}))

    def _find(self, name: str, taken: set[str], *, after_holdout: bool) -> tuple[Example, bool] | None:
        """A text, and whether it is of the hold-out. Rounds come first, then overlap, then new texts."""
        state, picks = self._store.state, self.picker.picks or Picks()
        for example in state.pending_for(name):
            if example.key not in taken or state.assigned_to(example):
                return example, example.key in state.holdout
        if example_to_repeat := self._for_second_opinion(name, taken):
            return example_to_repeat, example_to_repeat.key in state.holdout
        holdout = ((example, True) for example in picks.holdout)
        chosen = ((example, False) for example in chain(picks.chosen, picks.spares))
        wanted = min(MAX_HOLDOUT, self.picker.holdout_share * (len(state.by_text) + 1))
        is_due = not after_holdout and len(state.holdout) + 1 <= wanted
        in_order = chain(holdout, chosen) if is_due else chain(chosen, holdout)
        return next(
            (one for one in in_order if one[0].key not in state.by_text and one[0].key not in taken), None
        )

    def _for_second_opinion(self, name: str, taken: set[str]) -> Example | None:
        state = self._store.state
        for key, answers in state.answers.items() if self._overlap else ():
            has_one_other = len(answers.votes) == 1 and name not in answers.votes and not answers.is_settled
            is_free = key not in taken and name not in answers.skipped_by
            if has_one_other and is_free and zlib.crc32(key.encode()) < self._overlap * 2**32:
                return state.by_text[key]
        return None

    def _awaits(self, shown: Shown, name: str) -> bool:
        state = self._store.state
        answers = state.answers.get(shown.key) or Answers()
        has_answered = name in answers.votes or name in answers.skipped_by
        return not has_answered and (state.is_open(shown.key) or shown.is_second_opinion)

    def _as_shown(self, example: Example, holdout: bool) -> Shown:
        picks = self.picker.picks or Picks()
        is_second = not self._store.state.is_open(example.key)
        return Shown(
            **item_keys(example),
            since=time.time(),
            holdout=holdout,
            pool=picks.pool_digest,
            is_second_opinion=is_second,
        )

    def _answers_of(self, example_id: str) -> Answers:
        state = self._store.state
        example = state.by_id.get(example_id)
        if example is None or example.key not in state.answers:
            raise IclError(f"The bank has no answer for the id {example_id!r:.60}.")
        return state.answers[example.key]

    def _name(self, annotator: str) -> str:
        return self._store.state.spelling(checked_name(annotator) or "")

    def _on_screen(self, annotator: str) -> Shown | None:
        return self._store.shown().get(normalize_name(self._name(annotator)))

    def _example(self, shown: Shown) -> Example:
        return shown.example(self._store.task, "shown.json")


def _submission(example_id: str, label: Output | None, form: Mapping[str, str], name: str) -> Submission:
    text = "" if label is None else output_text(label)
    skipped = label is None and not form
    return Submission("This answer", example_id, {}, text, skipped, exact=True, form=form, annotator=name)
