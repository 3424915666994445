"""Parses a run folder's JSON into typed records. No other part of the report sees the stored form.

A field has a default where a folder may lack it. Any other missing key raises KeyError, which `report` turns
into a message that the folder is damaged.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np

from icl.core.errors import IclError
from icl.core.records import Output, PredictionStatus, Prompt
from icl.core.spending import Price
from icl.eval.folder import RunFolder, pooled_key
from icl.eval.report.grouping import group_by
from icl.eval.report.records import CellName, Metric, PoolDiagnostics, SelectionDiagnostics
from icl.eval.study import DEFAULT_BASELINE, ActiveLearning
from icl.metrics.sample import Sample, Values
from icl.tasks.task import Task

Json = Mapping[str, Any]
Record = TypeVar("Record")


@dataclass(frozen=True)
class Baseline:
    """The method that the others are compared with."""

    #: What the report's text calls it.
    name: str
    #: The `method` of its cells, which the study may rename with `as`. None if the study does not run it.
    label: str | None
    #: The `method` of each of the study's `random` entries.
    random_methods: Sequence[str]


@dataclass(frozen=True)
class StoredModel:
    """How a model was run."""

    #: The scoring mode. Empty unless it is a language model.
    scoring: str
    price: Price | None
    #: The inference options that were on, such as calibration.
    options: Sequence[str]


@dataclass(frozen=True)
class PlannedCell:
    """A cell that the study lists, finished or not."""

    name: CellName
    key: str
    #: Whether its labels are still an active-learning method's random start.
    initial: bool = False
    #: The key of the selection that picked its labels, if any did.
    selection: str | None = None


@dataclass(frozen=True)
class Manifest:
    """What the report needs of run.json about one task."""

    task: Task
    metrics: list[Metric]
    #: By name, how the study defines each metric that it lists.
    metric_entries: Mapping[str, Json]
    baseline: Baseline
    models: Mapping[str, StoredModel]
    cells: Sequence[PlannedCell]
    #: Each test set's file key, by its name.
    test_keys: Mapping[str, str]
    smallest_group: int
    seeds: Sequence[int]
    replicates: int | None
    #: The number of labels after each round of active learning, without the random start.
    round_budgets: Sequence[int]
    #: How many rows each test set was sampled from, where the run recorded that.
    available_test_rows: Mapping[str, int]
    pool_size: int
    pool_digests: Collection[str]
    embedder: str
    held_out: Sequence[str]
    #: Whether it ran `auto` when that was only another name for fast-votek.
    auto_was_fast_votek: bool

    @property
    def trial_name(self) -> str:
        return "replicate" if self.replicates else "seed"

    @property
    def evaluated_models(self) -> dict[str, StoredModel]:
        """The models that have cells, in the study's order. Others only select."""
        return {cell.name.model: self.models[cell.name.model] for cell in self.cells}


@dataclass(frozen=True)
class StoredTestRow:
    """A test example, and its place in the sample."""

    id: str
    fields: Mapping[str, str]
    unit: str
    weight: float
    groups: Sequence[str]
    replicate: int | None = None


class StoredTestSet:
    """A test set's rows, and the samples that resample them."""

    def __init__(
        self, rows: Sequence[StoredTestRow], group_names: Sequence[str], smallest_group: int
    ) -> None:
        self.rows = rows
        self._group_names, self._smallest_group = group_names, smallest_group
        self._shares = group_by(rows, lambda row: row.replicate)
        self.sample_of = cache(self._sample_of)

    @cached_property
    def sample(self) -> Sample:
        """All the rows, with a bootstrap over their units."""
        return self._sample(self.rows, None)

    def scored_by(self, seed: int) -> Sequence[StoredTestRow]:
        return self.rows if None in self._shares else self._shares[seed]

    def sample_scored_by(self, seed: int) -> Sample:
        return self.sample if None in self._shares else self.sample_of((seed,))

    def _sample_of(self, replicates: tuple[int, ...]) -> Sample:
        """The rows of these replicates, with a jackknife over them."""
        rows = [row for replicate in replicates for row in self._shares[replicate]]
        return self._sample(rows, [replicate for replicate in replicates for _ in self._shares[replicate]])

    def _sample(self, rows: Sequence[StoredTestRow], replicates: Sequence[int] | None) -> Sample:
        units, weights = [row.unit for row in rows], [row.weight for row in rows]
        groups = [row.groups for row in rows]
        return Sample(units, weights, groups, self._group_names, self._smallest_group, replicates)


@dataclass(frozen=True)
class StoredSelection:
    """What a finished selection took. Earlier releases did not record that."""

    #: The number of labels after each round, and the seconds that it took, if they are known.
    rounds: Sequence[int] = ()
    seconds: Sequence[float | None] | None = None
    #: For each pass of a model over the pool: the labels that it had, and the rows that it read.
    passes: Sequence[Sequence[int]] | None = None

    def seconds_to_pick(self, labels: int) -> float | None:
        if self.seconds is None:
            return None
        needed = [
            seconds for start, seconds in zip([0, *self.rounds], self.seconds, strict=False) if start < labels
        ]
        return None if None in needed else round(sum(filter(None, needed)), 3)

    def rows_read_to_pick(self, labels: int) -> int | None:
        if self.passes is None or self.seconds_to_pick(labels) is None:
            return None
        return sum(rows for known_labels, rows in self.passes if known_labels < labels)


@dataclass(frozen=True)
class StoredPrediction:
    """A cell's prediction for one test row, with the gold output."""

    id: str
    gold: Output
    output: Output | None
    status: PredictionStatus
    demonstration_ids: Sequence[str]
    shortened: bool
    cut_off: bool
    reply: str | None = None
    asked_again: bool = False
    error: str | None = None
    #: Stored only where judging needs what a report lacks, such as a database.
    correct: bool | None = None

    @property
    def stored_score(self) -> float:
        if self.correct is None:
            raise KeyError("correct")
        return float(self.correct)


@dataclass(frozen=True)
class StoredCell:
    """A finished cell's file."""

    predictions: Sequence[StoredPrediction]
    labels: int
    #: The number of different texts in the pool.
    pool: int
    test_rows_in_pool: int
    selection: SelectionDiagnostics
    against_pool: PoolDiagnostics
    seconds: float | None = None
    requests: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    #: The part of those counts that the model takes once, however many rows it answers.
    fitting_usage: Mapping[str, int] | None = None


class StoredRun:
    """A run folder, read as typed records."""

    def __init__(self, folder: RunFolder) -> None:
        raw = folder.manifest()
        self.versions: Mapping[str, str] = raw["versions"]
        self.is_suite = bool(raw.get("suite"))
        self.failed_tasks: dict[str, str] = dict(raw.get("failed_tasks", {}))
        #: By task, why the last run left some of its cells unfinished.
        self.failures: Mapping[str, Sequence[str]] = folder.failures()
        # Format 1 holds one task, at the top level.
        self.tasks = [StoredTask(folder, task) for task in (raw["tasks"] if raw["format"] > 1 else [raw])]


class StoredTask:
    """One task of a run. Cells are read on request, since together they can be large."""

    def __init__(self, folder: RunFolder, raw: Json) -> None:
        self._folder = folder
        self.selection = cache(self._selection)
        self.manifest = _parse_manifest(raw)
        self.tests = {name: self._test_set(key) for name, key in self.manifest.test_keys.items()}

    def is_finished(self, cell: PlannedCell) -> bool:
        return self._folder.has_cell(cell.key)

    def cell(self, cell: PlannedCell) -> StoredCell:
        facts, rows = self._folder.cell(cell.key)
        if [row["id"] for row in rows] != [row.id for row in self.test_rows(cell)]:
            raise IclError(
                f"The cell {cell.key} of {self._folder.path} lacks rows. Delete it, and run again."
            )
        against_pool = _parse(PoolDiagnostics, facts)
        # JSON has no infinity, so it is stored as null.
        if "imbalance" in facts and against_pool.imbalance is None:
            against_pool = replace(against_pool, imbalance=math.inf)
        return _parse(
            StoredCell,
            facts,
            predictions=[_parse(StoredPrediction, row) for row in rows],
            selection=_parse(SelectionDiagnostics, facts),
            against_pool=against_pool,
        )

    def test_rows(self, cell: PlannedCell) -> Sequence[StoredTestRow]:
        return self.tests[cell.name.test_set].scored_by(cell.name.seed)

    def prompts(self, cell: PlannedCell) -> list[Prompt | None]:
        """A prompt for each test row, or an empty list if none are stored."""
        return self._folder.prompts(cell.key)

    def external_scores(self, cells: Sequence[PlannedCell], metric: Metric) -> Values:
        """What the run stored for these cells together: the value, then any on resamples. NaN if nothing."""
        key = pooled_key([cell.key for cell in cells])
        return np.array(self._folder.external_scores(key, metric.identity) or [None], float)

    def _selection(self, key: str | None) -> StoredSelection:
        return _parse(StoredSelection, (key and self._folder.selection(key)) or {})

    def _test_set(self, key: str) -> StoredTestSet:
        group_names, raw_rows = self._folder.test(key)
        rows = [_parse(StoredTestRow, row) for row in raw_rows]
        return StoredTestSet(rows, group_names, self.manifest.smallest_group)


def _parse(record_type: type[Record], raw: Json, **parsed: object) -> Record:
    """A record whose fields are those in `parsed`, and otherwise the keys of the same names in `raw`."""
    copied = {
        field.name: raw[field.name]
        for field in fields(record_type)  # type: ignore[arg-type]
        if field.name not in parsed and (field.name in raw or field.default is MISSING)
    }
    return record_type(**copied, **parsed)


def _parse_manifest(raw: Json) -> Manifest:
    task, study = Task.deserialize(raw["task"]), raw["study"]
    return Manifest(
        task=task,
        metrics=[Metric(**metric) for metric in raw["metrics"]],
        metric_entries={entry.get("as", entry["name"]): entry for entry in study.get("metrics", ())},
        baseline=_parse_baseline(study),
        models={label: _parse_model(model) for label, model in raw["models"].items()},
        cells=[
            _parse(PlannedCell, cell, name=_parse(CellName, cell, task=task.name)) for cell in raw["cells"]
        ],
        test_keys=raw["tests"],
        smallest_group=study["smallest_group"],
        seeds=() if "replicates" in study else study["seeds"],
        replicates=study.get("replicates"),
        round_budgets=ActiveLearning(**study["active_learning"]).budgets[1:]
        if "active_learning" in study
        else (),
        available_test_rows=raw.get("available_test_rows", {}),
        pool_digests=list(raw.get("digests", {}).get("pools", {}).values()),
        pool_size=study["pool_size"],
        embedder=study["embedder"],
        held_out=raw["held_out"],
        # Runs have recorded their methods' classes ever since `auto` became a method of its own.
        auto_was_fast_votek="methods" not in raw
        and any(entry["name"] == "auto" for entry in study["methods"]),
    )


def _parse_baseline(study: Json) -> Baseline:
    """The method that the study names, or else its first `random` entry."""
    random_labels = [
        entry.get("as", DEFAULT_BASELINE) for entry in study["methods"] if entry["name"] == DEFAULT_BASELINE
    ]
    if named := study.get("baseline"):
        return Baseline(named, named, random_labels)
    return Baseline(DEFAULT_BASELINE, next(iter(random_labels), None), random_labels)


def _parse_model(raw: Json) -> StoredModel:
    price = Price(**raw["price"]) if raw.get("price") else None
    return StoredModel(raw["scoring"], price, raw.get("pipeline", ()))
