"""The commands. Each imports what it needs when it runs, so that `icl --help` starts fast."""

import gc
import io
import os
import shlex
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from icl.cli import banks, serving, upkeep
from icl.cli.options import Json, MaxCost
from icl.cli.terminal import printable

app = typer.Typer(
    help="Choose which examples to label, and measure how good a model gets with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

for command in (
    banks.init,
    banks.select,
    banks.label,
    banks.status,
    banks.predict,
    serving.serve,
    banks.export,
    upkeep.classes,
    upkeep.conflicts,
    upkeep.merge,
    upkeep.extend,
    upkeep.embedder,
):
    kind = upkeep.OneChangeOfEachKind if command is upkeep.classes else None
    app.command(rich_help_panel="Banks", cls=kind)(command)


@app.callback()
def _find_users_modules(context: typer.Context) -> None:
    from icl.core.user_code import importable

    context.with_resource(importable(Path.cwd()))


@app.command(rich_help_panel="Studies")
def demo(
    out: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="The run folder.")] = Path(
        "runs/demo"
    ),
    as_json: Json = False,
) -> None:
    """Run a small real study: do chosen labels beat random ones? It takes a minute or two."""
    import icl
    from icl.cli.printing import print_answers, print_results
    from icl.core import progress
    from icl.core.installation import require_library
    from icl.demo import STUDY, prepare_bank

    require_library("torch")
    typer.echo(
        "Do chosen labels beat random ones? The demo sorts messages to an online shop into 8 topics.\n"
        f"The messages are model-written and model-labelled. The study file is {STUDY}\n",
        err=True,
    )
    # That advice is about a table which only the report shows.
    warnings.filterwarnings("ignore", ".* has too few rows for the replicates", icl.Notice)
    results = icl.run(STUDY, out)
    with progress.displayed():
        prepare_bank(bank := results.folder / "bank")
    if as_json:
        print_results(results, as_json)
    else:
        print_answers(results)
        typer.echo(f"Next, label these messages yourself: icl serve {shlex.quote(str(bank))}")
    if results.missing:
        raise typer.Exit(1)


@app.command(rich_help_panel="Studies")
def run(
    study: Annotated[Path, typer.Argument(help="The study file (YAML).", show_default=False)],
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", metavar="DIR", help="The run folder.", show_default="runs/NAME"),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Forecast requests, cost, selection and training. Sends no completion."
        ),
    ] = False,
    max_cost: MaxCost = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on Ray: auto, local or HOST:PORT.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a study, or go on with one that was stopped.

    Its names, settings and data are checked before anything runs. If cells stay unfinished, it exits with 1.
    """
    import icl
    from icl.cli.printing import print_forecast, print_results

    if dry_run:
        forecast = icl.forecast(study, out)
        print_forecast(forecast, as_json)
        raise typer.Exit(1 if forecast.failed_tasks else 0)
    results = icl.run(study, out, max_cost=max_cost, ray=ray)
    print_results(results, as_json)
    if results.missing:
        raise typer.Exit(1)


@app.command(rich_help_panel="Studies")
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Write a run's report again, finished or not: a page, plots and tables."""
    import icl
    from icl.cli.printing import print_results

    print_results(icl.report(folder), as_json)


@app.command("list", rich_help_panel="Studies")
def list_names(as_json: Json = False) -> None:
    """List the methods, tasks, models and retrievers."""
    from icl.cli.printing import print_catalogue
    from icl.eval.catalogue import catalogue

    print_catalogue(catalogue(), as_json)


def main() -> None:
    # The libraries' load reports would bury our notes, and their bars would flood a log file.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # NumPy and SciPy each bring an OpenBLAS. If their idle threads spin for long, each starves the other.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")
    # At Python's own threshold, collecting garbage takes a third of the time that the libraries take to load.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Predictions that are piped to a file are a table, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
    printed_notes: set[str] = set()

    def format_note(message: Warning | str, *_: object, **__: object) -> str:
        # Libraries reset Python's own memory of the warnings that it has shown.
        if str(message) in printed_notes:
            return ""
        printed_notes.add(str(message))
        return printable(f"Note: {message}\n")

    warnings.formatwarning = format_note
    try:
        try:
            app()
        except ModuleNotFoundError:
            from icl.core.installation import explaining_missing_libraries

            with explaining_missing_libraries():
                raise
    except (ValueError, OSError) as error:
        from icl.core.errors import IclError

        if not isinstance(error, IclError | OSError):
            raise
        typer.echo(printable(f"Error: {error}"), err=True)
        sys.exit(2)
