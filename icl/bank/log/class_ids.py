"""A bank's classes by their ids, which stay when names change."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, count
from typing import Self

from icl.bank.log.events import ClassChange
from icl.core import limits
from icl.core.errors import IclError
from icl.core.hashing import digest
from icl.core.records import Output, normalize_name
from icl.tasks.task import Task

# Each label of the log is looked up.
_spelling = lru_cache(limits.CLASSES)(normalize_name)


@dataclass
class _Class:
    name: str
    #: Its word in prompts, if that is not its name.
    word: str | None = None
    description: str = ""
    position: int = 0


class Classes:
    """The classes of a task after the changes so far.

    A class's id is its first name, with a number if another had that. So two copies of a bank that each add
    a name have one class, and two that make the same renamings agree. Only a merge makes two classes one.
    """

    def __init__(self, first: Task) -> None:
        self._first = first
        self._by_id: dict[str, _Class] = {}
        self._merged_into: dict[str, str] = {}
        self._id_by_spelling: dict[str, str] = {}
        #: Who has each normalised name or word now. Two copies may have given one name to two classes.
        self._holders: dict[str, list[str]] = {}
        #: Each former name as it was spelt, with its last holder, by its normalised form.
        self._former = {normalize_name(alias): (alias, name) for alias, name in first.aliases.items()}
        self._applied: set[tuple[str, str, str]] = set()
        #: For each normalised name that has passed from one class to another, the step at which it did.
        self.reused_at: dict[str, int] = {}
        for name, word in first.classes.items():
            self._add(name, _Class(name, None if word == name else word, first.descriptions.get(name, "")))
            if word != name:
                self._holders.setdefault(normalize_name(word), [name])

    @cached_property
    def task(self) -> Task:
        if not self._applied:
            return self._first
        named = {name: self._by_id[class_id] for class_id, name in self._names.items()}
        former = (pair for spelling, pair in self._former.items() if not self._holders.get(spelling))
        return self._first.updated(
            "The classes",
            classes={name: one.word or name for name, one in named.items()},
            descriptions={name: one.description for name, one in named.items()},
            aliases={alias: self.name_of(class_id) for alias, class_id in former},
            # Two copies may each have merged classes, and together have left only one.
            open_classes=self._first.open_classes or (len(named) < 2 and not self._first.multi_label),
        )

    def copy(self) -> Self:
        """One on which changes can be tried."""
        return deepcopy(self, {id(task): task for task in (self._first, self.task)})

    @property
    def version(self) -> str:
        """It changes with any class's name or description."""
        return digest(list(self._names.items()), dict(self.task.descriptions))

    @property
    def ids(self) -> list[str]:
        """Those of merged classes too."""
        return list(self._id_by_spelling.values())

    def has_id(self, class_id: str) -> bool:
        return normalize_name(class_id) in self._id_by_spelling

    def id_of(self, name: str) -> str:
        """The class that has or last had this name or word. What is no class stays, and is refused later."""
        spelling = _spelling(name)
        if holders := self._holders.get(spelling):
            return holders[0]
        if spelling in self._former:
            return self._root(self._former[spelling][1])
        return next((class_id for class_id, shown in self._names.items() if shown == name), name)

    def name_of(self, class_id: str) -> str:
        """Its name now, or that of the class into which it was merged."""
        if (one := self._by_id.get(root := self._root(class_id))) is None:
            return class_id
        return one.name if self._holders[_spelling(one.name)][0] == root else self._names[root]

    def has_name(self, name: str) -> bool:
        return bool(self._holders.get(normalize_name(name)))

    def label_in_ids(self, label: Output) -> Output:
        if not self._first.output_type.has_labels or not isinstance(label, str | list):
            return label
        return self.id_of(label) if isinstance(label, str) else list(map(self.id_of, label))

    def label_in_names(self, label: Output) -> Output:
        if not self._first.output_type.has_labels or not isinstance(label, str | list):
            return label
        if isinstance(label, str):
            return self.name_of(label)
        tags = sorted(set(map(self._root, label)), key=lambda tag: self._by_id.get(tag, _Class(tag)).position)
        return list(map(self.name_of, tags))

    def change_in_ids(self, change: ClassChange) -> ClassChange:
        if change.change == "add":
            candidates = chain([change.to], (f"{change.to}#{number}" for number in count(2)))
            return change.model_copy(
                update={"class_id": next(one for one in candidates if not self.has_id(one))}
            )
        to = self.id_of(change.to) if change.change == "merge" else change.to
        return change.model_copy(update={"class_id": self.id_of(change.class_id), "to": to})

    def apply(self, change: ClassChange) -> None:
        """Any change applies, also one that was made to another copy. They come in the log's order."""
        if (identity := (change.event, change.change, change.class_id)) in self._applied and change.event:
            return
        self._applied.add(identity)
        for derived in "task", "_names":
            self.__dict__.pop(derived, None)
        if change.change == "add":
            if not self.has_id(change.class_id):
                self._add(change.class_id, _Class(change.to), change.step)
            return
        class_id = self._known(change.class_id)
        if class_id in self._merged_into:
            # Another copy has merged it meanwhile. To follow that would change, or merge, a third class.
            if change.change == "rename":
                self._former.setdefault(normalize_name(change.to), (change.to, class_id))
        elif change.change == "describe":
            self._by_id[class_id].description = change.to
        elif change.change == "rename":
            self._rename(class_id, change.to, change.step)
        elif (target := self._root(self._known(change.to))) != class_id:
            merged, kept = self._by_id.pop(class_id), self._by_id[target]
            self._merged_into[class_id] = target
            kept.description = kept.description or merged.description
            for name in filter(None, (merged.name, merged.word)):
                self._release(name, class_id)

    @cached_property
    def _names(self) -> dict[str, str]:
        """By id. Of classes that were given one name, all but the first get a number."""
        names, taken = {}, {spelling for spelling, holders in self._holders.items() if holders}
        for class_id, one in self._by_id.items():
            names[class_id] = one.name
            if self._holders[normalize_name(one.name)][0] != class_id:
                numbered = (f"{one.name} ({number})" for number in count(2))
                names[class_id] = next(name for name in numbered if normalize_name(name) not in taken)
                taken.add(normalize_name(names[class_id]))
        return names

    def _add(self, class_id: str, new: _Class, step: int = 0) -> None:
        new.position = len(self._id_by_spelling)
        self._by_id[class_id] = new
        self._id_by_spelling[normalize_name(class_id)] = class_id
        self._take(new.name, class_id, step)

    def _rename(self, class_id: str, name: str, step: int) -> None:
        one = self._by_id[class_id]
        if normalize_name(one.name) not in (normalize_name(name), normalize_name(one.word or "")):
            self._release(one.name, class_id)
        one.name, one.word = name, None if one.word == name else one.word
        self._take(name, class_id, step)

    def _take(self, name: str, class_id: str, step: int) -> None:
        holders = self._holders.setdefault(spelling := normalize_name(name), [])
        if class_id not in holders:
            # In bank.json, a class's name comes before another's word.
            holders.insert(len(holders) if step else 0, class_id)
        if spelling in self._former and self._root(self._former[spelling][1]) != class_id:
            self.reused_at[spelling] = step

    def _release(self, name: str, class_id: str) -> None:
        spelling = normalize_name(name)
        self._holders[spelling] = [holder for holder in self._holders[spelling] if holder != class_id]
        self._former[spelling] = name, class_id

    def _known(self, class_id: str) -> str:
        if not self.has_id(class_id):
            raise IclError(f"the class {class_id!r:.60} is not in bank.json. Put it back.")
        return self._id_by_spelling[normalize_name(class_id)]

    def _root(self, class_id: str) -> str:
        if class_id not in self._by_id:
            class_id = self._id_by_spelling.get(normalize_name(class_id), class_id)
        while class_id in self._merged_into:
            class_id = self._merged_into[class_id]
        return class_id
