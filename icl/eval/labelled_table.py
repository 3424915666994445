"""A source's labelled rows. Their texts wait on the disk, since a study samples few of them."""

import json
import math
import sys
from array import array
from collections.abc import Hashable, Mapping
from typing import BinaryIO

from icl.core.errors import IclError, notify, suggest
from icl.core.records import Demonstration, Example, normalize_name
from icl.data.rows import report_empty
from icl.data.tables import read_rows
from icl.tasks.task import Task, fraction, without_decimals

#: As the column to split by, it stands for all of a task's identity columns.
IDENTITIES = "identities"
NO_VALUE = "(empty)"


class Table:
    """For each row: its `units` entry, its `turns` entry, the `groups` it lies in, and its `domains`.

    `renamed` maps the task's column names to the file's.
    """

    def __init__(self, task: Task, renamed: Mapping[str, str], split_by: str | None, spool: BinaryIO) -> None:
        self._task, self._split_by, self._spool = task, split_by, spool
        by_column = None if split_by == IDENTITIES else split_by
        extra = filter(None, [task.unit, task.order, task.groups, *task.identities, by_column])
        self._columns = {name: renamed.get(name, name) for name in (*task.inputs, task.output, *extra)}
        if normalize_name(output := self._columns[task.output]) in [
            normalize_name(self._columns[n]) for n in task.inputs
        ]:
            raise IclError(f"data.columns: {output!r} is both an input and the output.")
        self._offsets = array("q")
        self._spellings: dict[str, str] = {}
        self.units: list[Hashable] = []
        self.turns = array("d")
        self.groups: list[tuple[str, ...]] = []
        self.domains: list[tuple[str, ...]] = []
        #: Whether any label was given by its position.
        self.numbered = False

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, row: int) -> Demonstration:
        self._spool.seek(self._offsets[row])
        number, fields, output = json.loads(self._spool.readline())
        return Demonstration(Example(str(number), fields), output)

    def read(self, source: str, split: str) -> None:
        task, empty, clashes = self._task, [], []
        outputs: dict[int, int] = {}
        for number, place, found in read_rows(source, list(self._columns.values()), split=split):
            cells = {name: found[column] for name, column in self._columns.items()}
            example = Example("", task.normalize_inputs(cells, place))
            if not example.text:
                empty.append(place)
                continue
            output = task.read_output(cells[task.output], place, example)
            self.numbered |= task.is_position(cells[task.output])
            if outputs.setdefault(hash(example.key), hash(output)) != hash(output):
                clashes.append(example.text[:60])
            self._describe(cells, output, place)
            self._offsets.append(self._spool.tell())
            self._spool.write(json.dumps([number, example.fields, output]).encode() + b"\n")
        report_empty(source, task.inputs, len(self), empty)
        if clashes:
            notify(
                f"{source}: {len(clashes)} rows repeat an earlier text with another label, such as "
                f"{clashes[0]!r}. In a pool, the copy that is drawn first counts."
            )

    def find_domain(self, name: str) -> str:
        known = sorted({domain for own in self.domains for domain in own})
        if not (
            found := [d for d in known if d == name]
            or [d for d in known if _category_key(d) == _category_key(name)]
        ):
            raise IclError(f"split.held_out: no row has {name!r}. {suggest(name, known)}")
        return found[0]

    def _describe(self, cells: Mapping[str, str], output: str, place: str) -> None:
        task = self._task
        if task.unit and not cells[task.unit]:
            raise IclError(f"{place}: the column {task.unit!r} is empty. Fill it in, or remove the row.")
        self.units.append(sys.intern(cells[task.unit]) if task.unit else len(self))
        self.turns.append(_number(cells[task.order], task.order, place) if task.order else len(self))
        present = tuple(name for name in task.identities if _is_true(cells[name], name, place))
        groups = [identity_group(name, output) if task.labels else name for name in present]
        groups += [self._category(cells[task.groups])] if task.groups else []
        self.groups.append(tuple(map(sys.intern, groups)))
        if self._split_by == IDENTITIES:
            self.domains.append(present)
        elif self._split_by:
            value = cells[self._split_by]
            # Units are ids, whose letter case counts.
            self.domains.append(
                (sys.intern(value) if self._split_by == task.unit else self._category(value),)
            )

    def _category(self, cell: str) -> str:
        """Its first spelling, so that `Mail` and `mail` are one, as are 2018 and 2018.0."""
        return self._spellings.setdefault(_category_key(cell), cell or NO_VALUE)


def _category_key(cell: str) -> str:
    return without_decimals(normalize_name(cell))


def identity_group(identity: str, label: str) -> str:
    return f"{identity}, {label}"


def _is_true(cell: str, column: str, place: str) -> bool:
    if (share := fraction(cell or "0")) is None:
        raise IclError(f"{place}: the column {column!r} holds {cell!r:.40}, and not true, false or 0 to 1.")
    return share >= 0.5


def _number(cell: str, column: str, place: str) -> float:
    try:
        if math.isfinite(value := float(cell)):
            return value
    except ValueError:
        pass
    raise IclError(f"{place}: the column {column!r} holds {cell!r:.40}, and not a number.")
