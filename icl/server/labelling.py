"""Hands each annotator their next text, and records their answers."""

import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain, takewhile

from icl.bank.formats import RoundRecord, Shown, item_keys
from icl.bank.holdout import HOLDOUT, RANDOM_METHODS
from icl.bank.log import events
from icl.bank.log.answers import Answers
from icl.bank.quality.annotators import checked_name
from icl.bank.store import BankStore
from icl.core.errors import IclError
from icl.core.hashing import digest, generator
from icl.core.records import Example, Output, normalize_name
from icl.server import views
from icl.server.picking import MAX_HOLDOUT, Hunt, Picker, Picks
from icl.server.writes import Answer, OnText, Refusal, answered_text, record_label

#: With the usual share of the hold-out, half of the texts without a suggestion are then not of it.
DECOY_SHARE = 1 / 3


class Labelling:
    """Whoever calls a method that writes is inside `write`."""

    def __init__(self, store: BankStore, picker: Picker, overlap: float) -> None:
        self._store, self.picker, self._overlap = store, picker, overlap
        self._lock = threading.RLock()
        self._cancelled: set[str] = set()
        #: The texts that each person has left by an undo, and may have typed for. The newest is last.
        self._set_aside: dict[str, list[Shown]] = {}

    @contextmanager
    def store(self) -> Iterator[BankStore]:
        """The bank as it is now, which no other request changes during the block."""
        with self._lock:
            self._store.refresh()
            yield self._store

    @contextmanager
    def write(self, write_id: str) -> Iterator[tuple[BankStore, bool]]:
        """The bank, which no other program changes either, and whether the write has yet to be done."""
        with self._lock, self._store.write(write_id) as is_new:
            if is_new and write_id in self._cancelled:
                raise IclError("It was cancelled.")
            yield self._store, is_new

    def cancel(self, write_id: str) -> bool:
        """Refuses the write if it still arrives. Returns whether it was done already."""
        with self._lock, self._store.write(write_id) as is_new:
            self._cancelled.add(write_id)
            return not is_new

    def hunt(self, annotator: str, class_id: str) -> Hunt | None:
        """See `Picker.hunt_for`."""
        with self.store():
            return self.picker.hunt_for(self._name(annotator), class_id)

    def next_text(self, annotator: str, hunted: Sequence[Example] | None = ()) -> Shown | None:
        """The text that they have on the screen, if it still awaits them, and else a new one.

        The `hunted` texts come before other picks. None means that they are not ready, and are waited for.
        """
        with self.store() as store, store.locked():
            name = self._name(annotator)
            last, taken = self._on_screen(name), self._reserved_for_others(name)
            aside = self._set_aside.get(name, [])
            own = chain([last] if last else [], (aside.pop() for _ in range(len(aside))))
            if kept := next((one for one in own if self._awaits(one, name, taken)), None):
                current = kept.model_copy(update={"since": time.time()})
            elif found := self._find(name, taken, hunted, after_holdout=bool(last and last.holdout)):
                current = self._as_shown(*found)
            else:
                return None
            store.show(name, current)
            return current

    def count_reserved(self, annotator: str) -> int:
        """How many texts have no answer yet, and are on other people's screens or in their rounds."""
        state = self._store.state
        on_screens = filter(state.is_open, self._reserved_for_others(self._name(annotator)))
        return len({*on_screens, *(example.key for example in state.pending())})

    def offered(self, request: OnText) -> Example:
        """It goes by the text, since the pool may have been replaced by one with the same ids."""
        name, picks = self._name(request.annotator), self._picks
        on_screens = map(self._example, self._own_texts(name))
        # Otherwise it is sent again, or from another tab.
        offered = chain(on_screens, picks.holdout, picks.chosen, picks.spares, self._hunted())
        with_id = (one for one in offered if one.id == request.id)
        example = next((one for one in with_id if request.check in (None, digest(one.key))), None)
        return example or answered_text(self._store.state, request)

    def answer(self, request: Answer) -> None:
        store, name, example = self._store, self._name(request.annotator), self.offered(request)
        if not request.is_skip:
            self._refuse_if_stale(request, example, "Nothing was saved. To replace it, answer again.")
        shown = next((one for one in self._own_texts(name) if one.key == example.key), None)
        picks = self._picks
        is_new = example.key not in store.state.by_text
        is_holdout = shown.holdout if shown else is_new and example in picks.holdout and not request.find
        record_label(
            store,
            request,
            example,
            skipped=request.is_skip,
            holdout=is_holdout,
            suggestion=store.state.classes.label_in_names(request.suggestion),
            example=example if shown and shown.pool == store.manifest.pool.digest else None,
        )
        if is_new and is_holdout:
            self._hold_out_passed_picks(example, picks)

    def undo(self, request: OnText) -> None:
        """Takes back their answer, and puts its text on their screen again."""
        store, name = self._store, self._name(request.annotator)
        example = answered_text(store.state, request)
        self._refuse_if_stale(request, example, "It was not taken back. To change it, use Earlier.")
        store.record([events.Answer.about(example, annotator=name)])
        if left := self._on_screen(name):
            self._set_aside.setdefault(name, []).append(left)
        store.show(name, self._as_shown(example, example.key in store.state.holdout))

    def may_get_suggestion(self, annotator: str, example_id: str) -> Example | None:
        """The text on their screen, unless its label must owe the model nothing.

        So it is with the hold-out, with a hunted text that may yet join that, and with a text for two people,
        whose agreement would be the model's. Once models' labels are checked, other texts go without one too,
        so that the lack does not mark the hold-out.
        """
        with self.store() as store:
            shown = self._on_screen(annotator)
            if shown is None or shown.id != example_id or shown.holdout:
                return None
            if self.picker.is_hunting(self._name(annotator)) and shown.key in self._picks.reserve:
                return None
            example = self._example(shown)
            state = store.state
            is_for_two = (
                example.key in state.labels
                or len(state.assigned_to(example)) > 1
                or self._is_overlap(example.key)
            )
            is_decoy = (
                state.model_answers(most=1) and generator(0, "decoy", example.key).random() < DECOY_SHARE
            )
            return None if is_for_two or is_decoy or example.key in state.holdout else example

    def remember_suggestion(self, annotator: str, example_id: str, suggestion: Output) -> None:
        """So that it is shown with the text again, in whichever browser. It has the ids of its classes."""
        with self.store() as store, store.locked():
            shown = self._on_screen(annotator)
            if shown and shown.id == example_id:
                store.show(self._name(annotator), shown.model_copy(update={"suggestion": suggestion}))

    @property
    def _picks(self) -> Picks:
        return self.picker.picks or Picks()

    def _find(
        self, name: str, taken: set[str], hunted: Sequence[Example] | None, *, after_holdout: bool
    ) -> tuple[Example, bool] | None:
        """A text, and whether it is of the hold-out. Rounds come first, then overlap, then new texts."""
        state, picks = self._store.state, self._picks
        for example in state.pending_for(name):
            if example.key not in taken or state.assigned_to(example):
                return example, example.key in state.holdout
        if example_to_repeat := self._for_second_opinion(name, taken):
            return example_to_repeat, example_to_repeat.key in state.holdout
        if hunted is None:
            return None
        holdout = ((example, True) for example in picks.holdout)
        chosen = ((example, False) for example in chain(hunted, picks.chosen, picks.spares))
        wanted = min(MAX_HOLDOUT, self.picker.holdout_share * (len(state.by_text) + 1))
        is_due = not after_holdout and len(state.holdout) + 1 <= wanted
        in_order = chain(holdout, chosen) if is_due else chain(chosen, holdout)
        return next(
            (one for one in in_order if one[0].key not in state.by_text and one[0].key not in taken), None
        )

    def _hunted(self) -> Iterator[Example]:
        return (example for hunt in self.picker.hunts.copy().values() for example in hunt.chosen)

    def _hold_out_passed_picks(self, drawn: Example, picks: Picks) -> None:
        """Holds out the picked texts that came before this one in the reserve's order.

        A hunt picks reserved texts too. Without them, the hold-out would have too little of its class.
        """
        store, state, batch = self._store, self._store.state, picks.reserve.get(drawn.key)
        by_round = {one.key: earlier.method for earlier in store.rounds for one in earlier.examples}

        def was_picked(key: str) -> bool:
            if key in by_round:
                return by_round[key] not in RANDOM_METHODS
            return any(one.annotator and one.source == "person" for one in state.history(key)[:1])

        passed = takewhile(lambda key: key != drawn.key, picks.reserve)
        joining = [
            key
            for key in passed
            if picks.reserve[key] == batch and key not in state.holdout and was_picked(key)
        ]
        if joining:
            record = RoundRecord(
                method=HOLDOUT,
                seed=0,
                pool=picks.pool_digest,
                holdout=True,
                items=[],
                joining=joining,
                leftovers=0,
                time=datetime.now(UTC).isoformat(),
            )
            store.add_rounds([record])

    def _for_second_opinion(self, name: str, taken: set[str]) -> Example | None:
        state = self._store.state
        for key, answers in state.answers.items() if self._overlap else ():
            has_one_other = len(answers.votes) == 1 and name not in answers.votes and not answers.is_settled
            is_free = key not in taken and name not in answers.skipped_by
            if has_one_other and is_free and self._is_overlap(key):
                return state.by_text[key]
        return None

    def _is_overlap(self, key: str) -> bool:
        return zlib.crc32(key.encode()) < self._overlap * 2**32

    def _reserved_for_others(self, name: str) -> set[str]:
        state = self._store.state
        # The last text that someone has answered stays on their screen if there is no next one.
        on_screens = (
            one
            for other, one in self._store.shown().items()
            if other != normalize_name(name)
            and state.spelling(other) not in state.answers.get(one.key, Answers()).votes
        )
        aside = (one for other, texts in self._set_aside.items() if other != name for one in texts)
        return {one.key for one in chain(on_screens, aside) if one.is_reserved}

    def _awaits(self, shown: Shown, name: str, taken: set[str]) -> bool:
        state = self._store.state
        answers = state.answers.get(shown.key) or Answers()
        has_answered = name in answers.votes or name in answers.skipped_by
        is_wanted = state.is_open(shown.key) or shown.is_second_opinion
        return not has_answered and is_wanted and (shown.is_reserved or shown.key not in taken)

    def _refuse_if_stale(self, request: OnText, example: Example, consequence: str) -> None:
        """Only their own answer matters, since it replaces no other, and they must not see another's."""
        state, name = self._store.state, self._name(request.annotator)
        version = views.own_version(state, example.key, name)
        own = state.answers.get(example.key, Answers()).votes.get(name)
        if request.version not in (None, version) and own is not None:
            message = f"Your answer to this text has meanwhile become {views.label_text(own)}. {consequence}"
            raise Refusal(message, version=version)

    def _as_shown(self, example: Example, holdout: bool) -> Shown:
        is_second = not self._store.state.is_open(example.key)
        return Shown(
            **item_keys(example),
            since=time.time(),
            holdout=holdout,
            pool=self._picks.pool_digest,
            is_second_opinion=is_second,
        )

    def _name(self, annotator: str) -> str:
        return self._store.state.spelling(checked_name(annotator) or "")

    def _on_screen(self, annotator: str) -> Shown | None:
        return self._store.shown().get(normalize_name(self._name(annotator)))

    def _own_texts(self, name: str) -> list[Shown]:
        return [one for one in (self._on_screen(name), *self._set_aside.get(name, ())) if one]

    def _example(self, shown: Shown) -> Example:
        return shown.example(self._store.task, "shown.json")
