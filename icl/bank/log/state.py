"""The labels and classes that a bank's events add up to."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from icl.bank.log.classes import changed_task
from icl.bank.log.events import Answer, ClassChange, Event, LogEntry
from icl.core.errors import located
from icl.core.records import Demonstration, Example, Output, normalize_name, output_text
from icl.tasks.task import Task


@dataclass
class Answers:
    """All that was said about one text."""

    #: Each named annotator's latest label, the newest last.
    votes: dict[str, Output] = field(default_factory=dict)
    unnamed: Output | None = None
    ruling: Output | None = None
    #: Whether the ruling or the unnamed label came after every vote that differs from it.
    is_settled: bool = False
    #: Who skipped it. None stands for a skip without a name.
    skipped_by: set[str | None] = field(default_factory=set)

    @property
    def label(self) -> Output | None:
        """The label that counts. Among votes that is the commonest, and in a tie the newest."""
        if self.ruling is not None:
            return self.ruling
        if self.is_settled or not self.votes:
            return self.unnamed
        counts = Counter(map(output_text, self.votes.values()))
        return max(reversed(self.votes.values()), key=lambda label: counts[output_text(label)])

    @property
    def is_conflict(self) -> bool:
        label = self.label
        return not self.is_settled and any(vote != label for vote in self.votes.values())

    def apply(self, answer: Answer) -> None:
        name, label = answer.annotator, answer.label
        if label is not None and name and not answer.ruling:
            self.votes.pop(name, None)
            self.votes[name] = label
            self.is_settled &= label == self.label
            self.skipped_by -= {name, None}
        elif label is not None:
            if answer.ruling or self.ruling is not None:
                self.ruling = label
            else:
                self.unnamed = label
            self.is_settled = True
            self.skipped_by.discard(None)
        elif answer.skipped and answer.keeps_labels:
            if name not in self.votes and (name or self.label is None):
                self.skipped_by.add(name)
        else:
            self._withdraw(name)
            if answer.skipped:
                self.skipped_by.add(name)

    def _withdraw(self, name: str | None) -> None:
        if name:
            self.votes.pop(name, None)
            self.skipped_by.discard(name)
        else:
            self.votes, self.skipped_by = {}, set()
            self.unnamed, self.ruling, self.is_settled = None, None, False


class LabelState:
    """The bank's labels and task, after the events so far. Only `apply` decides what an event means.

    Everything is keyed by `Example.key`, so copies of a text share one answer whatever their ids. Its methods
    loop over copies, since another thread may apply an event meanwhile.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.answers: dict[str, Answers] = {}
        #: The label that counts, for each text that has one.
        self.labels: dict[str, Output] = {}
        self.skipped: set[str] = set()
        self.holdout: set[str] = set()
        #: The digests of the pools from which hold-out rows came without a round, as on the page.
        self.holdout_pools: set[str] = set()
        #: The label that a text had when all its answers were taken back.
        self.reopened: dict[str, Output] = {}
        #: For each text and annotator who was shown a suggestion, whether they took it.
        self.took_suggestion: dict[tuple[str, str | None], bool] = {}
        self.by_id: dict[str, Example] = {}
        self.by_text: dict[str, Example] = {}
        self._offered: list[Example] = []
        # In the order of each text's first answer.
        self._answered: dict[str, Example] = {}
        self._assigned: dict[str, set[str]] = {}
        self._spellings: dict[str, str] = {}
        self._suggestions: dict[tuple[str, str | None], Output] = {}

    def offer(
        self, examples: Sequence[Example], assigned: Mapping[str, Iterable[str]], *, holdout: bool
    ) -> None:
        """Adds a round. `assigned` has the ids for each annotator, and the others are for anyone."""
        ids_by_name = {name: set(ids) for name, ids in assigned.items()}
        for example in examples:
            self._offered.append(example)
            self._remember(example)
            if names := {self._register(name) for name, ids in ids_by_name.items() if example.id in ids}:
                self._assigned.setdefault(example.key, set()).update(names)
            if holdout:
                self.holdout.add(example.key)

    def apply_entries(self, entries: Iterable[LogEntry]) -> None:
        """Raises if a label that still counts for someone does not suit the task."""
        places = {}
        for _, place, event in entries:
            if key := self.apply(event, place):
                places[key] = place
        for key, place in places.items():
            with located(place):
                for label in self.labels.get(key), *self.answers[key].votes.values():
                    if label is not None:
                        self.task.output_type.check_stored(label)

    def apply(self, event: Event, place: str) -> str | None:
        """Returns the key of the text, if the event gives it a label."""
        if isinstance(event, ClassChange):
            with located(place):
                self.task = changed_task(self.task, event)
            if event.rename_class:
                self._follow_renaming()
            return None
        example = event.example(self.task, place)
        key = example.key
        self._answered[key] = example
        self._remember(example)
        if event.holdout:
            self.holdout.add(key)
            if event.holdout_pool:
                self.holdout_pools.add(event.holdout_pool)
        if event.annotator:
            self._register(event.annotator)
        if event.label is not None:
            self._note_suggestion(key, event)
        elif not (event.skipped or event.annotator) and key in self.labels:
            self.reopened[key] = self.labels[key]
        self.answers.setdefault(key, Answers()).apply(self._in_current_names(event))
        self._recount(key)
        return None if event.label is None else key

    def effect(self, answer: Answer) -> str:
        """What the answer would change: the name of the field of `Recorded` that counts it."""
        answer = self._in_current_names(answer)
        before = self.answers.get(answer.key, Answers())
        if answer.label is None:
            after = deepcopy(before)
            after.apply(answer)
            return "unchanged" if after == before else "skipped" if answer.skipped else "corrected"
        is_vote = answer.annotator and not answer.ruling
        earlier = before.votes.get(answer.annotator or "") if is_vote else before.label
        if earlier is None:
            return "added"
        settles = not is_vote and (before.is_conflict or (answer.ruling and before.ruling is None))
        return "corrected" if earlier != answer.label or settles else "unchanged"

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

    def _note_suggestion(self, key: str, answer: Answer) -> None:
        """A suggestion that was seen still counts when the answer is changed."""
        seen_by = key, answer.annotator
        if answer.suggestion is not None:
            self._suggestions[seen_by] = answer.suggestion
        if seen_by in self._suggestions:
            suggestion = self._current(self._suggestions[seen_by])
            self.took_suggestion[seen_by] = suggestion == self._current(answer.label)

    def _remember(self, example: Example) -> None:
        self.by_id[example.id] = example
        self.by_text.setdefault(example.key, example)

    def _register(self, annotator: str) -> str:
        return self._spellings.setdefault(normalize_name(annotator), annotator)

    def _current(self, label: Output) -> Output:
        return self.task.output_type.in_current_names(label)

    def _in_current_names(self, answer: Answer) -> Answer:
        """Another copy of the bank may have spelt a name otherwise, or not have known of a renaming."""
        name = answer.annotator and self.spelling(answer.annotator)
        return answer.model_copy(update={"annotator": name, "label": self._current(answer.label)})

    def _recount(self, key: str) -> None:
        answers = self.answers[key]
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

    def _follow_renaming(self) -> None:
        for key, answers in self.answers.items():
            answers.votes = {name: self._current(vote) for name, vote in answers.votes.items()}
            answers.unnamed = self._current(answers.unnamed)
            answers.ruling = self._current(answers.ruling)
            self._recount(key)
