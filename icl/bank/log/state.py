"""The labels and classes that a bank's events add up to."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import islice

from icl.bank.log.answers import Answers
from icl.bank.log.class_ids import Classes
from icl.bank.log.events import Answer, ClassChange, Event, LogEntry
from icl.core.errors import located
from icl.core.hashing import digest
from icl.core.records import Demonstration, Example, Output, normalize_name
from icl.tasks.task import Task


class LabelState:
    """The bank's labels and task. They depend only on which events there are, and not on how they came.

    Everything is keyed by `Example.key`, so copies of a text share one answer whatever their ids. Its methods
    loop over copies, since another thread may apply an event meanwhile.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.classes = Classes(task)
        #: What people and imports have said about each text.
        self.answers: dict[str, Answers] = {}
        #: The label that counts, for each text that has one.
        self.labels: dict[str, Output] = {}
        self.skipped: set[str] = set()
        self.holdout: set[str] = set()
        #: The digests of the pools from which hold-out rows came without a round, as on the page.
        self.holdout_pools: set[str] = set()
        self.by_id: dict[str, Example] = {}
        self.by_text: dict[str, Example] = {}
        #: The ids of all events, and the `LogEntry.order` of the last.
        self.events: set[str] = set()
        self.latest = (0, "")
        #: For each text, the `RoundRecord.reused_names` of the round that offered it.
        self.names_when_offered: dict[str, Mapping[str, str]] = {}
        # Each text's answers as the log has them, by their ids.
        self._history: dict[str, dict[str, Answer]] = {}
        self._replaced: set[str] = set()
        self._by_model: dict[str, dict[str, Answer]] = {}
        self._refused_by_model: dict[str, dict[str, Answer]] = {}
        self._offered: list[Example] = []
        # In the order of each text's first answer.
        self._answered: dict[str, Example] = {}
        self._assigned: dict[str, set[str]] = {}
        self._spellings: dict[str, str] = {}

    def offer(
        self,
        examples: Sequence[Example],
        assigned: Mapping[str, Iterable[str]],
        reused_names: Mapping[str, str],
        *,
        holdout: bool,
    ) -> None:
        """Adds a round. `assigned` has the ids for each annotator, and the others are for anyone."""
        ids_by_name = {name: set(ids) for name, ids in assigned.items()}
        for example in examples:
            self._offered.append(example)
            self._remember(example)
            self.names_when_offered.setdefault(example.key, reused_names)
            if names := {self._register(name) for name, ids in ids_by_name.items() if example.id in ids}:
                self._assigned.setdefault(example.key, set()).update(names)
            if holdout:
                self.holdout.add(example.key)

    def apply_entries(self, entries: Iterable[LogEntry]) -> None:
        """Applies events that are later than all so far. Raises if a current label does not suit the task."""
        places, has_new_names = {}, False
        # Two copies may have migrated one older line after different others.
        for entry in sorted(entries, key=lambda entry: (entry.order, getattr(entry.event, "seen", ()))):
            place, event = entry
            if key := self.apply(event, place):
                places[key] = place
            has_new_names |= isinstance(event, ClassChange) and event.change != "describe"
            self.latest = entry.order
        self.task = self.classes.task
        for key in self._history if has_new_names else places:
            self._recount(key)
        for key, place in places.items():
            with located(place):
                for label in self.labels.get(key), *self.answers[key].votes.values():
                    if label is not None:
                        self.task.output_type.check_stored(label)

    def apply(self, event: Event, place: str) -> str | None:
        """Takes note of the event, and returns the key of the text whose label is to be counted again."""
        self.events.add(event.event)
        if isinstance(event, ClassChange):
            with located(place):
                self.classes.apply(event)
            return None
        example = event.example(self.task, place)
        key = example.key
        if event.source == "model":
            by_model = self._refused_by_model if event.label is None else self._by_model
            by_model.setdefault(event.annotator or "", {})[key] = event
            return None
        self._answered[key] = example
        self._remember(example)
        if event.holdout:
            self.holdout.add(key)
            if event.holdout_pool:
                self.holdout_pools.add(event.holdout_pool)
        if event.annotator:
            self._register(event.annotator)
        self._history.setdefault(key, {}).setdefault(event.event, event)
        self._replaced.update(event.replaces)
        return key

    def linked(self, events: Sequence[Event]) -> Iterator[Event]:
        """New events as the log stores them: with classes' ids, and with the answers that each had seen."""
        classes = self.classes
        # A text may be answered by several people at once.
        current: dict[str, Sequence[Answer]] = {}
        for event in events:
            if isinstance(event, ClassChange):
                classes = classes.copy() if classes is self.classes else classes
                classes.apply(change := classes.change_in_ids(event))
                yield change
                continue
            if event.source != "model":
                before = current.get(key := event.key) or self.current_answers(key)
                event = Answers(before).linked(self._respelt(event))
                current[key] = [*(one for one in before if one.event not in event.replaces), event]
            yield in_ids(event, classes)

    def effect(self, answer: Answer) -> str:
        """What the answer would change: the name of the field of `Recorded` that counts it."""
        if answer.source != "model":
            return self.answers.get(answer.key, Answers()).effect(self._respelt(answer))
        if (earlier := self._by_model.get(answer.annotator or "", {}).get(answer.key)) is None:
            return "added"
        is_same = self.classes.label_in_names(earlier.label) == answer.label
        if is_same and answer.confidence is not None:
            is_same = earlier.confidence is not None and math.isclose(answer.confidence, earlier.confidence)
        return "unchanged" if is_same else "corrected"

    def history(self, key: str) -> list[Answer]:
        """All that people and imports have said about a text, in today's names, the oldest first."""
        return list(map(self._in_names, self._history.get(key, {}).copy().values()))

    def current_answers(self, key: str) -> list[Answer]:
        return [
            self._in_names(one)
            for one in self._history.get(key, {}).copy().values()
            if one.event not in self._replaced and (one.skipped or one.label is not None)
        ]

    def version_of(self, key: str) -> str:
        """It changes whenever an answer to the text is added or taken back."""
        return digest(sorted(self._history.get(key, ())))[:16]

    def model_answers(self, most: int | None = None) -> dict[str, list[Answer]]:
        """Each model's latest label for each text. None of them is a demonstration, or in the hold-out."""
        return {
            model: list(map(self._in_names, islice(answers.copy().values(), most)))
            for model, answers in self._by_model.copy().items()
        }

    def model_replies(self, model: str) -> dict[str, Answer]:
        """By the texts' keys: its labels, and a skip for each text on which `icl teach` got none from it."""
        replies = self._refused_by_model.get(model, {}) | self._by_model.get(model, {})
        return {key: self._in_names(one) for key, one in replies.items()}

    def took_suggestions(self) -> list[bool]:
        """For each text and annotator who was shown a suggestion, whether it is their last label."""
        took = []
        for key, history in self._history.copy().items():
            suggestions = {
                one.annotator: self.classes.label_in_names(one.suggestion)
                for one in history.copy().values()
                if one.suggestion is not None
            }
            for name, suggestion in suggestions.items():
                own = (one for one in self.history(key) if one.annotator == (name and self.spelling(name)))
                took += [one.label == suggestion for one in own if one.label is not None][-1:]
        return took

    @property
    def annotators(self) -> list[str]:
        return list(self._spellings.values())

    def assigned_and_unanswered(self) -> dict[str, int]:
        """For each annotator who has any, how many texts of their rounds await them."""
        counts = Counter(
            name
            for key, names in self._assigned.items()
            for name in names
            if self._awaits(self.by_text[key], name)
        )
        return dict(sorted(counts.items()))

    def spelling(self, annotator: str) -> str:
        """Ann and ann are one person, who keeps the name that came first."""
        return self._spellings.get(normalize_name(annotator), annotator)

    def is_open(self, key: str) -> bool:
        """Whether the text is neither labelled nor skipped."""
        return key not in self.labels and key not in self.skipped

    def assigned_to(self, example: Example) -> set[str]:
        """The annotators to whom a round gave it."""
        return self._assigned.get(example.key, set())

    def labelled(self, *, holdout: bool = False) -> list[Demonstration]:
        """Returns the demonstrations, or with `holdout` only the labelled examples of the hold-out."""
        labels = self.labels.copy()
        return [
            Demonstration(example, deepcopy(labels[key]))
            for key, example in self._answered.copy().items()
            if key in labels and (key in self.holdout) == holdout
        ]

    def answered_holdout(self) -> list[tuple[Example, Output | None]]:
        """The hold-out's examples with their labels, and then those that were skipped, with None."""
        skipped = [(self.by_text[key], None) for key in sorted(self.holdout & self.skipped)]
        return [*((demo.example, demo.output) for demo in self.labelled(holdout=True)), *skipped]

    def known(self) -> list[Example]:
        """Every example that was offered, and then any other that was answered. Each comes once."""
        # After a merge by git, two texts may have one id.
        return list({(one.id, one.key): one for one in (*self._offered, *self._answered.values())}.values())

    def pending(self, *, with_holdout: bool = True) -> list[Example]:
        """Returns the `known` examples that are neither labelled nor skipped. Each text comes once."""
        by_text = {example.key: example for example in self.known() if self.is_open(example.key)}
        return [example for key, example in by_text.items() if with_holdout or key not in self.holdout]

    def pending_for(self, annotator: str) -> list[Example]:
        """What was assigned to this person and lacks their answer, and what is pending for anyone."""
        name = self.spelling(annotator)
        return list({one.key: one for one in self.known() if self._awaits(one, name)}.values())

    def _awaits(self, example: Example, name: str) -> bool:
        answers, assigned = self.answers.get(example.key) or Answers(), self._assigned.get(example.key)
        if name in answers.votes or answers.skipped_by & {name, None} or answers.is_settled:
            return False
        return name in assigned if assigned else self.is_open(example.key)

    def _remember(self, example: Example) -> None:
        self.by_id[example.id] = example
        self.by_text.setdefault(example.key, example)

    def _register(self, annotator: str) -> str:
        return self._spellings.setdefault(normalize_name(annotator), annotator)

    def _respelt(self, answer: Answer) -> Answer:
        """Another copy of the bank may have spelt the annotator's name otherwise."""
        name = answer.annotator and self.spelling(answer.annotator)
        return answer if name == answer.annotator else answer.model_copy(update={"annotator": name})

    def _in_names(self, answer: Answer) -> Answer:
        label = self.classes.label_in_names(answer.label)
        return self._respelt(answer if label == answer.label else answer.model_copy(update={"label": label}))

    def _recount(self, key: str) -> None:
        answers = self.answers[key] = Answers(self.current_answers(key))
        if (label := answers.label) is None:
            self.labels.pop(key, None)
        else:
            self.labels[key] = label
        skipped_by = answers.skipped_by
        all_skipped = None in skipped_by or self._assigned.get(key, set()) <= skipped_by
        if label is None and skipped_by and all_skipped:
            self.skipped.add(key)
        else:
            self.skipped.discard(key)


def in_ids(answer: Answer, classes: Classes) -> Answer:
    ids = {"label": classes.label_in_ids(answer.label), "suggestion": classes.label_in_ids(answer.suggestion)}
    return (
        answer if list(ids.values()) == [answer.label, answer.suggestion] else answer.model_copy(update=ids)
    )
