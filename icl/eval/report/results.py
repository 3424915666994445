"""Everything that a run folder shows, as rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, suggest
from icl.core.spending import Price, Usage
from icl.eval.folder import RunFolder
from icl.eval.report.comparisons import compare, compare_models
from icl.eval.report.conclusion import conclude, conclude_on_models
from icl.eval.report.scoring import Metric, Record, Scorer, count
from icl.eval.report.series import Series, Setting
from icl.metrics.matching import is_mostly_latin

_CELL = ("task", "test_set", "model", "method", "selector_model", "retrieval", "budget", "seed")
DIAGNOSTICS = ("diversity", "word_diversity", "representativeness", "classes", "label_balance")
#: Those of the PromptAL paper.
ANALYSES = ("imbalance", "label_divergence", "density", "uncertainty", "distribution_shift", "model_shift")
COLUMNS = {
    "rows": (*_CELL, "metric", "value", "n"),
    "cells": (
        *(*_CELL, "labels", "n", "mean_shots", "no_shots", "invalid", "refused", "too_long", "shortened"),
        *("cut_off", "test_rows_in_pool", "requests", "input_tokens", "output_tokens", "cost", "seconds"),
        *(*DIAGNOSTICS, "scoring", "key", *ANALYSES),
    ),
    "scores": (*Setting._fields, "labels", "metric", "mean", "low", "high", "worst_seed", "seeds", "n"),
    "comparisons": (
        *(*Setting._fields, "metric", "gap", "low", "high", "worst_seed", "p", "verdict", "overall"),
        *("random_needs", "random_labels", "labels_saved", "seeds", "n"),
        *("gap_to_settle", "seeds_to_settle", "rows_to_settle"),
    ),
    "model_gaps": (
        *(*Setting._fields, "against", "metric", "gap", "low", "high", "worst_seed", "p", "verdict"),
        *("overall", "seeds", "n"),
    ),
    "groups": (*Setting._fields, "group", "value", "n"),
}
_TROUBLES = {
    "invalid": "were invalid, and count as wrong",
    "refused": "were refused, and count as wrong",
    "too_long": "had a query that was too long for the context, and count as wrong",
    "shortened": "had their query shortened to fit the context",
    "cut_off": "were cut off by max_new_tokens",
    "no_shots": "had labels to show, but no demonstration in the prompt",
}


@dataclass(frozen=True)
class Results:
    """`rows` are those of report/results.csv. The other tables are those of the files of their names.

    `missing` names the cells that are not finished, and `warnings` say what blurs a result.
    `spending` is what this call used on servers.
    """

    folder: Path
    conclusion: str
    metrics: list[Metric]
    rows: list[Record]
    cells: list[Record]
    scores: list[Record]
    comparisons: list[Record]
    groups: list[Record]
    missing: list[Record]
    warnings: list[str]
    spending: dict[str, float] = field(default_factory=dict)
    model_gaps: list[Record] = field(default_factory=list)

    def to_frame(self, table: str = "rows") -> Any:
        """One of the tables as a pandas DataFrame."""
        import pandas

        if table not in COLUMNS:
            raise IclError(f"Unknown table {table!r}. {suggest(table, COLUMNS)}")
        return pandas.DataFrame(getattr(self, table), columns=COLUMNS[table])


def gather(folder: RunFolder, manifest: Mapping[str, Any], scorer: Scorer) -> Results:
    rows, cells, missing = [], [], []
    series: dict[Setting, Series] = {}
    for cell in manifest["cells"]:
        name = {"task": scorer.task.name, **{column: cell[column] for column in _CELL[1:]}}
        if not folder.has_cell(cell["key"]):
            missing.append(name)
            continue
        facts, stored = folder.cell(cell["key"])
        values, groups = scorer.score(cell, stored)
        setting = Setting(*(cell[column] for column in Setting._fields))
        own = series.setdefault(setting, Series(setting, scorer.samples[cell["test_set"]], facts["labels"]))
        own.initial = cell.get("initial", False)
        own.groups.append(groups)
        own.exhaustive |= facts["labels"] == facts["pool"]
        for metric, value in values.items():
            own.values.setdefault(metric, {})[cell["seed"]] = value
            rows.append({**name, "metric": metric, "value": float(value[0]), "n": len(stored)})
        model = manifest["models"][cell["model"]]
        counts = count(stored, expects_shots=bool(cell["retrieval"]))
        known = {**cell, **name, **facts, **counts, "scoring": model["scoring"], "cost": _cost(model, facts)}
        if "imbalance" in facts:
            known["imbalance"] = facts["imbalance"] or math.inf
        cells.append({column: known.get(column) for column in COLUMNS["cells"]})

    metrics = scorer.metrics
    scores = [
        one.summary(metric) for metric in metrics for one in series.values() if metric.name in one.values
    ]
    controls = [
        entry.get("as", "random") for entry in manifest["study"]["methods"] if entry["name"] == "random"
    ]
    comparisons = [row for control in controls[:1] for m in metrics for row in compare(series, control, m)]
    warnings = [
        *_mixed_scoring(manifest),
        *_mixed_pipelines(manifest),
        *_earlier_auto(manifest),
        *_troubles(cells),
        *_too_small(scorer),
        *_unscored(scorer, rows, cells),
    ]
    warnings += [*_doubts(scorer, cells), *_exhaustive(series), *_never_chose(series)]
    if missing:
        warnings.append(
            f"{len(missing)} of {len(manifest['cells'])} cells are not finished, and are left out of the "
            "results. Run the study again to go on."
        )
    by_group = [row for one in series.values() for row in one.group_rows()]
    model_gaps = [
        {column: row[column] for column in COLUMNS["model_gaps"]}
        for metric in metrics
        for row in compare_models(series, manifest["cells"][0]["model"], metric)
    ]
    conclusion = conclude(scores, comparisons, metrics[0], bool(missing))
    conclusion = f"{conclusion} {conclude_on_models(scores, model_gaps, metrics[0])}".strip()
    tables = rows, cells, scores, comparisons, by_group
    return Results(folder.path, conclusion, metrics, *tables, missing, warnings, model_gaps=model_gaps)


def _cost(model: Mapping[str, Any], facts: Mapping[str, Any]) -> float | None:
    if not model.get("price"):
        return None
    return Price(**model["price"]).of(Usage(0, facts["input_tokens"], facts["output_tokens"]))


def _mixed_scoring(manifest: Mapping[str, Any]) -> list[str]:
    ways = {cell["model"]: manifest["models"][cell["model"]]["scoring"] for cell in manifest["cells"]}
    if len(set(ways.values()) - {""}) < 2:
        return []
    listed = ", ".join(f"{model} by {way}" for model, way in ways.items() if way)
    return [
        f"The models are scored in different ways ({listed}), which blurs a comparison between them. "
        "Give each `scoring: generate` to compare like with like."
    ]


def _mixed_pipelines(manifest: Mapping[str, Any]) -> list[str]:
    models = dict.fromkeys(cell["model"] for cell in manifest["cells"])
    used = {model: ", ".join(manifest["models"][model].get("pipeline", ())) for model in models}
    if not (listed := "; ".join(f"{model}: {names}" for model, names in used.items() if names)):
        return []
    return [f"Not every model runs the plain recipe ({listed}), so a gap between models includes these."]


def _earlier_auto(manifest: Mapping[str, Any]) -> list[str]:
    """A run that does not record its methods' classes is from before `auto` was a method of its own."""
    if "methods" in manifest or all(entry["name"] != "auto" for entry in manifest["study"]["methods"]):
        return []
    return ["In this run `auto` stands for fast-votek, which was the default when it was made."]


def _troubles(cells: list[Record]) -> list[str]:
    found = []
    for model in dict.fromkeys(cell["model"] for cell in cells):
        own = [cell for cell in cells if cell["model"] == model]
        for column, trouble in _TROUBLES.items():
            if number := sum(cell[column] for cell in own):
                found.append(f"{model}: {number} of {sum(cell['n'] for cell in own)} predictions {trouble}.")
    return found


def _too_small(scorer: Scorer) -> list[str]:
    task, found = scorer.task, []
    for name, sample in scorer.samples.items():
        sizes = {"groups": sample.group_rows}
        sizes |= {f"values of {task.unit}": sample.unit_rows} if task.unit and not task.state else {}
        for kind, rows in sizes.items():
            if small := int((rows < sample.smallest).sum()):
                found.append(
                    f"Test set {name!r}: {small} of {len(rows)} {kind} are too small to score on their own "
                    f"(under {sample.smallest} rows). They count in the average only."
                )
    return found


def _unscored(scorer: Scorer, rows: list[Record], cells: list[Record]) -> list[str]:
    lacking = {m.name: len(cells) - sum(row["metric"] == m.name for row in rows) for m in scorer.metrics}
    return [
        f"{number} of {len(cells)} finished cells have no {name}."
        for name, number in lacking.items()
        if number
    ]


def _exhaustive(series: Mapping[Setting, Series]) -> list[str]:
    sizes = {setting.budget: one.labels for setting, one in series.items() if one.exhaustive}
    return [
        f"The budget {budget} takes the whole pool of {labels}, so methods are not compared at it."
        for budget, labels in sizes.items()
        if budget != "all"
    ]


def _never_chose(series: Mapping[Setting, Series]) -> list[str]:
    chose = {setting.method for setting, one in series.items() if not one.initial}
    return [
        f"{method} has only its random initial labels at these budgets. Add a larger one, or lower `initial`."
        for method in dict.fromkeys(setting.method for setting in series)
        if method not in chose
    ]


def _doubts(scorer: Scorer, cells: list[Record]) -> list[str]:
    found = []
    for name, rows in scorer.tests.items():
        if shared := max((c["test_rows_in_pool"] for c in cells if c["test_set"] == name), default=0):
            found.append(
                f"Test set {name!r}: up to {shared} of {len(rows)} rows are also in a pool. "
                "None is ever its own demonstration."
            )
    texts = [text for rows in scorer.tests.values() for row in rows for text in row["fields"].values()]
    if scorer.task.matching == "rouge_l" and not is_mostly_latin(texts):
        found.append("ROUGE-L drops every letter outside a to z, and so says little of texts like these.")
    lacking = any(cell[status] for cell in cells for status in ("invalid", "refused", "too_long"))
    for metric in scorer.metrics:
        if metric.lower_is_better:
            found.append(f"In {metric.name}, lower is better.")
        if metric.identity and lacking:
            found.append(f"Some rows have no output. Check that {metric.name} counts those as wrong.")
    return found
