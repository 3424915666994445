"""A study's task and labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from icl.core.errors import IclError, notify, suggest
from icl.core.hashing import digest
from icl.core.records import Demonstration, Example
from icl.data.rows import column_key
from icl.data.sampling import sample
from icl.data.tables import read_rows
from icl.eval.study import Study, local_or_hub
from icl.prompts.task import Task, built_in_tasks, find_task, load_task

Rows = Sequence[Demonstration]


@dataclass(frozen=True)
class Dataset:
    """Each seed has its own pool, shared by all methods. The test rows are the same for every seed."""

    task: Task
    pools: dict[int, Rows]
    tests: dict[str, Rows]

    def overlap(self, test_set: str, seed: int) -> int:
        """How many test rows have their text in the pool."""
        texts = {row.example.key for row in self.pools[seed]}
        return sum(row.example.key in texts for row in self.tests[test_set])


def rows_digest(rows: Rows) -> str:
    return digest([(row.example.id, row.example.fields, row.output) for row in rows])


def load_dataset(study: Study, folder: Path) -> Dataset:
    task_file = find_task(study.task, folder)
    task = load_task(task_file)
    sources, base = (study.data, folder) if study.data else (task.data, task_file.parent)
    if sources is None:
        raise IclError(f"The task {task.name} has no data of its own. Add `data: {{train: ..., test: ...}}`.")
    wanted = [*task.inputs, task.output]
    for column in sources.columns.keys() - set(wanted):
        raise IclError(f"data.columns: {task.name} has no column {column!r}. {suggest(column, wanted)}")
    columns = [sources.columns.get(column, column) for column in wanted]
    if column_key(columns[-1]) in map(column_key, columns[:-1]):
        raise IclError(f"data.columns: {columns[-1]!r} is both an input and the output.")

    def read(source: str, split: str) -> Rows:
        rows, numbered = _read_labelled(task, _locate(source, base), columns, split)
        if numbered and study.task not in built_in_tasks():
            task.explain_positions(columns[-1])
        return rows

    train = read(sources.train, "train")
    dataset = Dataset(
        task,
        {seed: sample(train, study.pool_size, seed, "pool") for seed in study.seeds},
        {
            name: sample(read(source, "test"), study.test_size, 0, "test")
            for name, source in sources.test.items()
        },
    )
    for name, rows in dataset.tests.items():
        if shared := max(dataset.overlap(name, seed) for seed in study.seeds):
            notify(
                f"Up to {shared} of the {len(rows)} rows of the test set {name!r} are also in a pool. "
                "None is ever its own demonstration."
            )
    return dataset


def _locate(source: str, base: Path) -> str:
    if not source.startswith("hf:"):
        return str(base / Path(source).expanduser())
    name, colon, rest = source.removeprefix("hf:").partition(":")
    return f"hf:{local_or_hub(name, base)}{colon}{rest}"


def _read_labelled(task: Task, source: str, columns: Sequence[str], split: str) -> tuple[Rows, bool]:
    """The rows, and whether any label was given by its position."""
    rows, empty, spellings = [], [], set()
    for number, place, cells in read_rows(source, columns, split=split):
        *inputs, output = (cells[column] for column in columns)
        if any(inputs):
            spellings.add(output)
            example = Example(str(number), dict(zip(task.inputs, inputs, strict=True)))
            rows.append(Demonstration(example, task.read_output(output, place)))
        else:
            empty.append(place)
    if not rows:
        raise IclError(f"{source}: no row has any text in {', '.join(columns[:-1])}.")
    if empty:
        notify(f"Rows with no text are left out: {len(empty)}, the first at {empty[0]}.")
    first: dict[str, Demonstration] = {}
    if clashes := [row for row in rows if first.setdefault(row.example.key, row).output != row.output]:
        notify(
            f"{source}: {len(clashes)} rows repeat an earlier text with another label, such as "
            f"{clashes[0].example.text!r:.60}. In a pool, the copy that is drawn first counts."
        )
    return rows, any(map(task.is_position, spellings))
