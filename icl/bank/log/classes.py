"""Checks a change to a task's classes before it is recorded, and says what a new class resembles."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from icl.bank.log.class_ids import Classes
from icl.bank.log.events import ClassChange
from icl.core import limits
from icl.core.errors import NAMES_LISTED, IclError, notify, suggest
from icl.core.records import normalize_name, normalize_text
from icl.data.writers import FORMULA_ERROR
from icl.tasks.task import Task

#: How alike two names must be for one to be a likely typo of the other, from 0 to 1.
MIN_RESEMBLANCE = 0.75
#: So many new names are compared with the others, the rarest first.
MAX_COMPARED = 100


def changed_task(task: Task, *changes: ClassChange) -> Task:
    """The task as it would be after changes that are not recorded yet."""
    if not changes:
        return task
    classes = Classes(task)
    for change in changes:
        classes.apply(classes.change_in_ids(change))
    return classes.task


def present_class(task: Task, name: str) -> str | None:
    """The class that has this name or word now. A former name does not count."""
    is_alias = normalize_name(name) in map(normalize_name, task.aliases)
    return None if is_alias else task.output_type.find_class(name)


def _without_existing(task: Task, names: Iterable[str]) -> list[str]:
    first_spellings: dict[str, str] = {}
    for name in names:
        if not present_class(task, name):
            first_spellings.setdefault(normalize_name(name), name)
    return list(first_spellings.values())


def require_class(task: Task, name: str) -> str:
    _require_classes(task)
    if label := task.output_type.find_class(name):
        return label
    raise IclError(f"{name!r:.60} is not a class. {suggest(name, task.classes)}".strip())


def addition(task: Task, names: Sequence[str]) -> list[ClassChange]:
    """The changes that add those of the names that are new."""
    if names:
        _require_classes(task)
    new = _without_existing(task, map(_checked_name, names))
    if new and len(task.classes) + len(new) > limits.CLASSES:
        raise IclError(
            f"That would make {len(task.classes) + len(new):,} classes, and the limit is {limits.CLASSES:,}. "
            "Is this the column of the labels?"
        )
    return [ClassChange(change="add", class_id=name, to=name) for name in new]


def renaming(task: Task, name: str, new_name: str) -> list[ClassChange]:
    name, new_name = require_class(task, name), _checked_name(new_name)
    target = present_class(task, new_name)
    is_merge = target not in (None, name)
    change = ClassChange(change="merge" if is_merge else "rename", class_id=name, to=new_name)
    if changed_task(task, change).open_classes != task.open_classes:
        raise IclError("That would leave a single class. Add another first.")
    if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", task.instruction, re.IGNORECASE):
        notify(f"The instruction in bank.json still names {name!r}. Change it there.")
    return [] if name == new_name else [change]


def describing(task: Task, name: str, description: str) -> list[ClassChange]:
    if not isinstance(description, str):
        raise IclError(f"A description is a text. Got {description!r:.60}.")
    limits.check_texts([description], "The description")
    name, description = require_class(task, name), normalize_text(description)
    is_new = task.descriptions.get(name, "") != description
    return [ClassChange(change="describe", class_id=name, to=description)] if is_new else []


def unknown_classes(task: Task, cells: Iterable[str]) -> Counter[str]:
    """With open classes, how many of the cells name each new one."""
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells if task.open_classes else ()).items():
        # Reading the label reports what is wrong with it, and where.
        with suppress(IclError):
            for name in map(_checked_name, task.output_type.unknown_classes(cell)):
                counts[name] += count
    return counts


def report_new_classes(before: Task, after: Task, uses: Counter[str]) -> None:
    """Names the classes that labels brought in, and any new one that may be a typo."""
    new = [name for name in after.classes if name not in before.classes]
    if uses and new:
        more = f", and {len(new) - NAMES_LISTED} more" if len(new) > NAMES_LISTED else ""
        notify(f"New classes: {', '.join(map(repr, new[:NAMES_LISTED]))}{more}.")
    # Each is compared with the old classes, and with the new ones that have more labels.
    by_falling_use = sorted(new, key=lambda name: -uses[name])
    names, pairs = [*before.classes, *by_falling_use], []
    for position in range(max(len(before.classes), len(names) - MAX_COMPARED), len(names)):
        if close := similar_class(names[position], names[:position]):
            pairs.append(f"{names[position]!r} resembles {close!r}")
    if pairs:
        notify(
            f"The new class {'; '.join(pairs[-NAMES_LISTED:])}. To repair a typo, merge the two: "
            "`icl classes BANK --rename TYPO CLASS` (in Python, rename_class)."
        )


def similar_class(name: str, classes: Iterable[str]) -> str | None:
    """The class of which the name may be a typo."""
    by_letters = {_letters(one): one for one in classes}
    close = difflib.get_close_matches(_letters(name), by_letters, 1, MIN_RESEMBLANCE)
    return by_letters[close[0]] if close else None


# An import compares up to MAX_COMPARED new names with every class.
@lru_cache(limits.CLASSES)
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", normalize_name(name))


def _require_classes(task: Task) -> None:
    if not task.output_type.has_labels:
        raise IclError("This bank's outputs are not classes, so none can be added or changed.")


def _checked_name(name: str) -> str:
    limits.check_texts([name], "A class's name")
    name = normalize_text(name)
    if not 0 < len(name) <= limits.NAME_CHARACTERS or FORMULA_ERROR.fullmatch(name):
        raise IclError(
            f"{name!r:.60} cannot be a class. A name has 1 to {limits.NAME_CHARACTERS} characters, "
            "and is no formula's error."
        )
    return name
