"""Results on standard output, as tables or JSON."""

import json
import math
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Column, Table

from icl.eval.report import Results
from icl.eval.summary import Line, summarise


def _console() -> Console:
    # Names come from users, so nothing in them is markup.
    return Console(markup=False, highlight=False, emoji=False)


def print_results(results: Results, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"folder": str(results.folder), "results": results.rows, "cells": results.cells}))
        return
    console = _console()
    lines = summarise(results)
    for test_set in dict.fromkeys(line.test_set for line in lines):
        own = [line for line in lines if line.test_set == test_set]
        console.print(f"{results.rows[0]['task']}, {test_set}: {own[0].n} rows", style="bold")
        console.print(_score_table(own))
        error = 50 / math.sqrt(own[0].n)
        console.print(f"On {own[0].n} rows, one score has a standard error of up to {error:.1f} points.\n")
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


def print_catalogue(catalogue: dict[str, list[dict[str, str]]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(catalogue))
        return
    for kind, entries in catalogue.items():
        table = Table(Column(kind, min_width=16), "", box=box.SIMPLE_HEAD)
        for entry in entries:
            table.add_row(entry["name"], entry["description"])
        _console().print(table)
