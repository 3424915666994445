"""A study's task and labelled rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile

from icl.core import progress
from icl.core.errors import IclError, notify, suggest, validating
from icl.core.files import user_path
from icl.core.hashing import digest
from icl.core.records import Demonstration, Example
from icl.data.sampling import sample, shuffled_units, weighted_sample
from icl.eval.labelled_table import IDENTITIES, Table, identity_group
from icl.eval.splits import describe_split, split_rows
from icl.eval.study import Study, local_or_hub
from icl.tasks.sources import DataSources
from icl.tasks.task import Task, built_in_tasks, find_task, load_task

Rows = Sequence[Demonstration]

ROWS_PER_GROUP = 30
#: Where there are more groups than this, those that a sample misses are not listed.
MOST_EMPTY_GROUPS = 200


@dataclass(frozen=True)
class TestSet:
    """Each row with its unit, weight and groups. A unit's rows stand together, in their order."""

    rows: Rows
    units: list[str]
    weights: list[float]
    groups: list[tuple[str, ...]]
    group_names: list[str]

    @property
    def queries(self) -> list[Example]:
        return [row.example for row in self.rows]


@dataclass(frozen=True)
class Dataset:
    """Each seed has its own pool, shared by all methods. The test rows are the same for every seed."""

    task: Task
    pools: dict[int, Rows]
    tests: dict[str, TestSet]
    held_out: list[str]
    databases: Path

    def overlap(self, test_set: str, seed: int) -> int:
        """How many test rows have their text in the pool."""
        texts = {row.example.key for row in self.pools[seed]}
        return sum(query.key in texts for query in self.tests[test_set].queries)


def rows_digest(rows: Rows) -> str:
    return digest([(row.example.id, row.example.fields, row.output) for row in rows])


def load_dataset(study: Study, folder: Path) -> Dataset:
    task_file = find_task(study.task, folder)
    stated, split = _adapted(load_task(task_file), study), study.split
    task = _grouped_by_domain(stated, study)
    sources, base = (study.data, folder) if study.data else (task.data, task_file.parent)
    if sources is None:
        raise IclError(f"The task {task.name} has no data of its own. Add `data: {{train: ..., test: ...}}`.")
    _check_sources(sources, task, study)

    @contextmanager
    def read(
        source: str, columns: dict[str, str], part: str, described: Task, by: str | None = None
    ) -> Iterator[Table]:
        with TemporaryFile() as spool:
            table = Table(described, columns, by, spool)
            table.read(_locate(source, base), part)
            if table.numbered and study.task not in built_in_tasks():
                task.explain_positions(columns.get(task.output, task.output))
            yield table

    tests: dict[str, TestSet] = {}
    held: list[str] = []
    # Training rows need no groups or units, unless test rows are drawn from them.
    bare = task.model_copy(update={"unit": None, "order": None, "groups": None, "identities": ()})
    with read(
        sources.train, sources.columns, "train", task if split else bare, split.by if split else None
    ) as table:
        rows: Sequence[int] = range(len(table))
        if split:
            # A reviewer may be on both sides of a random split, but no dialogue.
            rows, parts, held = split_rows(table, split, whole_units=bool(task.state))
            tests = {name: _test_set(table, part, task, study) for name, part in parts.items()}
            progress.log(describe_split(split, rows, parts, held))
        pools: dict[int, Rows] = {
            seed: [table[row] for row in sample(rows, study.pool_size, seed, "pool")] for seed in study.seeds
        }
    for name, own in sources.test_sources.items():
        if name in tests:
            raise IclError(f"data.test: the split already makes a test set {name!r}. Use another name.")
        with read(own.source, own.columns, "test", stated) as table:
            tests[name] = _test_set(table, range(len(table)), stated, study)

    beside = Path(_locate(sources.train, base)).parent / "db"
    databases = base / user_path(sources.databases) if sources.databases else beside
    return Dataset(task, pools, tests, held, databases)


def _adapted(task: Task, study: Study) -> Task:
    """With the study's own units and groups."""
    own = {key: getattr(study, key) for key in study.model_fields_set & {"unit", "groups", "identities"}}
    with validating("The study"):
        task = Task.model_validate(task.model_dump() | own)
    if study.state == "gold" and not task.state:
        raise IclError(f"state: the task {task.name} is not a dialogue.")
    return task


def _grouped_by_domain(task: Task, study: Study) -> Task:
    """The domains of a split are its groups, unless there are others."""
    by = study.split.by if study.split else None
    if by == IDENTITIES and not task.identities:
        raise IclError(f"split: the task {task.name} has no identities. Name a column to split by.")
    if by not in (None, IDENTITIES, task.unit) and not (
        task.groups or task.identities or "groups" in study.model_fields_set
    ):
        return task.model_copy(update={"groups": by})
    return task


def _check_sources(sources: DataSources, task: Task, study: Study) -> None:
    if not sources.test and not study.split:
        raise IclError("data: name a `test` set, or add `split: random` to set one aside from `train`.")
    extra = [task.unit, task.order, task.groups, *task.identities, study.split.by if study.split else None]
    wanted = [*task.inputs, task.output, *filter(None, extra)]
    renamed = set(sources.columns).union(*(own.columns for own in sources.test_sources.values()))
    for column in renamed - set(wanted):
        raise IclError(f"data.columns: {task.name} has no column {column!r}. {suggest(column, wanted)}")
    if sources.databases and task.output_as != "sql":
        raise IclError(f"data.databases: the outputs of {task.name} are not SQL.")


def _test_set(table: Table, rows: Sequence[int], task: Task, study: Study) -> TestSet:
    crossed = [identity_group(*pair) for pair in product(task.identities, task.labels)]
    names = dict.fromkeys(
        [*(crossed or task.identities), *sorted({g for row in rows for g in table.groups[row]})]
    )
    per_group = study.rows_per_group
    if per_group is None:
        per_group = min(ROWS_PER_GROUP, 3 * study.test_size // (4 * max(1, len(names))))
        # So few would distort the sample, and still give no group a score.
        per_group *= per_group >= study.smallest_group
    units = [sorted(unit, key=table.turns.__getitem__) for unit in shuffled_units(rows, table.units, "test")]
    weights = weighted_sample(units, table.groups, study.test_size, per_group)
    if len(weights) > 1.5 * study.test_size:
        notify(
            f"A test sample has {len(weights):,} rows and not {study.test_size:,}, to keep units whole and "
            "give each group its rows. With `rows_per_group: 0` it may have fewer."
        )
    groups = [table.groups[row] for row in weights]
    drawn = {group for own in groups for group in own}
    return TestSet(
        [table[row] for row in weights],
        [str(table.units[row]) for row in weights],
        list(weights.values()),
        groups,
        [name for name in names if name in drawn or len(names) <= MOST_EMPTY_GROUPS],
    )


def _locate(source: str, base: Path) -> str:
    scheme, _, rest = source.partition(":")
    if scheme == "hf":
        name, colon, options = rest.partition(":")
        return f"hf:{local_or_hub(name, base)}{colon}{options}"
    if scheme == "wilds":
        return f"wilds:{base / user_path(rest)}"
    return str(base / user_path(source))
