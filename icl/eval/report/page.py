"""report/index.html. It has no script and loads nothing, and its policy would stop either."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from icl.eval.folder import RunFolder
from icl.eval.report import tables
from icl.eval.report.plots import Plot
from icl.eval.report.results import Results
from icl.eval.report.scoring import Record, Scorer
from icl.eval.report.series import Setting
from icl.prompts.render import as_text

#: Errors on the whole page, and in each list at most and at least.
ERRORS_IN_ALL, MOST_ERRORS, FEWEST_ERRORS = 400, 25, 3
MISSING_SHOWN = 50


def render_page(
    results: Results, plots: Sequence[Plot], folder: RunFolder, manifest: Mapping[str, Any], scorer: Scorer
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    first, *others = results.metrics
    return environment.get_template("page.html").render(
        results=results,
        manifest=manifest,
        reweighted=[name for name, sample in scorer.samples.items() if np.ptp(sample.weights)],
        missing=[
            ", ".join(f"{key} {value}" for key, value in cell.items() if value != "" and key != "task")
            for cell in results.missing[:MISSING_SHOWN]
        ],
        plots=[(plot.title, base64.b64encode(plot.files["svg"]).decode()) for plot in plots],
        comparisons=tables.comparison_tables(results, first),
        other_comparisons=[table for metric in others for table in tables.comparison_tables(results, metric)],
        models=tables.model_tables(results),
        scores=tables.score_tables(results),
        groups=tables.group_tables(results),
        cells=tables.cell_tables(results),
        errors=list(_errors(results, folder, scorer)),
    )


def _errors(results: Results, folder: RunFolder, scorer: Scorer) -> Iterator[Record]:
    """Of each configuration's first seed, the rows that earned least."""
    firsts: dict[tuple[object, ...], Record] = {}
    for cell in results.cells:
        firsts.setdefault(tuple(cell[key] for key in Setting._fields), cell)
    for setting, cell in firsts.items():
        rows, prompts = folder.cell(cell["key"])[1], folder.prompts(cell["key"])
        earned = scorer.credits(rows)
        wrong = [row for row in np.argsort(earned, kind="stable") if earned[row] < 1]
        shown = [
            rows[row]
            | {
                "fields": scorer.tests[cell["test_set"]][row]["fields"],
                "prompt": as_text(prompts[row] or "") if prompts else "",
            }
            for row in wrong[: np.clip(ERRORS_IN_ALL // len(firsts), FEWEST_ERRORS, MOST_ERRORS)]
        ]
        title = ", ".join(
            [*filter(None, map(str, setting[:-1])), f"{cell['labels']} labels", f"seed {cell['seed']}"]
        )
        yield {"title": title, "wrong": len(wrong), "n": len(rows), "rows": shown}
