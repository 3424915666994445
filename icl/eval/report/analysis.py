"""Computes everything that a report says from a stored run."""

from icl.eval.report.comparisons import compare_methods, compare_models
from icl.eval.report.conclusion import conclude_on_methods, conclude_on_models
from icl.eval.report.grouping import group_by
from icl.eval.report.records import Analysis, CellScore
from icl.eval.report.scoring import ScoredCell, score_cell
from icl.eval.report.series import Series
from icl.eval.report.stored import StoredRun
from icl.eval.report.warnings import find_warnings


def analyse(run: StoredRun) -> Analysis:
    """Score the finished cells, average them over seeds, compare them, and conclude."""
    metrics, baseline = run.manifest.metrics, run.manifest.baseline
    cells, missing = [], []
    for cell in run.manifest.cells:
        if run.is_finished(cell):
            cells.append(score_cell(run, cell))
        else:
            missing.append(cell.name)
    series = {
        setting: Series.from_cells(seeds, run.tests[setting.test_set].sample)
        for setting, seeds in group_by(cells, lambda cell: cell.summary.name.setting).items()
    }

    first_model = run.manifest.cells[0].name.model
    scores, comparisons, model_gaps = [], [], []
    for metric in metrics:
        scores += [entry.score(metric) for entry in series.values() if entry.seeds(metric)]
        if baseline.label is not None:
            comparisons += compare_methods(series, baseline.label, metric)
        model_gaps += compare_models(series, first_model, metric)

    on_methods = conclude_on_methods(scores, comparisons, metrics[0], baseline.name, unfinished=bool(missing))
    on_models = conclude_on_models(scores, model_gaps, metrics[0])
    return Analysis(
        metrics=metrics,
        baseline=baseline.name,
        cell_scores=[score for cell in cells for score in _cell_scores(cell)],
        cells=[cell.summary for cell in cells],
        scores=scores,
        comparisons=comparisons,
        model_gaps=model_gaps,
        groups=[group for entry in series.values() for group in entry.groups()],
        missing=missing,
        warnings=find_warnings(run, cells, list(series.values())),
        conclusion=f"{on_methods} {on_models}".strip(),
    )


def _cell_scores(cell: ScoredCell) -> list[CellScore]:
    return [
        CellScore(cell.summary.name, metric, float(values[0]), cell.summary.counts.n)
        for metric, values in cell.values.items()
    ]
