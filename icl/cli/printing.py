"""Prints a study's results, a forecast or the catalogue on standard output, as tables or as JSON."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import asdict

from rich import box
from rich.table import Column, Table

from icl.cli.terminal import plain_console, printable
from icl.eval.forecast import Forecast
from icl.eval.report import tables
from icl.eval.report.results import Results, summary_tables, to_json


def print_results(results: Results, as_json: bool) -> None:
    if as_json:
        print(json.dumps(to_json(results)))
        return
    console = plain_console()
    for table in summary_tables(results):
        console.print(printable(table.title), style="bold")
        # Wider than the terminal if need be: a cut name or number would mislead.
        rich_table = _rich_table(table)
        width = console.measure(rich_table, options=console.options.update_width(1000)).maximum
        plain_console(width=width).print(rich_table)
    console.print(printable(results.conclusion), style="bold")
    if results.missing:
        console.print(f"Unfinished: {len(results.missing)} cells are missing, so some lines lack seeds.")
    if any(results.spending.values()):
        console.print(_describe_spending(results.spending))
    console.print(f"The report: {results.folder / 'report' / 'index.html'}", soft_wrap=True)


def _describe_spending(spent: Mapping[str, float]) -> str:
    text = (
        f"Servers reported {spent['requests']:,} requests, {spent['input_tokens']:,} input and "
        f"{spent['output_tokens']:,} output tokens: ${spent['cost']:.4f} at the study's prices"
    )
    if spent["unconfirmed_cost"]:
        text += f", and up to ${spent['unconfirmed_cost']:.4f} for replies without a count"
    return f"{text}."


def _rich_table(table: tables.Table) -> Table:
    """A report's table for the terminal. Headings wrap, to keep the columns narrow."""
    columns = []
    for position, heading in enumerate(table.header):
        width = max(len(text) for text in [*heading.split(), *(row[position] for row in table.rows)])
        wrapped = textwrap.fill(printable(heading), width, break_on_hyphens=False)
        columns.append(Column(wrapped, justify="left" if position < table.name_columns else "right"))
    rich_table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False)
    for row in table.rows:
        rich_table.add_row(*map(printable, row))
    return rich_table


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
        bound = "<= " if row["upper_bound"] else ""
        estimate = "~" if row["counting"] == "estimate" else ""
        table.add_row(
            row["model"],
            f"{bound}{row['requests']:,}",
            f"{bound or estimate}{row['input_tokens']:,}",
            f"<= {row['output_tokens']:,}",
            "no price" if row["cost"] is None else f"<= ${row['cost']:,.4f}",
        )
    console.print(table if forecast.models else "The study asks no language model.")
    for row in forecast.models:
        if row["upper_bound"]:
            console.print(f"{row['model']}: an upper bound, since some prompts depend on a model's replies.")
    up_to = "up to " if forecast.labels_upper_bound else ""
    console.print(
        f"The study reveals {up_to}{forecast.labels:,} training labels, and "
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
