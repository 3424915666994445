"""Results on standard output, as tables or JSON."""

import json
import math
from dataclasses import asdict
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Column, Table

from icl.eval.forecast import Forecast
from icl.eval.report import Results
from icl.eval.summary import Line, summarise


def plain_console() -> Console:
    # Names come from users, so nothing in them is markup.
    return Console(markup=False, highlight=False, emoji=False)


def print_results(results: Results, as_json: bool) -> None:
    if as_json:
        content = asdict(results) | {"folder": str(results.folder)}
        print(json.dumps({"results": content.pop("rows"), **content}))
        return
    console = plain_console()
    lines = summarise(results)
    for test_set in dict.fromkeys(line.test_set for line in lines):
        own = [line for line in lines if line.test_set == test_set]
        console.print(f"{results.rows[0]['task']}, {test_set}: {own[0].n} rows", style="bold")
        console.print(_score_table(own))
        error = 50 / math.sqrt(own[0].n)
        console.print(f"On {own[0].n} rows, one score has a standard error of up to {error:.1f} points.\n")
    for warning in results.warnings:
        console.print(warning)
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
    console.print(f"Every seed's score: {results.folder / 'report' / 'results.csv'}", soft_wrap=True)


def _score_table(lines: list[Line]) -> Table:
    several_modes = len({line.retrieval for line in lines} - {""}) > 1
    names = ["model", *(["retrieval"] if several_modes else []), "method"]
    numbers = ["labels", f"{lines[0].metric} %", "sd", "vs random"]
    table = Table(
        *(Column(name, overflow="fold") for name in names),
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
        box=box.SIMPLE_HEAD,
        padding=(0, 1, 0, 0),
    )
    for model, group in groupby(lines, key=lambda line: line.model):
        for position, line in enumerate(group):
            table.add_row(
                "" if position else model,
                *([line.retrieval] if several_modes else []),
                line.method,
                str(line.labels),
                f"{100 * line.mean:.1f}",
                "" if line.spread is None else f"{100 * line.spread:.1f}",
                "" if line.gain is None else f"{100 * line.gain:+z.1f}",
            )
        table.add_section()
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
