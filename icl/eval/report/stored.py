"""Parses a run folder's JSON into typed records. No other part of the report sees the stored form.

A field has a default where a folder may lack it. Any other missing key raises KeyError, which `report` turns
into a message that the folder is damaged.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, TypeVar

from icl.core.errors import IclError
from icl.core.records import Prompt, Status
from icl.core.spending import Price
from icl.eval.folder import RunFolder
from icl.eval.report.records import CellName, Metric, PoolDiagnostics, SelectionDiagnostics
from icl.metrics.sample import Sample
from icl.tasks.task import Task

_BASELINE = "random"

Json = Mapping[str, Any]
Record = TypeVar("Record")


@dataclass(frozen=True)
class Baseline:
    """The method that the others are compared with."""

    #: What the report's text calls it.
    name: str
    #: The `method` of its cells, which the study may rename with `as`. None if the study does not run it.
    label: str | None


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


@dataclass(frozen=True)
class Manifest:
    """What the report needs of run.json."""

    task: Task
    metrics: list[Metric]
    baseline: Baseline
    models: Mapping[str, StoredModel]
    cells: Sequence[PlannedCell]
    #: Each test set's file key, by its name.
    test_keys: Mapping[str, str]
    smallest_group: int
    seeds: Sequence[int]
    pool_size: int
    embedder: str
    held_out: Sequence[str]
    versions: Mapping[str, str]
    #: Whether it ran `auto` when that was only another name for fast-votek.
    auto_was_fast_votek: bool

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


@dataclass(frozen=True)
class StoredTestSet:
    """A test set's rows, and the sample that resamples them."""

    rows: Sequence[StoredTestRow]
    sample: Sample


@dataclass(frozen=True)
class StoredPrediction:
    """A cell's prediction for one test row, with the gold output."""

    id: str
    gold: str
    output: str | None
    status: Status
    demonstration_ids: Sequence[str]
    shortened: bool
    cut_off: bool
    reply: str | None = None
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


class StoredRun:
    """A run folder, read as typed records. Cells are read on request, since together they can be large."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.manifest = _parse_manifest(folder.manifest())
        self.tests = {name: self._test_set(key) for name, key in self.manifest.test_keys.items()}

    def is_finished(self, cell: PlannedCell) -> bool:
        return self._folder.has_cell(cell.key)

    def cell(self, cell: PlannedCell) -> StoredCell:
        facts, rows = self._folder.cell(cell.key)
        if [row["id"] for row in rows] != [row.id for row in self.tests[cell.name.test_set].rows]:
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

    def prompts(self, cell: PlannedCell) -> list[Prompt | None]:
        """A prompt for each test row, or an empty list if none are stored."""
        return self._folder.prompts(cell.key)

    def external_scores(self, cell: PlannedCell, metric: Metric) -> list[float | None] | None:
        """What the run stored of an external metric: its value, then any values on resamples."""
        return self._folder.external_scores(cell.key, metric.identity)

    def _test_set(self, key: str) -> StoredTestSet:
        group_names, raw_rows = self._folder.test(key)
        rows = [_parse(StoredTestRow, row) for row in raw_rows]
        sample = Sample(
            [row.unit for row in rows],
            [row.weight for row in rows],
            [row.groups for row in rows],
            group_names,
            self.manifest.smallest_group,
        )
        return StoredTestSet(rows, sample)


def _parse(record_type: type[Record], raw: Json, **parsed: object) -> Record:
    """A record whose fields are those in `parsed`, and otherwise the keys of the same names in `raw`."""
    copied = {
        field.name: raw[field.name]
        for field in fields(record_type)  # type: ignore[arg-type]
        if field.name not in parsed and (field.name in raw or field.default is MISSING)
    }
    return record_type(**copied, **parsed)


def _parse_manifest(raw: Json) -> Manifest:
    task, study = Task.model_validate(raw["task"]), raw["study"]
    return Manifest(
        task=task,
        metrics=[Metric(**metric) for metric in raw["metrics"]],
        baseline=_parse_baseline(study),
        models={label: _parse_model(model) for label, model in raw["models"].items()},
        cells=[
            _parse(PlannedCell, cell, name=_parse(CellName, cell, task=task.name)) for cell in raw["cells"]
        ],
        test_keys=raw["tests"],
        smallest_group=study["smallest_group"],
        seeds=study["seeds"],
        pool_size=study["pool_size"],
        embedder=study["embedder"],
        held_out=raw["held_out"],
        versions=raw["versions"],
        # Runs have recorded their methods' classes ever since `auto` became a method of its own.
        auto_was_fast_votek="methods" not in raw
        and any(entry["name"] == "auto" for entry in study["methods"]),
    )


def _parse_baseline(study: Json) -> Baseline:
    labels = (entry.get("as", _BASELINE) for entry in study["methods"] if entry["name"] == _BASELINE)
    return Baseline(_BASELINE, next(labels, None))


def _parse_model(raw: Json) -> StoredModel:
    price = Price(**raw["price"]) if raw.get("price") else None
    return StoredModel(raw["scoring"], price, raw.get("pipeline", ()))
