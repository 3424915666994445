"""Renders report/index.html. The page has no script and loads nothing, and its policy would block both."""

import base64
from collections.abc import Sequence

from icl.eval.report import tables
from icl.eval.report.analysis import RunAnalysis
from icl.eval.report.answer import Answer, best_settings, conclusion, leading, on_teachers
from icl.eval.report.caveats import Caveat, task_caveats
from icl.eval.report.errors import error_lists
from icl.eval.report.frames import distinct, rows_of
from icl.eval.report.main_table import MainTable, budget_tables
from icl.eval.report.plots import MAX_BANDS, Plot
from icl.eval.report.teaching import SOURCES
from icl.eval.report.templating import render, say


def render_page(
    run: RunAnalysis,
    answers: Sequence[Answer],
    caveats: Sequence[Caveat],
    main_table: MainTable,
    plots: Sequence[Plot],
) -> str:
    return render(
        "page.html",
        run=run,
        answers=answers,
        # Answers for different tasks cannot be ranked.
        leading=leading(answers) if len(distinct(answers, "analysis.name")) == 1 else [],
        on_teachers=on_teachers(answers),
        source_names=SOURCES,
        caveats=caveats,
        missing=[cell for task in run.tasks for cell in rows_of(task.missing)],
        main_table=main_table,
        plots=[(plot, base64.b64encode(plot.files["svg"]).decode()) for plot in plots],
        max_bands=MAX_BANDS,
        # What the templates call for each task, and for the mean over the tasks.
        tables=tables,
        budget_tables=budget_tables,
        task_caveats=task_caveats,
        task_conclusion=lambda task: conclusion(best_settings(task), [task]),
        error_lists=lambda task: error_lists(task, share=1 / len(run.tasks)),
        say=say,
    )
