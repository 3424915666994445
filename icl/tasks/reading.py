"""Reads a task's examples and labels from a table. Banks and studies both read through this module.

An example's `fields` are its input texts, by column name. A row's `place` locates it in messages.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from icl.core.errors import IclError, located, notify
from icl.core.records import Example, Output, normalize_name, output_text
from icl.data.numbers import parse_number, without_decimals
from icl.data.objects import is_data_frame, is_instance
from icl.data.rows import NO_CLASS, PREDICTION_COLUMNS, NoClass, NumberCell
from icl.data.tables import Source, is_delimited, is_spreadsheet, read_rows, source_name
from icl.data.writers import from_spreadsheet_text
from icl.tasks.loading import is_built_in
from icl.tasks.outputs.class_label import opposites
from icl.tasks.task import Query, Task
from icl.tasks.tool_exports import is_export, submitted_labels, tool_columns

#: A list of queries, or a DataFrame or `datasets.Dataset` with the task's input columns.
Queries = Iterable[Query] | Any
#: With `id` and one of the others, a table is taken for our own, whose cells have a guard against formulas.
_OWN_EXPORT_COLUMNS = ("id", "label", "status")
_WRITE_NAMES = "Write the classes' names in place of the numbers"


class ExampleRow(NamedTuple):
    """A table's row with its inputs as an example, whose id is the row's number from 1."""

    example: Example
    place: str
    cells: dict[str, str]
    #: Why it could not be read. Its example is then empty.
    problem: str = ""


def read_examples(
    source: Source,
    task: Task,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    renamed: Mapping[str, str] | None = None,
    split: str = "train",
    keep_bad_rows: bool = False,
    label_column: str = "",
) -> Iterator[ExampleRow]:
    """Streams every row, with the task's inputs and the `required` and `optional` columns.

    `renamed` maps an input or a required column to the table's name for it. Cells keep the task's names.
    The `label_column`, which is the task's output if that is required, holds only what people submitted.
    """
    columns = {name: (renamed or {}).get(name, name) for name in (*task.inputs, *required)}
    may_have_guards = is_spreadsheet(source)
    if may_have_guards:
        optional = [*optional, *_OWN_EXPORT_COLUMNS]
    label_column = label_column or columns.get(task.output, "")
    marks = [*tool_columns(label_column), *PREDICTION_COLUMNS] if label_column else []
    rows = read_rows(
        source, list(columns.values()), optional, marks=marks, split=split, keep_bad_rows=keep_bad_rows
    )
    if label_column:
        rows = submitted_labels(rows, task, label_column, [columns[name] for name in task.inputs])
    for number, place, cells, problem in rows:
        fields = dict.fromkeys(task.inputs, "")
        if not problem:
            if renamed:
                cells |= {name: cells[column] for name, column in columns.items()}
            if may_have_guards and "id" in cells and ("label" in cells or "status" in cells):
                cells = {
                    name: cell
                    if name in ("label", label_column, task.output)
                    else from_spreadsheet_text(cell)
                    for name, cell in cells.items()
                }
            try:
                fields = task.normalize_inputs(cells, place)
            except IclError as error:
                if not keep_bad_rows:
                    raise
                problem = str(error)
        yield ExampleRow(Example(str(number), fields), place, cells, problem)


def without_empty(rows: Iterable[ExampleRow], source: Source, task: Task) -> Iterator[ExampleRow]:
    """Yields the rows that have any text. At the end, a notice counts the others."""
    empty_places = []
    has_text = False
    for row in rows:
        if any(row.example.fields.values()):
            has_text = True
            yield row
        else:
            empty_places.append(row.place)
    if not has_text:
        raise IclError(f"{source_name(source)}: no row has any text in {', '.join(task.inputs)}.")
    if empty_places:
        notify(f"Rows with no text are left out: {len(empty_places)}, the first at {empty_places[0]}.")


def require_separate_labels(column: str, inputs: Iterable[str]) -> None:
    if normalize_name(column) in map(normalize_name, inputs):
        raise IclError(f"The column {column!r} cannot be both an input and the labels.")


class NumberCheck:
    """Refuses a column of labels whose numbers could mean other classes than they would be read as."""

    def __init__(self, source: Source, task: Task, column: str) -> None:
        self._task, self._column, self._is_delimited = task, column, is_delimited(source)
        #: Where each number first stands, and those of them that may have been stored as numbers.
        self._places: dict[str, str] = {}
        self._typed: dict[str, str] = {}
        self._keeps_zeros = False

    def add(self, cell: str, place: str, cells: Mapping[str, str]) -> None:
        if not self._task.output_type.has_labels or self._task.threshold or parse_number(cell) is None:
            return
        self._places.setdefault(without_decimals(cell), place)
        if isinstance(cell, NumberCell) or (self._is_delimited and not is_export(cells)):
            self._typed.setdefault(cell, place)
            # A file that has 1.10 or 007 there has lost no zeros.
            self._keeps_zeros |= bool(re.fullmatch(r"-?0\d.*|.*\.\d+0", cell))

    def finish(self) -> None:
        output_type = self._task.output_type
        for cell, place in ({} if self._keeps_zeros else self._typed).items():
            with located(place):
                output_type.require_one_class(cell)
        numbers = {number for number in self._places if not output_type.find_class(number)}
        if str(NO_CLASS) in numbers and len(numbers) > 1 and not self._are_positions(numbers):
            raise IclError(
                f"{self._places[str(NO_CLASS)]}: the column {self._column!r} has -1 among other numbers, "
                f"so -1 may be a class or none. {_WRITE_NAMES}, and leave a cell without a label empty."
            )

    def _are_positions(self, numbers: set[str]) -> bool:
        """Whether the numbers cannot be a scale that starts at -1, since they reach the last position."""
        classes = self._task.classes
        if is_built_in(self._task) and numbers != {"-1", "1"}:
            return True
        is_signed = len(classes) == 2 and not {"negative", "neg"}.isdisjoint(map(normalize_name, classes))
        return {"0", str(len(classes) - 1)} <= numbers and not (self._task.open_classes or is_signed)


class LabelReader:
    """Reads the label column of one table, and remembers what the user should be told about it."""

    def __init__(self, source: Source, task: Task, column: str) -> None:
        self.task = task
        self._column = column
        self._has_formula_guards = is_spreadsheet(source)
        # Hashes, since the table may have millions of long texts.
        self._label_by_text: dict[int, int] = {}
        self._conflicts: list[str] = []
        self._empty_cells: list[str] = []
        #: The classes that some row gave by their position.
        self.numbered_classes: set[str] = set()
        self._unlabelled: list[str] = []
        self._numbers = NumberCheck(source, task, column)

    def is_unlabelled(self, cell: str, row: ExampleRow) -> bool:
        """Whether the row says that it has no label, as `datasets` and annotation tools write that."""
        self._numbers.add(self.unguarded(cell), row.place, row.cells)
        is_unlabelled = isinstance(cell, NoClass) or self.task.output_type.is_unlabelled(self.unguarded(cell))
        if is_unlabelled:
            self._unlabelled.append(row.place)
        return is_unlabelled

    def unguarded(self, cell: str) -> str:
        return from_spreadsheet_text(cell) if self._has_formula_guards else cell

    def read(self, cell: str, row: ExampleRow) -> Output:
        cell = self.unguarded(cell)
        if not cell:
            cell = self.task.output_type.empty_cell
            if not cell:
                raise IclError(f"{row.place}: the label is empty. Fill it in, or remove the row.")
            self._empty_cells.append(row.place)
        is_position = self.task.output_type.is_class_position(cell)
        with located(row.place):
            # An annotation tool's numbers are its own ids of its options.
            if is_position and is_export(row.cells):
                raise IclError(f"{cell} is not a class, and in this export no position. {_WRITE_NAMES}.")
            label = self.task.output_type.read_cell(cell, row.example)
        if is_position:
            self.numbered_classes.add(label)
        label_hash = hash(output_text(label))
        if self._label_by_text.setdefault(hash(row.example.key), label_hash) != label_hash:
            self._conflicts.append(row.place)
        return label

    def require_counted_from_zero(self) -> None:
        first_class = next(iter(self.task.classes), None)
        if self.numbered_classes and first_class not in self.numbered_classes:
            raise IclError(
                f"The column {self._column!r} has numbers and no 0, so they may count the classes from 0 or "
                f"from 1. Write the classes' names, such as {first_class!r}."
            )

    def report(self, *, explain_numbers: bool = True) -> None:
        """Gives the notices, once all rows are read."""
        self._numbers.finish()
        self._refuse_reversed_numbers()
        if self._unlabelled:
            notify(
                f"{len(self._unlabelled)} rows have -1 or no submitted answer in the column "
                f"{self._column!r}, and so no label, such as {self._unlabelled[0]}."
            )
        if self.numbered_classes and explain_numbers:
            meanings = ", ".join(f"{position} is {label}" for position, label in enumerate(self.task.classes))
            notify(
                f"Numbers in the column {self._column!r} are read by the task's order of classes: {meanings}."
            )
        if self._empty_cells:
            notify(
                f"{len(self._empty_cells)} rows have nothing in the column {self._column!r}, such as "
                f"{self._empty_cells[0]}. That is read as a label that says that nothing applies."
            )
        if self._conflicts:
            notify(
                f"{len(self._conflicts)} rows repeat an earlier text with another label, such as "
                f"{self._conflicts[0]}. The copy that comes first in the pool counts."
            )

    def _refuse_reversed_numbers(self) -> None:
        classes = list(self.task.classes)
        pair = opposites(classes) if self.numbered_classes else None
        # A built-in task numbers its classes as its data set does.
        if pair and classes.index(pair[0]) < classes.index(pair[1]) and not is_built_in(self.task):
            raise IclError(
                f"The column {self._column!r} has numbers. By the order of the classes, "
                f"{classes.index(pair[1])} is "
                f"{pair[1]!r}, but the higher number usually means {pair[0]!r}. {_WRITE_NAMES}, "
                f"or if it does, list {pair[1]!r} first."
            )


def as_examples(task: Task, queries: Queries) -> list[Example]:
    """An example for each query, or for each row of a table."""
    if is_data_frame(queries):
        return [row.example for row in read_examples(queries, task)]
    # Iterating over a DataFrame's row would take each of its cells for a query.
    is_row = is_instance(queries, "pandas", "Series") and all(name in queries for name in task.inputs)
    if is_row or isinstance(queries, str | Mapping) or not isinstance(queries, Iterable):
        raise IclError("Pass a list of queries, not a single one.")
    return [task.example(query) for query in queries]
