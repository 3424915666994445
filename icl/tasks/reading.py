"""Reads a task's examples and labels from a table. Banks and studies both read through this module.

An example's `fields` are its input texts, by column name. A row's `place` locates it in messages.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from icl.core.errors import IclError, located, notify
from icl.core.records import Example, Output, normalize_name, output_text
from icl.data.numbers import without_decimals
from icl.data.objects import is_data_frame, is_instance
from icl.data.rows import VERDICT, NoClass, is_rejected
from icl.data.tables import Source, is_spreadsheet, read_rows, source_name
from icl.data.writers import from_spreadsheet_text
from icl.tasks.loading import is_built_in
from icl.tasks.outputs.class_label import opposites
from icl.tasks.task import Query, Task

#: A list of queries, or a DataFrame or `datasets.Dataset` with the task's input columns.
Queries = Iterable[Query] | Any
#: With `id` and one of the others, a table is taken for our own, whose cells have a guard against formulas.
_OWN_EXPORT_COLUMNS = ("id", "label", "status")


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
) -> Iterator[ExampleRow]:
    """Streams every row, with the task's inputs and the `required` and `optional` columns.

    `renamed` maps an input or a required column to the table's name for it. Cells keep the task's names.
    """
    columns = {name: (renamed or {}).get(name, name) for name in (*task.inputs, *required)}
    may_have_guards = is_spreadsheet(source)
    if may_have_guards:
        optional = [*optional, *_OWN_EXPORT_COLUMNS]
    rows = read_rows(source, list(columns.values()), optional, split=split, keep_bad_rows=keep_bad_rows)
    for number, place, cells, problem in rows:
        fields = dict.fromkeys(task.inputs, "")
        if not problem:
            if renamed:
                cells |= {name: cells[column] for name, column in columns.items()}
            if may_have_guards and "id" in cells and ("label" in cells or "status" in cells):
                cells = {
                    name: cell if name == "label" else from_spreadsheet_text(cell)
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
        self._rejected: list[str] = []
        self._numbers: set[str] = set()

    def is_unlabelled(self, cell: str, row: ExampleRow) -> bool:
        """Whether the row says that it has no label, as `datasets`, doccano and Prodigy write that."""
        if without_decimals(cell) in ("-1", "0", "1") and not self.task.output_type.find_class(cell):
            self._numbers.add(without_decimals(cell))
        if VERDICT not in self.task.inputs and is_rejected(row.cells, self._column):
            self._rejected.append(row.place)
        elif isinstance(cell, NoClass) or self.task.output_type.is_unlabelled(cell):
            self._unlabelled.append(row.place)
        else:
            return False
        return True

    def unguarded(self, cell: str) -> str:
        return from_spreadsheet_text(cell) if self._has_formula_guards else cell

    def read(self, cell: str, row: ExampleRow) -> Output:
        cell = self.unguarded(cell)
        if not cell:
            cell = self.task.output_type.empty_cell
            if not cell:
                raise IclError(f"{row.place}: the label is empty. Fill it in, or remove the row.")
            self._empty_cells.append(row.place)
        with located(row.place):
            label = self.task.output_type.read_cell(cell, row.example)
        if self.task.output_type.is_class_position(cell):
            self.numbered_classes.add(label)
        label_hash = hash(output_text(label))
        if self._label_by_text.setdefault(hash(row.example.key), label_hash) != label_hash:
            self._conflicts.append(row.place)
        return label

    def report(self, *, explain_numbers: bool = True) -> None:
        """Gives the notices, once all rows are read."""
        self._refuse_ambiguous_numbers()
        if self._unlabelled:
            notify(
                f"{len(self._unlabelled)} rows have -1 or [] in the column {self._column!r}, "
                f"and so no label, such as {self._unlabelled[0]}."
            )
        if self._rejected:
            notify(
                f"{len(self._rejected)} rows have reject or ignore in the column {VERDICT!r}, "
                f"and so no label, such as {self._rejected[0]}."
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

    def _refuse_ambiguous_numbers(self) -> None:
        advice = "Write the classes' names in place of the numbers"
        if self._numbers == {"-1", "1"} and self.task.output_type.has_classes:
            raise IclError(
                f"The column {self._column!r} has -1 and 1, so -1 may be a class or none. {advice}."
            )
        classes = list(self.task.classes)
        pair = opposites(classes) if self.numbered_classes else None
        # A built-in task numbers its classes as its data set does.
        if pair and classes.index(pair[0]) < classes.index(pair[1]) and not is_built_in(self.task):
            raise IclError(
                f"The column {self._column!r} has numbers. By the order of the classes, "
                f"{classes.index(pair[1])} is "
                f"{pair[1]!r}, but the higher number usually means {pair[0]!r}. {advice}, or if it does, "
                f"list {pair[1]!r} first."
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
