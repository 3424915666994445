"""The public view of a report: its frames as plain lists of dicts."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from icl.core.errors import IclError, suggest
from icl.eval.report.columns import PUBLIC_COLUMNS, Metric
from icl.eval.report.markup import Table
from icl.eval.report.templating import render

Row = dict[str, Any]


@dataclass(frozen=True)
class Summary:
    """What a terminal or a notebook shows beside the conclusion."""

    #: A few sentences on the best setting of each model that the conclusion does not name.
    other_models: list[str]
    tables: list[Table]


@dataclass(frozen=True, repr=False)
class Results:
    """The outcome of a study, as `icl.run` and `icl.report` return it.

    A cell is one task, test set, model, prompt, retriever, method, budget and seed or replicate. Each table
    is a list of dicts, with the columns of its CSV file under `report/`. Built-in metrics are fractions. In
    a notebook, the results show as the conclusion, each other model's best setting, the main tables and the
    warnings.

    Attributes:
        folder: The run folder.
        conclusion: The setting with the best score, with its interval and its difference from the baseline.
        metrics: The study's metrics, each with a `name` and `lower_is_better`. The conclusion uses the first.
        rows: Each metric of each finished cell (`results.csv`).
        cells: Each finished cell's counts, tokens, cost and diagnostics (`cells.csv`).
        scores: Means over the seeds or replicates, with 95% intervals (`scores.csv`).
        comparisons: Each method's paired difference from the baseline, with a verdict (`comparisons.csv`).
        groups: The score on each group of test rows (`groups.csv`).
        missing: A dict that names each cell that is not finished, and each task of a suite that cannot run.
        warnings: What to know before trusting the figures.
        spending: What this call used on servers: `requests`, `input_tokens` (with `cached_tokens` and
            `cache_write_tokens` among them), `output_tokens`, and in dollars `cost` and `unconfirmed_cost`
            (the most that replies without a token count can have cost).
            Empty from `icl.report`.
        model_gaps: Each model's paired difference from the study's first model (`model_gaps.csv`).
        breakdown: The precision, recall and F1 of each tag or field (`breakdown.csv`).
        prompt_gaps: Each prompt's paired difference from the study's first prompt (`prompt_gaps.csv`).
        retrieval_gaps: The same for each retriever (`retrieval_gaps.csv`).
        teacher_gaps: For each model with a teacher, the paired differences between people's labels, the
            teacher's, both, and the teacher itself (`teacher_gaps.csv`).

    Examples:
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
    breakdown: list[Row] = field(default_factory=list)
    prompt_gaps: list[Row] = field(default_factory=list)
    retrieval_gaps: list[Row] = field(default_factory=list)
    teacher_gaps: list[Row] = field(default_factory=list)
    _summary: Summary = field(kw_only=True, compare=False)

    def to_frame(self, table: str = "rows") -> Any:
        """Return one of the tables as a pandas DataFrame.

        Args:
            table: `rows`, `cells`, `scores`, `comparisons`, `model_gaps`, `prompt_gaps`,
                `retrieval_gaps`, `teacher_gaps`, `groups` or `breakdown`.

        Returns:
            A new DataFrame. It has the table's columns even if it has no rows.

        Raises:
            IclError: If there is no such table.

        Examples:
            >>> frame = icl.report("runs/study").to_frame("comparisons")
            >>> frame.loc[frame["metric"] == "accuracy", "method"].tolist()
            ['auto']
        """
        import pandas

        if table not in PUBLIC_COLUMNS:
            raise IclError(f"Unknown table {table!r}. {suggest(table, PUBLIC_COLUMNS)}")
        return pandas.DataFrame(getattr(self, table), columns=list(PUBLIC_COLUMNS[table]))

    def __repr__(self) -> str:
        done = f"{len(self.cells)}/{len(self.cells) + len(self.missing)}"
        return f"Results(folder={str(self.folder)!r}, cells_done={done}, conclusion={self.conclusion!r})"

    def _repr_html_(self) -> str:
        return render("notebook.html", results=self, summary=self._summary)


def summary(results: Results) -> Summary:
    return results._summary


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
        "breakdown": results.breakdown,
        "prompt_gaps": results.prompt_gaps,
        "retrieval_gaps": results.retrieval_gaps,
        "teacher_gaps": results.teacher_gaps,
    }
