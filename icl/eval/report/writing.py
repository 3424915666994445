"""Writes the files under report/."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import UndefinedError

from icl.bank.from_run import BEST_FILE
from icl.core.errors import IclError, notify
from icl.core.files import inside, user_path, write_atomic, write_json, writing
from icl.data.writers import write_csv
from icl.eval.folder import RunFolder
from icl.eval.report import tables
from icl.eval.report.analysis import Analysis, RunAnalysis, analyse
from icl.eval.report.answer import Answer, best_settings_of_run, conclusion, leading
from icl.eval.report.best import settings_for_banks
from icl.eval.report.caveats import Caveat, run_caveats
from icl.eval.report.columns import CELL, PUBLIC_COLUMNS
from icl.eval.report.frames import rows_of
from icl.eval.report.main_table import MainTable
from icl.eval.report.markup import to_latex, to_markdown
from icl.eval.report.page import render_page
from icl.eval.report.plots import draw_plots
from icl.eval.report.results import Results, Summary

_CSV_FILES = {table: f"{'results' if table == 'rows' else table}.csv" for table in PUBLIC_COLUMNS}
_OTHER_FILES = "index.html", "tables.md", "tables.tex", "main_table.md", "main_table.tex", "main_table.csv"


def report(folder: str | Path) -> Results:
    """Write a run's report again from its stored predictions, and return the results.

    The run may be unfinished. This needs no model and no data files, and runs no code that the folder names.
    It replaces the report's files under `report/`, and issues each of the results' warnings as a `Notice`.

    Args:
        folder: A run folder, as `icl.run` writes it.

    Returns:
        The conclusion, the tables and the warnings, for the cells that are finished.

    Raises:
        IclError: If the folder is not a run folder, is damaged, comes from a newer icl-kit, or cannot be
            written to.

    Examples:
        >>> results = icl.report("runs/study")
        >>> results.missing
        []
        >>> (results.folder / "report" / "index.html").exists()
        True
    """
    run_folder = RunFolder(user_path(folder))
    try:
        return write_report(run_folder)
    except IclError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, UndefinedError, ValueError) as error:
        raise IclError(f"{run_folder.path} is damaged ({error!r:.200}). Run the study again.") from error


def remove_report(folder: RunFolder) -> None:
    """Delete the report's files, and leave any that the user keeps beside them."""
    target, plots = inside(folder.path, "report"), inside(folder.path, "report", "plots")
    with writing(target):
        for name in *_CSV_FILES.values(), *_OTHER_FILES, BEST_FILE:
            (target / name).unlink(missing_ok=True)
        for extension in "svg", "pdf":
            for file in plots.glob(f"[0-9][0-9]*-*.{extension}"):
                file.unlink()


def write_report(folder: RunFolder) -> Results:
    """Analyse a run, replace its report, and issue its warnings."""
    run, target = analyse(folder), folder.path / "report"
    answers, caveats, main_table = best_settings_of_run(run), run_caveats(run), MainTable(run)
    results = _results(folder.path, run, answers, caveats, main_table)
    remove_report(folder)
    for table, name in _CSV_FILES.items():
        write_csv(target / name, PUBLIC_COLUMNS[table], getattr(results, table))
    write_csv(target / "main_table.csv", *main_table.csv())
    for name, content in ("main_table", main_table.tables), ("tables", tables.all_tables(run)):
        write_atomic(target / f"{name}.md", "\n".join(map(to_markdown, content)))
        write_atomic(target / f"{name}.tex", "\n".join(map(to_latex, content)))
    write_json(target / BEST_FILE, settings_for_banks(run))
    plots = draw_plots(run)
    for plot in plots:
        for extension, picture in plot.files.items():
            write_atomic(target / "plots" / f"{plot.name}.{extension}", picture)
    write_atomic(target / "index.html", render_page(run, answers, caveats, main_table, plots))
    for warning in results.warnings:
        notify(warning)
    return results


def _results(
    folder: Path,
    run: RunAnalysis,
    answers: Sequence[Answer],
    caveats: Sequence[Caveat],
    main_table: MainTable,
) -> Results:
    def records(parts: Iterable[Analysis], table: str) -> list[dict[str, Any]]:
        rows = (row for part in parts for row in rows_of(getattr(part, table)))
        return [{name: getattr(row, name) for name in PUBLIC_COLUMNS.get(table, CELL)} for row in rows]

    metrics = {metric.name: metric for part in (run.mean, *run.tasks) if part for metric in part.metrics}
    failed = [dict.fromkeys(CELL, "") | {"task": name} for name in run.failed_tasks]
    in_conclusion = leading(answers)
    scores = main_table.tables[:1] if run.is_suite else tables.score_tables(run.tasks[0])
    return Results(
        folder=folder,
        conclusion=conclusion(answers, run.tasks),
        metrics=list(metrics.values()),
        rows=records(run.tasks, "rows"),
        cells=records(run.tasks, "cells"),
        scores=records(run.parts, "scores"),
        comparisons=records(run.parts, "comparisons"),
        model_gaps=records(run.parts, "model_gaps"),
        prompt_gaps=records(run.parts, "prompt_gaps"),
        retrieval_gaps=records(run.parts, "retrieval_gaps"),
        teacher_gaps=records(run.parts, "teacher_gaps"),
        groups=records(run.tasks, "groups"),
        breakdown=records(run.tasks, "breakdown"),
        missing=records(run.tasks, "missing") + failed,
        warnings=[caveat.text for caveat in caveats],
        _summary=Summary(
            other_models=[answer.say("line") for answer in answers if answer not in in_conclusion],
            tables=[*scores, *tables.difference_tables(run), *tables.promise_tables(run)],
        ),
    )
