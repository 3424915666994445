"""Renders report/index.html. The page has no script and loads nothing, and its policy would block both."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from icl.eval.report import tables
from icl.eval.report.columns import as_row
from icl.eval.report.grouping import group_by
from icl.eval.report.plots import Plot
from icl.eval.report.records import Analysis, CellName
from icl.eval.report.scoring import example_scores
from icl.eval.report.stored import PlannedCell, StoredPrediction, StoredRun
from icl.eval.report.templating import render
from icl.prompts.render import as_text

#: The lists of errors share `ERRORS_PER_PAGE` evenly, within these limits for each list.
ERRORS_PER_PAGE, MIN_ERRORS_PER_LIST, MAX_ERRORS_PER_LIST = 400, 3, 25
MAX_MISSING_CELLS = 50


@dataclass(frozen=True)
class _Error:
    """A prediction that is not fully right, with its input and its prompt."""

    prediction: StoredPrediction
    fields: Mapping[str, str]
    prompt: str


@dataclass(frozen=True)
class _ErrorList:
    """A cell's worst `errors`, out of the `wrong` ones among its `n` predictions."""

    title: str
    wrong: int
    n: int
    errors: list[_Error]


def render_page(run: StoredRun, analysis: Analysis, plots: Sequence[Plot]) -> str:
    main, *others = analysis.metrics
    return render(
        "page.html",
        analysis=analysis,
        manifest=run.manifest,
        reweighted=[name for name, test in run.tests.items() if np.ptp(test.sample.weights)],
        missing=[_describe(cell) for cell in analysis.missing[:MAX_MISSING_CELLS]],
        plots=[(plot.title, base64.b64encode(plot.files["svg"]).decode()) for plot in plots],
        comparisons=tables.comparison_tables(analysis, main),
        other_comparisons=[
            table for metric in others for table in tables.comparison_tables(analysis, metric)
        ],
        models=tables.model_tables(analysis),
        scores=tables.score_tables(analysis),
        groups=tables.group_tables(analysis),
        cells=tables.cell_tables(analysis),
        error_lists=_error_lists(run, analysis),
    )


def _describe(cell: CellName) -> str:
    return ", ".join(
        f"{axis} {value}" for axis, value in as_row(cell).items() if value != "" and axis != "task"
    )


def _error_lists(run: StoredRun, analysis: Analysis) -> list[_ErrorList]:
    """A list for the first finished seed of each setting."""
    finished = {cell.name for cell in analysis.cells}
    cells = [cell for cell in run.manifest.cells if cell.name in finished]
    first_seeds = [seeds[0] for seeds in group_by(cells, lambda cell: cell.name.setting).values()]
    if not first_seeds:
        return []
    limit = int(np.clip(ERRORS_PER_PAGE // len(first_seeds), MIN_ERRORS_PER_LIST, MAX_ERRORS_PER_LIST))
    return [_error_list(run, cell, limit) for cell in first_seeds]


def _error_list(run: StoredRun, cell: PlannedCell, limit: int) -> _ErrorList:
    stored, prompts, test_rows = run.cell(cell), run.prompts(cell), run.tests[cell.name.test_set].rows
    scores = example_scores(run.manifest.task, stored.predictions)
    wrong = [row for row in np.argsort(scores, kind="stable") if scores[row] < 1]
    errors = [
        _Error(stored.predictions[row], test_rows[row].fields, as_text(prompts[row] or "") if prompts else "")
        for row in wrong[:limit]
    ]
    title = f"{cell.name.setting.title}, {stored.labels} labels, seed {cell.name.seed}"
    return _ErrorList(title, len(wrong), len(stored.predictions), errors)
