"""Scores and counts, always recomputed from the stored predictions."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from icl.core.errors import notify
from icl.core.files import write_csv
from icl.eval.folder import RunFolder
from icl.metrics.scores import METRICS

CELL_COLUMNS = ("task", "test_set", "model", "method", "selector_model", "retrieval", "budget", "seed")
RESULT_COLUMNS = (*CELL_COLUMNS, "metric", "value", "n")
COUNT_COLUMNS = (
    *("labels", "n", "mean_shots", "no_shots", "invalid", "refused", "too_long", "shortened"),
    *("test_rows_in_pool", "input_tokens", "output_tokens", "scoring", "key"),
)
_TROUBLES = {
    "invalid": "were invalid, and count as wrong",
    "refused": "were refused, and count as wrong",
    "too_long": "had a query that was too long for the context, and count as wrong",
    "shortened": "had their query shortened to fit the context",
    "no_shots": "had labels to show, but no demonstration in the prompt",
}


@dataclass(frozen=True)
class Results:
    """`rows` are those of report/results.csv, and `cells` those of report/cells.csv.

    `missing` names the cells that are not finished, and `warnings` say what blurs a comparison.
    `spending` is what this call used on servers.
    """

    folder: Path
    rows: list[dict[str, Any]]
    cells: list[dict[str, Any]]
    missing: list[dict[str, Any]]
    warnings: list[str]
    spending: dict[str, float] = field(default_factory=dict)


def write_report(folder: RunFolder, *, quiet: bool = False) -> Results:
    manifest = folder.manifest()
    metric = "accuracy" if manifest["task"]["labels"] else "exact_match"
    results = Results(folder.path, [], [], [], _mixed_scoring(manifest))
    for cell in manifest["cells"]:
        name = {"task": manifest["task"]["name"], **{column: cell[column] for column in CELL_COLUMNS[1:]}}
        if not folder.has_cell(cell["key"]):
            results.missing.append(name)
            continue
        facts, rows = folder.cell(cell["key"])
        value = METRICS[metric]([row["output"] for row in rows], [row["gold"] for row in rows])
        results.rows.append({**name, "metric": metric, "value": value, "n": len(rows)})
        scoring = manifest["models"][cell["model"]]["scoring"]
        counts = _count(rows, expects_shots=bool(cell["retrieval"]))
        results.cells.append({**name, **facts, **counts, "scoring": scoring, "key": cell["key"]})
    write_csv(folder.path / "report" / "results.csv", RESULT_COLUMNS, results.rows)
    write_csv(folder.path / "report" / "cells.csv", (*CELL_COLUMNS, *COUNT_COLUMNS), results.cells)
    if not quiet:
        _notify_troubles(results.cells)
        for warning in results.warnings:
            notify(warning)
        if results.missing:
            notify(
                f"{len(results.missing)} of {len(manifest['cells'])} cells are not finished, and are left "
                "out of the results. Run the study again to go on."
            )
    return results


def _mixed_scoring(manifest: dict[str, Any]) -> list[str]:
    ways = {cell["model"]: manifest["models"][cell["model"]]["scoring"] for cell in manifest["cells"]}
    if len(set(ways.values()) - {""}) < 2:
        return []
    listed = ", ".join(f"{model} by {way}" for model, way in ways.items() if way)
    return [
        f"The models are scored in different ways ({listed}), which blurs a comparison between them. "
        "Give each `scoring: generate` to compare like with like."
    ]


def _count(rows: list[dict[str, Any]], *, expects_shots: bool) -> dict[str, float]:
    statuses = Counter(row["status"] for row in rows)
    shots = [len(row["demonstration_ids"]) for row in rows]
    return {
        "n": len(rows),
        "mean_shots": round(sum(shots) / len(rows), 2) if expects_shots else 0,
        "no_shots": shots.count(0) - statuses["too_long"] if expects_shots else 0,
        **{status: statuses[status] for status in ("invalid", "refused", "too_long")},
        **{key: sum(row[key] for row in rows) for key in ("shortened", "input_tokens", "output_tokens")},
    }


def _notify_troubles(cells: list[dict[str, Any]]) -> None:
    for model in dict.fromkeys(cell["model"] for cell in cells):
        own = [cell for cell in cells if cell["model"] == model]
        for column, trouble in _TROUBLES.items():
            if count := sum(cell[column] for cell in own):
                notify(f"{model}: {count} of {sum(cell['n'] for cell in own)} predictions {trouble}.")
