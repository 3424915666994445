"""Prints a study's results or its forecast on standard output, as tables or as JSON."""

import json
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from icl.cli.terminal import SECOND_REQUESTS, plain_console, printable
from icl.core.spending import describe_cached, describe_spending
from icl.eval.forecast import Forecast
from icl.eval.report import markup
from icl.eval.report.results import Results, summary, to_json


def print_results(results: Results, as_json: bool) -> None:
    if as_json:
        print(json.dumps(to_json(results)))
        return
    for table in summary(results).tables:
        _print_table(table)
    gaps = results.model_gaps, results.prompt_gaps, results.retrieval_gaps, results.teacher_gaps
    if results.comparisons or any(gaps):
        plain_console().print(
            "Verdicts allow for the number of comparisons, and intervals do not.", end="\n\n"
        )
    print_answers(results)


def print_answers(results: Results) -> None:
    """The conclusion, each other model's best setting, and where the report is."""
    console = plain_console()
    console.print(printable(results.conclusion), style="bold", end="\n\n")
    for line in summary(results).other_models:
        console.print(printable(line), end="\n\n")
    if results.missing:
        console.print(printable(_describe_missing(results.missing)))
    if any(results.spending.values()):
        console.print(describe_spending(results.spending))
    console.print(f"The report: {results.folder / 'report' / 'index.html'}", soft_wrap=True)


def _print_table(table: markup.Table) -> None:
    console = plain_console()
    console.print(printable(table.title), style="bold")
    # Wider than the terminal if need be: a cut name or number would mislead.
    rich_table = _rich_table(table)
    width = console.measure(rich_table, options=console.options.update_width(1000)).maximum
    plain_console(width=width).print(rich_table)


def _describe_missing(missing: Sequence[Mapping[str, Any]]) -> str:
    parts = []
    if cells := sum(bool(row["model"]) for row in missing):
        parts.append(f"{cells} cells are missing, so some lines lack trials")
    if tasks := [row["task"] for row in missing if not row["model"]]:
        parts.append(f"these tasks could not run: {', '.join(tasks)}")
    return f"Unfinished: {'; '.join(parts)}."


def _rich_table(table: markup.Table) -> Table:
    """A report's table for the terminal. Headings wrap, to keep the columns narrow."""
    columns = []
    for position, heading in enumerate(table.header):
        width = max(len(text) for text in [*heading.split(), *(row[position] for row in table.rows)])
        wrapped = textwrap.fill(printable(heading), width, break_on_hyphens=False)
        columns.append(Column(wrapped, justify="left" if position < table.name_columns else "right"))
    rich_table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False)
    for number, row in enumerate(table.rows):
        entries = [Text(printable(entry)) for entry in row]
        for column, entry in enumerate(entries):
            if (number, column) in table.bold:
                entry.stylize("bold", 0, len(row[column].partition(" ")[0]))
        rich_table.add_row(*entries)
    return rich_table


def print_forecast(forecast: Forecast, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(forecast)))
        return
    console = plain_console()
    if forecast.models:
        _print_table(_models_table(forecast))
    else:
        console.print("The study asks no language model.")
    for row in forecast.models:
        if row["cached_tokens"]:
            console.print(f"{row['model']}: {describe_cached(row)}")
        if row["upper_bound"]:
            console.print(f"{row['model']}: an upper bound, since some prompts depend on a model's replies.")
    if any(row["scoring"] != "prompt-logprobs" for row in forecast.models):
        console.print(SECOND_REQUESTS)
    for extra in _selection_table(forecast), _training_table(forecast):
        if extra.rows:
            _print_table(extra)
    up_to = "up to " if forecast.labels_upper_bound else ""
    console.print(
        f"The study reveals {up_to}{forecast.labels:,} training labels, and "
        f"scores {forecast.test_labels:,} test rows. Finished cells and cached replies cost nothing again."
    )


def _models_table(forecast: Forecast) -> markup.Table:
    rows = []
    for row in forecast.models:
        bound = "<= " if row["upper_bound"] else ""
        estimate = "~" if row["counting"] == "estimate" else ""
        requests, input_tokens = f"{bound}{row['requests']:,}", f"{bound or estimate}{row['input_tokens']:,}"
        cost = "no price" if row["cost"] is None else f"<= ${row['cost']:,.4f}"
        rows.append([row["model"], requests, input_tokens, f"<= {row['output_tokens']:,}", cost])
    header = ["model", "requests", "input tokens", "output tokens", "cost"]
    return markup.Table("Language models", header, rows, 1)


def _selection_table(forecast: Forecast) -> markup.Table:
    columns: dict[str, Callable[[Mapping[str, Any]], str]] = {
        "method": lambda row: row["method"],
        "asks": lambda row: row["model"],
        "selections": lambda row: f"{row['selections']:,}",
        "rows read": lambda row: f"{row['rows_read']:,}" if row["rows_read"] else "",
        "requests": lambda row: f"<= {row['requests']:,}" if row["requests"] else "",
        "cost": lambda row: "" if row["cost"] is None else f"<= ${row['cost']:,.4f}",
        "seconds": lambda row: "" if row["seconds"] is None else f"{row['seconds']:,.1f}",
    }
    used = {name: show for name, show in columns.items() if any(map(show, forecast.selection))}
    title = "Selection. Its requests are also in the models' totals" if "requests" in used else "Selection"
    rows = [[show(row) for show in used.values()] for row in forecast.selection]
    return markup.Table(title, list(used), rows, name_columns=2 if "asks" in used else 1)


def _training_table(forecast: Forecast) -> markup.Table:
    rows = [[row["model"], f"<= {row['trainings']:,}", f"<= {row['steps']:,}"] for row in forecast.training]
    return markup.Table("Training", ["model", "trainings", "optimiser steps"], rows, 1)
