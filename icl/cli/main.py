"""The commands. Each imports what it needs when it runs, so that `icl --help` starts fast."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Choose which examples to label, and measure how good a model gets with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The run folder.")] = Path("runs/demo"), as_json: Json = False
) -> None:
    """Run a small real study: GPT-2 on 500 model-written support messages."""
    from icl.demo import STUDY

    typer.echo(f"The messages are model-written and model-labelled. The study file is {STUDY}", err=True)
    run(STUDY, out, as_json)


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="The study file (YAML).", show_default=False)],
    out: Annotated[Path | None, typer.Option(help="The run folder.", show_default="runs/NAME")] = None,
    as_json: Json = False,
) -> None:
    """Run a study, or go on with one that was stopped."""
    from icl.cli.printing import print_results
    from icl.eval import runner

    print_results(runner.run(study, out), as_json)


@app.command("list")
def list_names(as_json: Json = False) -> None:
    """List the methods, tasks, models and retrieval modes."""
    from icl.cli.printing import print_catalogue
    from icl.eval.catalogue import catalogue

    print_catalogue(catalogue(), as_json)


def main() -> None:
    # The libraries' load reports would bury our notes, and their bars would flood a log file.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    warnings.formatwarning = lambda message, *_, **__: f"Note: {message}\n"
    try:
        app()
    except (ValueError, OSError) as error:
        from icl.core.errors import IclError

        if not isinstance(error, IclError | OSError):
            raise
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
