"""The seeds of each configuration as one line."""

import statistics
from dataclasses import dataclass
from typing import Any

from icl.eval.report import Results

_GROUP = ("test_set", "model", "retrieval", "budget", "method")


@dataclass(frozen=True)
class Line:
    """`spread` is the standard deviation over seeds. `gain` is over `random`, on the seeds that both have."""

    test_set: str
    model: str
    retrieval: str
    method: str
    labels: int
    metric: str
    n: int
    seeds: int
    mean: float
    spread: float | None
    gain: float | None


def summarise(results: Results) -> list[Line]:
    labels = {_group(cell): cell["labels"] for cell in results.cells}
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in results.rows:
        groups.setdefault(_group(row), []).append(row)
    lines = []
    for group, rows in groups.items():
        first, values = rows[0], [row["value"] for row in rows]
        control = {row["seed"]: row["value"] for row in groups.get(_group(first | {"method": "random"}), [])}
        gains = [row["value"] - control[row["seed"]] for row in rows if row["seed"] in control]
        lines.append(
            Line(
                **{key: first[key] for key in ("test_set", "model", "retrieval", "method", "metric", "n")},
                labels=labels[group],
                seeds=len(values),
                mean=statistics.mean(values),
                spread=statistics.stdev(values) if len(values) > 1 else None,
                gain=statistics.mean(gains) if gains and first["method"] != "random" else None,
            )
        )
    return lines


def _group(row: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(row[key] for key in _GROUP)
