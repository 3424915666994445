"""Reads a study's labelled table, and sets test rows aside from it: at random, and by domain.

The texts wait on the disk, since a study samples only a few of them.
"""

import json
import sys
import textwrap
from array import array
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, Self

from icl.core import progress
from icl.core.errors import IclError, located, notify, suggest
from icl.core.records import Demonstration, Example, Output, normalize_name
from icl.data.numbers import parse_fraction, parse_number, without_decimals
from icl.data.rows import VERDICT
from icl.data.sampling import sample, shuffled_units, units_to_hold
from icl.data.tables import Source, source_name
from icl.eval.study import Study, TeacherEntry
from icl.tasks.reading import ExampleRow, LabelReader, read_examples, require_separate_labels, without_empty
from icl.tasks.task import Task

#: As the column to split by, it stands for all of a task's identity columns.
IDENTITIES = "identities"
#: The group of the rows whose cell is empty.
NO_VALUE = "(empty)"
DEFAULT_TEST_SHARE = 0.25


@dataclass(frozen=True)
class SamplingColumns:
    """The columns that decide how rows are sampled and grouped. A table that only gives pools needs none."""

    unit: str | None = None
    order: str | None = None
    groups: str | None = None
    identities: Sequence[str] = ()
    split_by: str | None = None
    #: Whether the table may lack the column `unit`, as one may that gives no test rows.
    unit_is_optional: bool = False

    @classmethod
    def of(cls, task: Task, split_by: str | None = None) -> Self:
        return cls(task.unit, task.order, task.groups, task.identities, split_by)

    @property
    def names(self) -> list[str]:
        split_by = None if self.split_by == IDENTITIES else self.split_by
        unit = None if self.unit_is_optional else self.unit
        return [name for name in (unit, self.order, self.groups, *self.identities, split_by) if name]


@dataclass(frozen=True)
class ReplayedRow(Demonstration):
    """A row with what its teachers' columns hold. Empty cells are left out, and an invalid answer is None."""

    answers: Mapping[str, Output | None]
    confidences: Mapping[str, float]


class LabelledTable:
    """`table[row]` is a labelled example. Each of these lists has an entry for each row:

    - `units`: its dialogue or author, or else its own number.
    - `turns`: its place within that unit.
    - `groups`: the groups that it is scored in.
    - `domains`: the domains that it belongs to, of which a split may hold some out.
    """

    def __init__(
        self, task: Task, columns: SamplingColumns, spool: BinaryIO, teachers: Sequence[TeacherEntry] = ()
    ) -> None:
        self._answer_columns = sorted({one.column for one in teachers if one.column})
        self._confidence_columns = sorted({one.confidence for one in teachers if one.confidence})
        self._task, self._columns, self._spool = task, columns, spool
        self._offsets = array("q")
        self._first_spellings: dict[str, str] = {}
        self.units: list[Hashable] = []
        self.turns = array("d")
        self.groups: list[tuple[str, ...]] = []
        self.domains: list[tuple[str, ...]] = []

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, row: int) -> Demonstration:
        self._spool.seek(self._offsets[row])
        example_id, fields, output, *replayed = json.loads(self._spool.readline())
        return (ReplayedRow if replayed else Demonstration)(Example(example_id, fields), output, *replayed)

    def read(self, source: Source, renamed: Mapping[str, str], split: str, *, explain_numbers: bool) -> None:
        """`renamed` maps the task's column names to the source's."""
        task = self._task
        label_column = renamed.get(task.output, task.output)
        with located("data.columns"):
            require_separate_labels(label_column, [renamed.get(name, name) for name in task.inputs])
        labels = LabelReader(source, task, label_column)
        required = [task.output, *self._columns.names]
        optional = [name for name in (VERDICT, self._columns.unit) if name and name not in required]
        of_teachers = {name: LabelReader(source, task, name) for name in self._answer_columns}
        invalid = Counter[str]()
        for name in *of_teachers, *self._confidence_columns:
            if name in (task.output, label_column, *task.inputs, *map(renamed.get, task.inputs)):
                raise IclError(f"teacher: the column {name!r} holds the task's inputs or its gold labels.")
            # Without them in a test table, a teacher only lacks a score of its own.
            (required if split == "train" else optional).append(name)
        rows = read_examples(source, task, required, optional, renamed=renamed, split=split)
        for row in without_empty(rows, source, task):
            if labels.is_unlabelled(row.cells[task.output], row):
                continue
            label = labels.read(row.cells[task.output], row)
            self._add_sampling_entries(row, label)
            self._offsets.append(self._spool.tell())
            stored: list[object] = [row.example.id, row.example.fields, label]
            if of_teachers:
                answers = _teachers_answers(row, of_teachers)
                invalid.update(name for name in answers if answers[name] is None)
                stored += answers, {n: _number(row, n) for n in self._confidence_columns if row.cells.get(n)}
            self._spool.write(json.dumps(stored).encode() + b"\n")
        if not len(self):
            raise IclError(f"{source_name(source)}: no row has a label in the column {label_column!r}.")
        for reader in labels, *of_teachers.values():
            reader.report(explain_numbers=explain_numbers)
        for name, count in invalid.items():
            notify(f"{source_name(source)}: {count:,} cells of the column {name!r} are no valid label.")

    def find_domain(self, name: str) -> str:
        """The table's own spelling of a domain that the user names."""
        known = sorted({domain for domains in self.domains for domain in domains})
        if name in known:
            return name
        for domain in known:
            if _category_key(domain) == _category_key(name):
                return domain
        raise IclError(f"held_out: no row has {name!r}. {suggest(name, known)}")

    def _add_sampling_entries(self, row: ExampleRow, label: str) -> None:
        # A number's cell is a subclass of str, which cannot be interned.
        columns, cells = self._columns, {name: str(cell) for name, cell in row.cells.items()}
        unit = cells.get(columns.unit) if columns.unit else None
        if columns.unit and not (unit or columns.unit_is_optional):
            raise IclError(
                f"{row.place}: the column {columns.unit!r} is empty. Fill it in, or remove the row."
            )
        # Interned, since millions of rows may share a few values.
        self.units.append(sys.intern(unit) if unit else len(self))
        self.turns.append(_number(row, columns.order) if columns.order else len(self))

        identities = tuple(name for name in columns.identities if _is_true(row, name))
        groups = [self._task.output_type.identity_group(name, label) for name in identities]
        if columns.groups:
            groups.append(self._category(cells[columns.groups]))
        self.groups.append(tuple(map(sys.intern, groups)))

        if columns.split_by == IDENTITIES:
            self.domains.append(identities)
        elif columns.split_by:
            value = cells[columns.split_by]
            # Units are ids, whose letter case counts.
            self.domains.append(
                (sys.intern(value) if columns.split_by == columns.unit else self._category(value),)
            )

    def _category(self, cell: str) -> str:
        """The value's first spelling, so that `Mail` and `mail` are one, as are 2018 and 2018.0."""
        return self._first_spellings.setdefault(_category_key(cell), cell or NO_VALUE)


def split_rows(
    table: LabelledTable, study: Study, task: Task
) -> tuple[list[int], dict[str, list[int]], list[str]]:
    """The rows that pools are drawn from, each test set's rows, and the domains that were held out.

    No pool holds a row of a held-out domain. The random cut leaves each unit on one side, and no cut
    divides a dialogue.
    """
    is_dialogue = bool(task.output_type.feedback_input)
    # Where the units are the domains, `in-domain` stands for more rows of the pool's own units.
    whole_units = is_dialogue or study.shift_column != task.unit
    share = study.test_share or DEFAULT_TEST_SHARE
    held_out: list[str] = []
    shifted: set[int] = set()
    if study.shift:
        held_out = list(map(table.find_domain, study.shift.held_out)) or _draw_domains(table, share)
        shifted = _rows_of_domains(table, set(held_out), whole_units=is_dialogue)
    remaining = [row for row in range(len(table)) if row not in shifted]
    units = shuffled_units(remaining, table.units if whole_units else range(len(table)), "split")
    test_units = units_to_hold(units, share * len(remaining))
    if test_units == len(units):
        key = "shift" if study.shift else "test_share"
        why = f", since each {task.unit!r} stays on one side" if task.unit and whole_units else ""
        raise IclError(
            f"{key}: it leaves no row for the pool{why}. Hold out fewer domains, or lower test_share."
        )
    random_rows = sorted(row for unit in units[:test_units] for row in unit)
    pool_rows = sorted(row for unit in units[test_units:] for row in unit)

    names = study.set_aside_tests
    tests = {names[0]: random_rows}
    text = (
        f"{len(pool_rows):,} rows are left to draw pools from, and {len(random_rows):,} are set aside "
        f"for the test set {names[0]!r} (test_share: {share:g})."
    )
    if study.shift:
        tests[names[1]] = sorted(shifted)
        domains = textwrap.shorten(", ".join(held_out), 100, placeholder=" ...")
        text += f" {names[1]!r} is drawn from the {len(shifted):,} rows whose {study.shift.by} is {domains}."
    progress.log(text)
    return pool_rows, tests, held_out


def _rows_of_domains(table: LabelledTable, domains: set[str], *, whole_units: bool) -> set[int]:
    rows = {row for row in range(len(table)) if domains.intersection(table.domains[row])}
    if not whole_units:
        return rows
    units = {table.units[row] for row in rows}
    return {row for row in range(len(table)) if table.units[row] in units}


def _draw_domains(table: LabelledTable, share: float) -> list[str]:
    """Draws domains until they hold that share of the rows. One that would pass twice that is skipped."""
    sizes = Counter(domain for domains in table.domains for domain in domains)
    held, room = [], share * len(table)
    for name in sample(sorted(sizes), len(sizes), 0, "domains"):
        if room > 0 and sizes[name] <= room + share * len(table) and sizes[name] < len(table):
            held.append(name)
            room -= sizes[name]
    if not held:
        found = ", ".join(sorted(sizes)[:10]) or "none"
        raise IclError(f"shift: no domain is small enough to hold out ({found}). Name one with held_out.")
    return sorted(held)


def _teachers_answers(row: ExampleRow, readers: Mapping[str, LabelReader]) -> dict[str, Output | None]:
    answers: dict[str, Output | None] = {}
    for name, reader in readers.items():
        if (cell := row.cells.get(name)) and not reader.is_unlabelled(cell, row):
            answers[name] = None
            with suppress(IclError):
                answers[name] = reader.read(cell, row)
    return answers


def _category_key(cell: str) -> str:
    return without_decimals(normalize_name(cell))


def _is_true(row: ExampleRow, column: str) -> bool:
    cell = row.cells[column]
    if (fraction := parse_fraction(cell or "0")) is None:
        raise IclError(
            f"{row.place}: the column {column!r} holds {cell!r:.40}, and not true, false or 0 to 1."
        )
    return fraction >= 0.5


def _number(row: ExampleRow, column: str) -> float:
    cell = row.cells[column]
    # Without commas, since 1,000 may be one or a thousand.
    if "," in cell or (value := parse_number(cell)) is None:
        raise IclError(f"{row.place}: the column {column!r} holds {cell!r:.40}, and not a number.")
    return value
