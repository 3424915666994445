"""The command that says what share of the rows each class has."""

from pathlib import Path
from typing import Annotated

import typer

import icl
from icl.cli.options import BankFolder, Encoding, Json, OwnEmbedder
from icl.cli.terminal import print_result
from icl.core import progress


def shares(
    bank: BankFolder,
    file: Annotated[str | None, typer.Argument(help="Another table.", show_default="the pool")] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Group by this kept column, or by this column of FILE."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot them in a .png, .svg or .pdf file.")
    ] = None,
    encoding: Encoding = None,
    embedder: OwnEmbedder = None,
    as_json: Json = False,
) -> None:
    """Estimate each class's or tag's share of the pool, or of another table."""
    from tabulate import tabulate

    from icl.bank.quality.share_table import plot_format

    if plot:
        plot_format(plot)
    with progress.displayed():
        found = icl.Bank.open(bank, embedder=embedder).shares(file, by=by, encoding=encoding)
    picture = plot and str(found.plot(plot))
    headings = [*([found.by, "rows"] if found.by else []), "class", "share", "95% interval"]
    rows = [
        [
            *([row["group"] or "(empty)", f"{row['rows']:,}"] if found.by else []),
            row["class"],
            f"{row['value']:.1%}",
            f"{row['low']:.1%} to {row['high']:.1%}",
        ]
        for row in found.as_rows()
    ]
    alignment = [*(["left", "right"] if found.by else []), "left", "right", "right"]
    table = tabulate(rows, headings, disable_numparse=True, colalign=alignment)
    text = f"Of {found.rows:,} rows:\n{table}" + (f"\nThe plot: {picture}" if picture else "")
    print_result(as_json, found.as_json() | {"plot": picture}, text)
