"""What a report needs of run.json and of the test sets.

A missing key raises KeyError, which `report` turns into a message that the folder is damaged.
"""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from icl.eval.folder import RunFolder, pooled_key
from icl.eval.report.columns import CELL, Metric
from icl.eval.study import DEFAULT_BASELINE, ActiveLearning
from icl.metrics.scores import Sample, Values
from icl.tasks.task import Task

Json = Mapping[str, Any]


class StoredTestSet:
    """A test set's rows. Every seed scores all of them, and every replicate its own share."""

    def __init__(self, group_names: Sequence[str], rows: Sequence[Json], smallest_group: int) -> None:
        self.rows = rows
        self._group_names, self._smallest_group = group_names, smallest_group
        self._shares: dict[int, list[Json]] = {}
        for row in rows:
            if "replicate" in row:
                self._shares.setdefault(row["replicate"], []).append(row)
        self._jackknife = cache(self._sample)

    @cached_property
    def sample(self) -> Sample:
        """All the rows, with a bootstrap over their units."""
        return self._sample(None)

    def scored_by(self, trial: int) -> Sequence[Json]:
        return self._shares[trial] if self._shares else self.rows

    def sample_of(self, trials: Sequence[int]) -> Sample:
        """The rows that these trials score. Those of replicates come with a jackknife over them."""
        return self._jackknife(tuple(trials)) if self._shares else self.sample

    def _sample(self, replicates: tuple[int, ...] | None) -> Sample:
        rows = [row for number in replicates for row in self._shares[number]] if replicates else self.rows
        units, weights, groups = ([row[key] for row in rows] for key in ("unit", "weight", "groups"))
        owners = [row["replicate"] for row in rows] if replicates else None
        return Sample(units, weights, groups, self._group_names, self._smallest_group, owners)


class StoredTask:
    """One task of a run."""

    def __init__(self, folder: RunFolder, raw: Json) -> None:
        study = raw["study"]
        self.folder = folder
        self.task = Task.deserialize(raw["task"])
        #: By name, the stored task in each prompt's wording.
        self.prompts: Mapping[str, Json] = raw["prompts"]
        #: For each taught model: the names of its `teacher` and of itself `untaught`, and the `source`.
        self.teachers: Mapping[str, Json] = raw["teachers"]
        #: Its parts as a bank would store them. None if the run is too old to have that.
        self.for_banks: Json | None = raw["for_banks"]
        self.metrics = [Metric(**metric) for metric in raw["metrics"]]
        #: By name, how the study defines each metric that it lists.
        self.metric_entries = {entry.get("as", entry["name"]): entry for entry in study["metrics"]}
        #: The cells that the study lists, finished or not.
        self.planned = [
            {"task": self.task.name} | {key: cell[key] for key in (*CELL[1:], "key", "selection", "initial")}
            for cell in raw["cells"]
        ]
        #: The models that have cells, in the study's order. Others only select.
        self.models: dict[str, Json] = {cell["model"]: raw["models"][cell["model"]] for cell in self.planned}
        self.tests = {
            name: StoredTestSet(*folder.test(key), study["smallest_group"])
            for name, key in raw["tests"].items()
        }
        self.random_methods = [
            entry.get("as", DEFAULT_BASELINE)
            for entry in study["methods"]
            if entry["name"] == DEFAULT_BASELINE
        ]
        #: What the report's text calls the method that the others are compared with.
        self.baseline: str = study.get("baseline") or DEFAULT_BASELINE
        #: The `method` of its cells, which the study may rename with `as`. None if the study does not run it.
        self.baseline_method: str | None = study.get("baseline") or next(iter(self.random_methods), None)
        self.replicates: int | None = study.get("replicates")
        self.seeds: Sequence[int] = () if self.replicates else study["seeds"]
        active_learning = study.get("active_learning")
        #: The number of labels after each round of active learning, without the random start.
        self.round_budgets = [] if active_learning is None else ActiveLearning(**active_learning).budgets[1:]
        #: How many rows each test set was sampled from.
        self.available_test_rows: Mapping[str, int] = raw["available_test_rows"]
        self.pool_digests = set(raw["digests"]["pools"].values())
        self.precision: float | None = study.get("precision")
        self.pool_size: int = study["pool_size"]
        self.embedder: str = study["embedder"]
        self.held_out: Sequence[str] = raw["held_out"]
        #: By method, what it stood for, if that is not what it stands for today.
        self.former_methods: Mapping[str, str] = raw["former_methods"]

    @property
    def trial_name(self) -> str:
        return "replicate" if self.replicates else "seed"

    @property
    def post_processing(self) -> dict[str, list[str]]:
        """For each model that is scored with labels, the options such as `calibrate` that were on."""
        names = (cell["model"] for cell in self.planned if cell["budget"] != 0)
        return {name: list(self.models[name]["pipeline"]) for name in names}

    @property
    def zero_shot_post_processing(self) -> dict[str, list[str]]:
        names = (cell["model"] for cell in self.planned if cell["budget"] == 0)
        return {name: ["calibrate"] if self.models[name]["calibrates_zero_shot"] else [] for name in names}

    @property
    def reweighted_tests(self) -> list[str]:
        """The test sets in which rare groups have extra rows."""
        return [name for name, test in self.tests.items() if np.ptp(test.sample.weights)]

    def external_scores(self, cell_keys: Sequence[str], metric: Metric) -> Values:
        """What the run stored for these cells together: the value, then any on resamples. NaN if nothing."""
        return np.array(self.folder.external_scores(pooled_key(cell_keys), metric.identity) or [None], float)
