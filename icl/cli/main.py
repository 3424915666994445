"""The program `icl`. Each command imports what it needs when it runs, so that `icl --help` starts fast."""

import gc
import io
import os
import sys
import warnings
from pathlib import Path

import typer

from icl.cli import banks, evaluating, models, shares, studies, teaching, upkeep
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
    teaching.teach,
    banks.status,
    evaluating.evaluate,
    shares.shares,
    models.predict,
    models.serve,
    models.export,
):
    app.command(rich_help_panel="Banks")(command)
app.command(rich_help_panel="Banks", cls=upkeep.OneChangeOfEachKind)(upkeep.classes)
for command in upkeep.conflicts, upkeep.merge, upkeep.extend, upkeep.embedder:
    app.command(rich_help_panel="Banks")(command)
for command in studies.demo, studies.run, studies.report:
    app.command(rich_help_panel="Studies")(command)
app.command("list", rich_help_panel="Studies")(studies.list_names)


@app.callback()
def _find_users_modules(context: typer.Context) -> None:
    from icl.core.registry import importable

    context.with_resource(importable(Path.cwd()))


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
