"""Results on standard output, as tables or JSON."""

import json
import math
import textwrap
from dataclasses import asdict
from typing import Any

from rich import box
from rich.table import Column, Table

from icl.cli.terminal import plain_console, printable
from icl.eval.forecast import Forecast
from icl.eval.report import tables
from icl.eval.report.results import Results


def print_results(results: Results, as_json: bool) -> None:
    if as_json:
        content: dict[str, Any] = asdict(results) | {"folder": str(results.folder)}
        for cell in content["cells"]:
            # JSON has no such number.
            cell["imbalance"] = "inf" if cell["imbalance"] == math.inf else cell["imbalance"]
        print(json.dumps({"results": content.pop("rows"), **content}))
        return
    console = plain_console()
    gaps = *tables.model_tables(results), *tables.comparison_tables(results, results.metrics[0])
    for shown in *tables.score_tables(results), *gaps:
        console.print(printable(shown.title), style="bold")
        # Wider than the terminal if need be: a cut name or number would mislead.
        table = _rich_table(shown)
        width = console.measure(table, options=console.options.update_width(1000)).maximum
        plain_console(width=width).print(table)
    console.print(printable(results.conclusion), style="bold")
    if results.missing:
        console.print(f"Unfinished: {len(results.missing)} cells are missing, so some lines lack seeds.")
    if any((spent := results.spending).values()):
        lost = f", and up to ${spent['unconfirmed_cost']:.4f} for replies without a count" * bool(
            spent["unconfirmed_cost"]
        )
        console.print(
            f"Servers reported {spent['requests']:,} requests, {spent['input_tokens']:,} input and "
            f"{spent['output_tokens']:,} output tokens: ${spent['cost']:.4f} at the study's prices{lost}."
        )
    console.print(f"The report: {results.folder / 'report' / 'index.html'}", soft_wrap=True)


def _rich_table(shown: tables.Table) -> Table:
    """Headers break into lines, to keep the columns narrow."""
    columns = []
    for at, name in enumerate(shown.header):
        width = max(len(text) for text in [*name.split(), *(row[at] for row in shown.rows)])
        header = textwrap.fill(printable(name), width, break_on_hyphens=False)
        columns.append(Column(header, justify="left" if at < shown.names else "right"))
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False)
    for row in shown.rows:
        table.add_row(*map(printable, row))
    return table


def print_forecast(forecast: Forecast, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(forecast)))
        return
    console = plain_console()
    numbers = ["requests", "input tokens", "output tokens", "cost"]
    table = Table(
        Column("model", overflow="fold"),
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
        box=box.SIMPLE_HEAD,
    )
    for row in forecast.models:
        mark = "<= " if row["upper_bound"] else ""
        table.add_row(
            row["model"],
            f"{mark}{row['requests']:,}",
            f"{mark or '~' * (row['counting'] == 'estimate')}{row['input_tokens']:,}",
            f"<= {row['output_tokens']:,}",
            "no price" if row["cost"] is None else f"<= ${row['cost']:,.4f}",
        )
    console.print(table if forecast.models else "The study asks no language model.")
    for row in forecast.models:
        if row["upper_bound"]:
            console.print(f"{row['model']}: an upper bound, since some prompts depend on a model's replies.")
    console.print(
        f"The study reveals {'up to ' * forecast.labels_upper_bound}{forecast.labels:,} training labels, and "
        f"scores {forecast.test_labels:,} test rows. Finished cells and cached replies cost nothing again."
    )


def print_catalogue(catalogue: dict[str, list[dict[str, str]]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(catalogue))
        return
    for kind, entries in catalogue.items():
        table = Table(Column(kind, min_width=16), "", box=box.SIMPLE_HEAD)
        for entry in entries:
            table.add_row(entry["name"], entry["description"])
        plain_console().print(table)
