"""The public view of a report: its records as plain lists of dicts."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, suggest
from icl.eval.report import tables
from icl.eval.report.columns import Row, as_row, column_names
from icl.eval.report.records import (
    Analysis,
    CellScore,
    CellSummary,
    Comparison,
    GroupScore,
    Metric,
    ModelGap,
    Score,
)
from icl.eval.report.templating import render

#: The columns of each public table.
COLUMNS = {
    "rows": column_names(CellScore),
    "cells": column_names(CellSummary),
    "scores": column_names(Score),
    "comparisons": column_names(Comparison),
    "model_gaps": column_names(ModelGap),
    "groups": column_names(GroupScore),
}


@dataclass(frozen=True, repr=False)
class Results:
    """The outcome of a study, as `icl.run` and `icl.report` return it.

    A cell is one combination of test set, model, retrieval mode, method, budget and seed. Each table is a
    list of dicts, with the columns of its CSV file under `report/`. Built-in metrics are fractions. In a
    notebook, the results show as the conclusion, the main tables and the warnings.

    Attributes:
        folder: The run folder.
        conclusion: What the study shows, in a sentence or two.
        metrics: The study's metrics, each with a `name` and `lower_is_better`. The conclusion uses the first.
        rows: Each metric of each finished cell (`results.csv`).
        cells: Each finished cell's counts, tokens, cost and diagnostics (`cells.csv`).
        scores: Means over the seeds, with 95% intervals (`scores.csv`).
        comparisons: Each method's paired gap to `random`, with a verdict (`comparisons.csv`).
        groups: The score on each group of test rows (`groups.csv`).
        missing: A dict that names each cell that is not finished.
        warnings: What to know before trusting the figures.
        spending: What this call used on servers: `requests`, `input_tokens`, `output_tokens`, and in dollars
            `cost` and `unconfirmed_cost` (the most that replies without a token count can have cost).
            Empty from `icl.report`.
        model_gaps: Each model's paired gap to the study's first model (`model_gaps.csv`).

    Example:
        >>> results = icl.report("runs/study")
        >>> results
        Results(folder='...study', cells_done=4/4, conclusion=...)
        >>> [(row["method"], row["budget"]) for row in results.scores if row["metric"] == "accuracy"]
        [('random', 18), ('auto', 18)]
    """

    folder: Path
    conclusion: str
    metrics: list[Metric]
    rows: list[Row]
    cells: list[Row]
    scores: list[Row]
    comparisons: list[Row]
    groups: list[Row]
    missing: list[Row]
    warnings: list[str]
    spending: dict[str, float] = field(default_factory=dict)
    model_gaps: list[Row] = field(default_factory=list)
    _analysis: Analysis = field(kw_only=True, compare=False)

    def to_frame(self, table: str = "rows") -> Any:
        """Return one of the tables as a pandas DataFrame.

        Args:
            table: `rows`, `cells`, `scores`, `comparisons`, `model_gaps` or `groups`.

        Returns:
            A new DataFrame. It has the table's columns even if it has no rows.

        Raises:
            IclError: If there is no such table.

        Example:
            >>> frame = icl.report("runs/study").to_frame("comparisons")
            >>> frame.loc[frame["metric"] == "accuracy", "method"].tolist()
            ['auto']
        """
        import pandas

        if table not in COLUMNS:
            raise IclError(f"Unknown table {table!r}. {suggest(table, COLUMNS)}")
        return pandas.DataFrame(getattr(self, table), columns=COLUMNS[table])

    def __repr__(self) -> str:
        done = f"{len(self.cells)}/{len(self.cells) + len(self.missing)}"
        return f"Results(folder={str(self.folder)!r}, cells_done={done}, conclusion={self.conclusion!r})"

    def _repr_html_(self) -> str:
        return render("notebook.html", results=self, tables=summary_tables(self))


def to_results(folder: Path, analysis: Analysis) -> Results:
    return Results(
        folder=folder,
        conclusion=analysis.conclusion,
        metrics=list(analysis.metrics),
        rows=[as_row(record) for record in analysis.cell_scores],
        cells=[as_row(record) for record in analysis.cells],
        scores=[as_row(record) for record in analysis.scores],
        comparisons=[as_row(record) for record in analysis.comparisons],
        groups=[as_row(record) for record in analysis.groups],
        missing=[as_row(record) for record in analysis.missing],
        warnings=list(analysis.warnings),
        model_gaps=[as_row(record) for record in analysis.model_gaps],
        _analysis=analysis,
    )


def summary_tables(results: Results) -> list[tables.Table]:
    """The tables for a terminal or a notebook: the scores, and the gaps in the main metric."""
    analysis = results._analysis
    return [
        *tables.score_tables(analysis),
        *tables.model_tables(analysis),
        *tables.comparison_tables(analysis, analysis.main_metric),
    ]


def to_json(results: Results) -> dict[str, Any]:
    """What `--json` prints."""
    return {
        "results": results.rows,
        "folder": str(results.folder),
        "conclusion": results.conclusion,
        "metrics": [asdict(metric) for metric in results.metrics],
        # JSON has no infinity.
        "cells": [
            cell | {"imbalance": "inf"} if cell["imbalance"] == math.inf else cell for cell in results.cells
        ],
        "scores": results.scores,
        "comparisons": results.comparisons,
        "groups": results.groups,
        "missing": results.missing,
        "warnings": results.warnings,
        "spending": results.spending,
        "model_gaps": results.model_gaps,
    }
