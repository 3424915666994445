"""The commands on studies."""

import json
import shlex
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import icl
from icl.cli.options import Json, MaxCost
from icl.cli.terminal import plain_console


def demo(
    out: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="The run folder.")] = Path(
        "runs/demo"
    ),
    as_json: Json = False,
) -> None:
    """Run a small real study: what do 100 labels buy, with and without a language model?"""
    from icl.cli.study_printing import print_answers, print_results
    from icl.core import progress
    from icl.core.installation import require_library
    from icl.demo import STUDY, prepare_bank

    require_library("torch")
    typer.echo(
        "Is a message to an online shop a question, a request or a problem? The demo tests whether chosen\n"
        "labels beat random ones, and which demonstrations help a language model most.\n"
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
        typer.echo(f"Next, label these messages by topic yourself: icl serve {shlex.quote(str(bank))}")
    if results.missing:
        raise typer.Exit(1)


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
    from icl.cli.study_printing import print_forecast, print_results

    if dry_run:
        forecast = icl.forecast(study, out)
        print_forecast(forecast, as_json)
        raise typer.Exit(1 if forecast.failed_tasks else 0)
    results = icl.run(study, out, max_cost=max_cost, ray=ray)
    print_results(results, as_json)
    if results.missing:
        raise typer.Exit(1)


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Write a run's report again, finished or not: a page, plots and tables."""
    from icl.cli.study_printing import print_results

    print_results(icl.report(folder), as_json)


def list_names(as_json: Json = False) -> None:
    """List the methods, tasks, models and retrievers."""
    from rich import box
    from rich.table import Column, Table

    from icl.engines.registry import ENGINES
    from icl.learners.registry import LEARNERS
    from icl.retrieval.registry import RETRIEVERS
    from icl.selection.registry import METHODS
    from icl.tasks.loading import built_in_tasks, load_task

    registries: dict[str, Mapping[str, Any]] = {
        "methods": METHODS,
        "tasks": {name: load_task(name) for name in built_in_tasks()},
        "models": {f"{scheme}:": entry for scheme, entry in ENGINES.items()} | LEARNERS,
        "retrieval": RETRIEVERS,
    }
    catalogue = {
        kind: [{"name": name, "description": entry.description} for name, entry in registry.items()]
        for kind, registry in registries.items()
    }
    if as_json:
        print(json.dumps(catalogue))
        return
    for kind, entries in catalogue.items():
        table = Table(Column(kind, min_width=16), "", box=box.SIMPLE_HEAD)
        for entry in entries:
            table.add_row(*entry.values())
        plain_console().print(table)
