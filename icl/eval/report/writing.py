"""The files under report/."""

from pathlib import Path

from icl.core.errors import IclError, notify
from icl.core.files import inside, user_path, write_atomic, writing
from icl.data.spreadsheet import write_csv
from icl.eval.folder import RunFolder
from icl.eval.report import tables
from icl.eval.report.page import render_page
from icl.eval.report.plots import draw_plots
from icl.eval.report.results import COLUMNS, Results, gather
from icl.eval.report.scoring import Scorer

_CSV_FILES = {table: f"{'results' if table == 'rows' else table}.csv" for table in COLUMNS}


def report(folder: str | Path) -> Results:
    """Write the report of a run folder afresh, finished or not. It runs no code that the folder names."""
    run = RunFolder(user_path(folder))
    try:
        return write_report(run)
    except IclError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise IclError(f"{run.path} is damaged ({error!r:.200}). Run the study again.") from error


def remove_report(folder: RunFolder) -> None:
    """Only our own files: a user may keep others beside them."""
    target, plots = inside(folder.path, "report"), inside(folder.path, "report", "plots")
    with writing(target):
        for pattern in *_CSV_FILES.values(), "index.html", "tables.md", "tables.tex":
            (target / pattern).unlink(missing_ok=True)
        for ending in "svg", "pdf":
            for file in plots.glob(f"[0-9][0-9]*-*.{ending}"):
                file.unlink()


def write_report(folder: RunFolder) -> Results:
    manifest, target = folder.manifest(), folder.path / "report"
    scorer = Scorer(folder, manifest)
    results = gather(folder, manifest, scorer)
    remove_report(folder)
    for table, name in _CSV_FILES.items():
        write_csv(target / name, COLUMNS[table], getattr(results, table))
    shown = [
        *tables.score_tables(results),
        *(table for metric in results.metrics for table in tables.comparison_tables(results, metric)),
        *tables.model_tables(results),
        *tables.group_tables(results),
        *tables.cell_tables(results),
    ]
    write_atomic(target / "tables.md", "\n".join(table.markdown() for table in shown))
    write_atomic(target / "tables.tex", "\n".join(table.latex() for table in shown))
    plots = draw_plots(results)
    for plot in plots:
        for ending, content in plot.files.items():
            write_atomic(target / "plots" / f"{plot.name}.{ending}", content)
    write_atomic(target / "index.html", render_page(results, plots, folder, manifest, scorer))
    for warning in results.warnings:
        notify(warning)
    return results
