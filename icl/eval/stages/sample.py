"""The sample stage: reads a study's tables, and draws its pools and its test sets from them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryFile

from icl.core.errors import IclError, notify, suggest
from icl.core.files import folder_or_name, user_path, with_encoding
from icl.core.records import Demonstration, Example
from icl.data.sampling import deal, pool_and_holdout, sample, share_sizes, shuffled_units, weighted_sample
from icl.data.tables import Source, is_path
from icl.eval.labelled_table import IDENTITIES, LabelledTable, SamplingColumns, split_rows
from icl.eval.study import Study
from icl.tasks.loading import built_in_tasks, find_task_file, load_task
from icl.tasks.outputs.base import Verifier
from icl.tasks.sources import DataSources
from icl.tasks.task import Task

Rows = Sequence[Demonstration]

DEFAULT_ROWS_PER_GROUP = 30
#: With more groups than this, those that have no row in the sample are not listed.
MAX_LISTED_GROUPS = 200


@dataclass(frozen=True)
class TestSet:
    """The sampled test rows, each with its unit, weight and groups. A unit's rows are together, in order."""

    rows: Rows
    units: list[str]
    weights: list[float]
    groups: list[tuple[str, ...]]
    group_names: list[str]
    #: How many rows there were to sample from.
    available_rows: int
    #: The replicate that scores each row. None in a study with seeds, where every seed scores every row.
    replicates: list[int] | None = None

    @property
    def queries(self) -> list[Example]:
        return [row.example for row in self.rows]

    def scored_by(self, seed: int) -> "TestSet":
        """The rows that the trial with this seed scores."""
        if self.replicates is None:
            return self
        share = self._shares[seed]
        return replace(
            self,
            rows=self.rows[share],
            units=self.units[share],
            weights=self.weights[share],
            groups=self.groups[share],
            replicates=None,
        )

    @cached_property
    def _shares(self) -> dict[int, slice]:
        """Each replicate's rows, which stand together."""
        shares: dict[int, slice] = {}
        for row, replicate in enumerate(self.replicates or ()):
            shares[replicate] = slice(shares[replicate].start if replicate in shares else row, row + 1)
        return shares


@dataclass(frozen=True)
class Dataset:
    """A study's rows. Each seed or replicate has a pool, which all methods share."""

    task: Task
    pools: dict[int, Rows]
    #: For a `precision`: each trial's random training rows that are not in its pool.
    holdouts: dict[int, Rows]
    tests: dict[str, TestSet]
    #: The domains that no pool has.
    held_out: list[str]
    #: What checks outputs by running them, for a task that needs that.
    verifier: Verifier | None


def sample_dataset(study: Study, folder: Path, task_name: str = "") -> Dataset:
    """Relative paths start at `folder`. A `task_name` replaces the task's own."""
    task = _task_with_study_keys(study, folder, task_name)
    sources, base = _find_sources(study, task, folder)
    # A built-in task lists its classes in the order in which its data set numbers them.
    is_built_in = isinstance(study.task, str) and study.task in built_in_tasks()

    @contextmanager
    def read(
        source: Source, renamed: Mapping[str, str], part: str, columns: SamplingColumns
    ) -> Iterator[LabelledTable]:
        with TemporaryFile() as spool:
            table = LabelledTable(task, columns, spool, list(study.teachers.values()))
            located = with_encoding(_locate(source, base), sources.encoding)
            table.read(located, renamed, part, explain_numbers=not is_built_in)
            yield table

    grouped_task = _with_domains_as_groups(task, study)
    tests: dict[str, TestSet] = {}
    held_out: list[str] = []
    train_columns = SamplingColumns()
    if study.set_aside_tests:
        train_columns = SamplingColumns.of(grouped_task, study.shift_column)
    elif study.holdout_rows:
        train_columns = SamplingColumns(task.unit, unit_is_optional=True)
    with read(sources.train, sources.columns, "train", train_columns) as table:
        rows: Sequence[int] = range(len(table))
        if study.set_aside_tests:
            rows, parts, held_out = split_rows(table, study, task)
            tests = {name: _sample_test_set(table, part, task, study) for name, part in parts.items()}
        # Cached, so that the pools share the rows that they have in common.
        load_row = cache(table.__getitem__)
        pools, holdouts, pool_size = dict[int, Rows](), dict[int, Rows](), _pool_size(study, len(rows))
        for seed in study.trial_seeds:
            drawn = pool_and_holdout(rows, table.units, pool_size, study.holdout_rows, seed)
            pools[seed], holdouts[seed] = (list(map(load_row, part)) for part in drawn)
            if not pools[seed]:
                raise IclError(
                    f"holdout_size: it leaves no row for the pool, as each {task.unit!r} stays on one side."
                )
    for name, test in sources.test.items():
        if name in tests:
            raise IclError(
                f"data.test: {name!r} names the rows that are set aside from `train`. Use another name."
            )
        with read(test.source, sources.test_columns(name), "test", SamplingColumns.of(task)) as table:
            tests[name] = _sample_test_set(table, range(len(table)), task, study)
    return Dataset(grouped_task, pools, holdouts, tests, held_out, _load_verifier(task, sources, base))


def _pool_size(study: Study, rows: int) -> int:
    left = rows - study.holdout_rows
    if study.holdout_rows and left < study.holdout_rows:
        raise IclError(
            f"holdout_size: {study.holdout_rows:,} is over half of the {rows:,} training rows. "
            "Set a smaller one."
        )
    if left < min(study.pool_size, rows):
        notify(f"The hold-out takes {study.holdout_rows:,} training rows, which leaves {left:,} for a pool.")
    return min(study.pool_size, left)


def _task_with_study_keys(study: Study, folder: Path, name: str) -> Task:
    """The study's task, with the `unit`, `groups` and `identities` that the study sets."""
    overrides = {
        key: getattr(study, key) for key in study.model_fields_set & {"unit", "groups", "identities"}
    }
    if name:
        overrides["name"] = name
    task = load_task(study.task, folder).updated("The study", **overrides)
    if study.state == "gold" and not task.output_type.feedback_input:
        raise IclError(f"state: the task {task.name} is not a dialogue.")
    return task


def _with_domains_as_groups(task: Task, study: Study) -> Task:
    """A split's domains are scored as groups, unless the task or the study has groups of its own."""
    split_by = study.shift_column
    if split_by == IDENTITIES and not task.identities:
        raise IclError(f"by: the task {task.name} has no identities. Name a column to split by.")
    has_groups = task.groups or task.identities or "groups" in study.model_fields_set
    if has_groups or split_by in (None, IDENTITIES, task.unit):
        return task
    return task.updated(groups=split_by)


def _find_sources(study: Study, task: Task, folder: Path) -> tuple[DataSources, Path]:
    """The study's `data` or else the task's, and the folder that its paths start at."""
    sources = study.data or task.data
    if sources is None:
        raise IclError(f"The task {task.name} has no data of its own. Add `data: {{train: ..., test: ...}}`.")
    if not sources.test and not study.set_aside_tests:
        raise IclError("data: name a `test` set, or add `test_share: 0.25` to set one aside from `train`.")
    columns = [*task.inputs, task.output, *SamplingColumns.of(task, study.shift_column).names]
    renamed = set(sources.columns).union(*(test.columns for test in sources.test.values()))
    if unknown := sorted(renamed - set(columns)):
        raise IclError(
            f"data.columns: {task.name} has no column {unknown[0]!r}. {suggest(unknown[0], columns)}"
        )
    from_task_file = study.data is None and isinstance(study.task, str)
    return sources, find_task_file(study.task, folder).parent if from_task_file else folder


def _sample_test_set(table: LabelledTable, rows: Sequence[int], task: Task, study: Study) -> TestSet:
    # Each identity's groups are listed even if no row has them. Without classes, the gold output plays no
    # part.
    identity_groups = [
        task.output_type.identity_group(identity, gold)
        for identity in task.identities
        for gold in task.classes or [""]
    ]
    group_names = list(
        dict.fromkeys([*identity_groups, *sorted({g for row in rows for g in table.groups[row]})])
    )
    units = [sorted(unit, key=table.turns.__getitem__) for unit in shuffled_units(rows, table.units, "test")]
    rows_per_group, replicate_of = _rows_per_group(study, len(group_names)), None
    if study.replicates:
        weights, replicate_of = _deal_to_replicates(
            units, table.groups, study, rows_per_group if group_names else 0
        )
    else:
        weights = weighted_sample(units, table.groups, study.test_size, rows_per_group)
    if len(weights) > 1.5 * study.test_size:
        notify(
            f"A test sample has {len(weights):,} rows and not {study.test_size:,}, to keep units whole and "
            "give each group its rows. With `rows_per_group: 0` it may have fewer."
        )
    if len(weights) < 0.8 * min(study.test_size, len(rows)):
        notify(
            f"A test sample has {len(weights):,} rows and not {study.test_size:,}, "
            "to give each replicate the same number of whole units."
        )
    sampled_groups = {group for row in weights for group in table.groups[row]}
    return TestSet(
        rows=[table[row] for row in weights],
        units=[str(table.units[row]) for row in weights],
        weights=list(weights.values()),
        groups=[table.groups[row] for row in weights],
        group_names=[
            name for name in group_names if name in sampled_groups or len(group_names) <= MAX_LISTED_GROUPS
        ],
        available_rows=len(rows),
        replicates=replicate_of,
    )


def _deal_to_replicates(
    units: list[list[int]], groups: Sequence[Sequence[str]], study: Study, rows_per_group: int
) -> tuple[dict[int, float], list[int]]:
    """The weight of each sampled row, and the replicate that scores it.

    A unit goes to one replicate, whole.
    """
    replicates, size, weight_of = study.replicates or 1, study.test_size, None
    if rows_per_group:
        # The groups get their rows in the sample as a whole, all of which is then dealt out.
        weight_of = weighted_sample(units, groups, size, rows_per_group)
        sampled = [unit for unit in units if unit[0] in weight_of]
        # Shuffled again, since the extra rows of rare groups all lie at the end.
        units, size = sample(sampled, len(sampled), 0, "shares"), len(weight_of)
    if len(units) < replicates or study.test_size < replicates:
        raise IclError(
            f"replicates: each of the {replicates} needs a test row, dialogue or other unit of its own, "
            f"and the test sample has {min(len(units), study.test_size)}. Use fewer replicates, "
            "or more test rows."
        )
    shares = deal(len(units), share_sizes(list(map(len, units)), size, replicates))
    replicate_of = {
        row: number for number, share in enumerate(shares) for unit in share for row in units[unit]
    }
    return {row: weight_of[row] if weight_of else 1.0 for row in replicate_of}, list(replicate_of.values())


def _rows_per_group(study: Study, group_count: int) -> int:
    if study.rows_per_group is not None:
        return study.rows_per_group
    # The groups get at most three quarters of the sample.
    rows = min(DEFAULT_ROWS_PER_GROUP, 3 * study.test_size // (4 * max(1, group_count)))
    # Too few to give a group a score would only distort the sample.
    return rows if rows >= study.smallest_group else 0


def _load_verifier(task: Task, sources: DataSources, base: Path) -> Verifier | None:
    named = base / user_path(sources.databases) if sources.databases else None
    beside_train = Path(_locate(sources.train, base)).parent / "db" if is_path(sources.train) else None
    return task.output_type.verifier(named, beside_train)


def _locate(source: Source, base: Path) -> Source:
    """The source, with any relative path in it taken from `base`."""
    if not isinstance(source, str):
        return source
    scheme, _, rest = source.partition(":")
    if scheme == "hf":
        name, colon, options = rest.partition(":")
        return f"hf:{folder_or_name(name, base)}{colon}{options}"
    if scheme == "wilds":
        return f"wilds:{base / user_path(rest)}"
    return str(base / user_path(source))
