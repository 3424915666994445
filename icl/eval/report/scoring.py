"""A cell's scores and counts, recomputed from its stored rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from icl.core.errors import IclError
from icl.eval.folder import RunFolder
from icl.metrics import scores
from icl.metrics.matching import example_score
from icl.metrics.sample import Sample, Values
from icl.tasks.task import Task

Record = dict[str, Any]


@dataclass(frozen=True)
class Metric:
    """An outside metric has an `identity`. The others are fractions, and are shown as points out of 100."""

    name: str
    identity: str = ""
    lower_is_better: bool = False

    def show(self, value: float | None, *, signed: bool = False) -> str:
        sign = "+" * signed
        if value is None:
            return ""
        # The sign of a small gap counts, and that of a rounding error does not.
        value = round(value, 12) + 0.0
        return f"{value:{sign}.4g}" if self.identity else f"{100 * value:{sign}.1f}"

    @property
    def title(self) -> str:
        return self.name if self.identity else f"{self.name.replace('_', ' ')} %"


class Scorer:
    def __init__(self, folder: RunFolder, manifest: Mapping[str, Any]) -> None:
        self._folder = folder
        self.task = Task.model_validate(manifest["task"])
        self.metrics = [Metric(**described) for described in manifest["metrics"]]
        self.tests: dict[str, list[Record]] = {}
        self.samples: dict[str, Sample] = {}
        for name, key in manifest["tests"].items():
            groups, self.tests[name] = folder.test(key)
            parts = ([row[part] for row in self.tests[name]] for part in ("unit", "weight", "groups"))
            self.samples[name] = Sample(
                next(parts), next(parts), next(parts), groups, manifest["study"]["smallest_group"]
            )

    def credits(self, rows: Sequence[Record]) -> Values:
        if self.task.output_as == "sql":
            return np.array([float(row["correct"]) for row in rows])
        return np.array(
            [example_score(self.task.matcher, row["output"], self.task.accepted(row["gold"])) for row in rows]
        )

    def score(self, cell: Mapping[str, Any], rows: Sequence[Record]) -> tuple[dict[str, Values], Values]:
        """The metrics that these rows can give, and each group's score."""
        if [row["id"] for row in rows] != [row["id"] for row in self.tests[cell["test_set"]]]:
            raise IclError(
                f"The cell {cell['key']} of {self._folder.path} lacks rows. Delete it, and run again."
            )
        sample, earned = self.samples[cell["test_set"]], self.credits(rows)
        found = {}
        for metric in self.metrics:
            if metric.identity:
                values = np.array(self._folder.outside_scores(cell["key"], metric.identity) or [None], float)
            elif metric.name == scores.MACRO_F1:
                values = scores.macro_f1(
                    sample, [row["output"] for row in rows], [row["gold"] for row in rows]
                )
            elif metric.name.startswith(scores.WORST_GROUP):
                values = scores.worst_group(sample, earned)
            elif metric.name.startswith(scores.P10):
                values = scores.tenth_percentile(sample, earned)
            else:
                values = scores.mean(sample, earned)
            if not np.isnan(values[0]):
                found[metric.name] = values
        return found, scores.by_group(sample, earned)[0]


def count(rows: Sequence[Record], *, expects_shots: bool) -> dict[str, float]:
    statuses = Counter(row["status"] for row in rows)
    shots = [len(row["demonstration_ids"]) for row in rows]
    return {
        "n": len(rows),
        "mean_shots": round(sum(shots) / len(rows), 2) if expects_shots else 0,
        "no_shots": shots.count(0) - statuses["too_long"] if expects_shots else 0,
        **{status: statuses[status] for status in ("invalid", "refused", "too_long")},
        **{key: sum(row[key] for row in rows) for key in ("shortened", "cut_off")},
    }
