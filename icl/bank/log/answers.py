"""Which of a text's answers counts, and what a further answer would do to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from icl.bank.log.events import Answer
from icl.core.records import Output, output_text


@dataclass(frozen=True)
class Answers:
    """`current` has one text's labels and skips that no later answer has replaced, the oldest first.

    An answer replaces or overrules only those that it had seen. So answers from two copies of a bank stand
    side by side, and are a conflict if they differ.
    """

    current: Sequence[Answer] = ()

    @cached_property
    def standing(self) -> list[Answer]:
        """The labels that nothing has overruled."""
        labels = [one for one in self.current if one.label is not None]
        if len(labels) < 2:
            return labels
        labels = [one for one in labels if not self._is_contradicted(one)]
        overruled = {event for one in labels if _rank(one) > _VOTE for event in one.seen}
        return [one for one in labels if one.event not in overruled]

    @property
    def deciding(self) -> Answer | None:
        """The answer whose label counts. Among votes that is the commonest, and in a tie the newest."""
        if len(self.standing) < 2:
            return next(iter(self.standing), None)
        counts = Counter(map(output_text, self.votes.values()))
        return max(
            reversed(self.standing),
            key=lambda one: (_rank(one), one.is_vote and counts[output_text(one.label)]),
        )

    @property
    def label(self) -> Output | None:
        deciding = self.deciding
        return deciding and deciding.label

    @cached_property
    def votes(self) -> dict[str, Output]:
        """Each named annotator's latest label, overruled or not."""
        return {one.annotator: one.label for one in self.current if one.annotator and one.is_vote}

    @property
    def skipped_by(self) -> set[str | None]:
        """None stands for a skip without a name."""
        return {one.annotator for one in self.current if one.skipped}

    @property
    def is_conflict(self) -> bool:
        return any(one.label != self.standing[0].label for one in self.standing)

    @property
    def is_settled(self) -> bool:
        """Whether a ruling or a label without a name counts, and no one disputes it."""
        return bool(self.deciding and not self.deciding.is_vote and not self.is_conflict)

    @property
    def is_confirmed(self) -> bool:
        """Whether the label has had a second look."""
        agreeing = [one for one in self.standing if one.label == self.label]
        return any(one.ruling or one.confirms for one in agreeing) or sum(one.is_vote for one in agreeing) > 1

    @property
    def by_person(self) -> dict[str, Output]:
        """The votes, and any other labels that stand. A single ruling is no party to a conflict."""
        others = [one for one in self.standing if not one.is_vote]
        if len(others) == 1 and others[0].ruling:
            others = []
        labels: dict[str, Output] = {}
        counts: Counter[str] = Counter()
        for one in *(one for one in self.current if one.is_vote), *others:
            name = one.annotator or ("imported" if one.source == "import" else "unnamed")
            counts[name := f"ruling by {name}" if one.ruling else name] += 1
            labels[name if counts[name] == 1 else f"{name} ({counts[name]})"] = one.label
        return labels

    def effect(self, answer: Answer) -> str:
        """What the answer would change: the name of the field of `Recorded` that counts it."""
        if answer.label is None:
            return self._effect_without_label(answer)
        earlier = self.standing
        if answer.is_vote:
            earlier = [one for one in self.current if one.is_vote and one.annotator == answer.annotator]
        if not earlier:
            return "added"
        becomes_ruling = answer.ruling and not any(one.ruling for one in earlier)
        return (
            "corrected"
            if becomes_ruling or any(one.label != answer.label for one in earlier)
            else "unchanged"
        )

    def is_vouched_for(self, repeat: Answer) -> bool:
        """Whether an answer that repeats the label still adds something: a person stands by it."""
        if repeat.label is None or not self.deciding or self.is_confirmed:
            return False
        return repeat.confirms or (
            self.deciding.source == "import" and repeat.source == "person" and not repeat.table
        )

    def linked(self, answer: Answer) -> Answer:
        """The answer as it follows these: with the ids of those that it replaces, and of the others."""
        if answer.label is None and self.effect(answer) == "unchanged":
            return answer.model_copy(update={"skipped": False})
        # A person's label without a name overrules all, and so takes the place of a ruling.
        if _rank(answer) == _UNNAMED and answer.label is not None and any(one.ruling for one in self.current):
            answer = answer.model_copy(update={"ruling": True})
        replaces = tuple(one.event for one in self.current if _replaces(answer, one))
        seen = tuple(one.event for one in self.current if one.event not in replaces)
        return answer.model_copy(update={"replaces": replaces, "seen": seen}) if self.current else answer

    def _effect_without_label(self, answer: Answer) -> str:
        name, replaced = answer.annotator, [one for one in self.current if _replaces(answer, one)]
        if not answer.skipped:
            return "corrected" if replaced else "unchanged"
        keeps_label = answer.keeps_labels and (name in self.votes if name else self.label is not None)
        is_repeat = name in self.skipped_by and all(one.skipped and one.annotator == name for one in replaced)
        return "unchanged" if keeps_label or is_repeat else "skipped"

    def _is_contradicted(self, answer: Answer) -> bool:
        """A label without a name gives way to a later vote that differs, unless it is a ruling."""
        return not (answer.annotator or answer.ruling) and any(
            one.is_vote and answer.event in one.seen and one.label != answer.label for one in self.current
        )


_IMPORT, _VOTE, _UNNAMED, _RULING = range(4)


def _rank(answer: Answer) -> int:
    if answer.ruling:
        return _RULING
    if answer.annotator:
        return _VOTE
    return _IMPORT if answer.source == "import" else _UNNAMED


def _replaces(new: Answer, old: Answer) -> bool:
    is_same_person = old.annotator == new.annotator and not old.ruling
    if new.label is None:
        if new.ruling:
            return old.event in new.replaces
        return not new.keeps_labels and (is_same_person or not new.annotator)
    if old.skipped:
        return old.annotator is None or (new.is_vote and is_same_person)
    # A ruling only overrules, so that it can be taken back.
    return not new.ruling and is_same_person and _rank(old) <= _rank(new)
