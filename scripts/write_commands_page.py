"""Writes docs/commands.md from the command line's own help. A test checks that the page is up to date."""

import inspect
from collections import Counter
from pathlib import Path

import typer

from icl.cli.main import app

PAGE = Path(__file__).parent.parent / "docs" / "commands.md"
OPENING = """\
<!-- Do not edit: scripts/write_commands_page.py writes this page. -->

# Commands

```sh
icl select --help
icl status bank --json
```

Every command takes `--help`, which shows what this page does. Results go to standard output, in UTF-8, and
progress and notes go to standard error. A mistake exits with 2, and names the file, the row and the remedy.
Each command has a [Python call](python.md#banks).
"""
TABLE_HEAD = "| Argument | Default | Meaning |", "|---|---|---|"
#: An option that so many commands have in the same words is described once.
SHARED_BY = 3
#: The page that shows how to use each command.
GUIDES = {
    "init": "labelling.md#start-from-your-own-file",
    "select": "labelling.md#pick-the-next-texts",
    "label": "labelling.md#fill-in-a-sheet",
    "teach": "guide-teach.md",
    "status": "quality.md#status",
    "evaluate": "quality.md#score-on-a-labelled-file",
    "shares": "quality.md#shares-of-the-classes",
    "predict": "predicting.md",
    "serve": "predicting.md#serve-predictions",
    "export": "predicting.md#save-a-model",
    "classes": "labelling.md#classes-that-change",
    "conflicts": "labelling.md#annotators",
    "merge": "labelling.md#two-copies-of-a-bank",
    "extend": "predicting.md#learning-from-production",
    "embedder": "hybrid.md#change-a-banks-embedder",
    "demo": "benchmarks.md#the-demo",
    "run": "guide-budgets.md",
    "report": "report.md",
    "list": "methods.md",
}


def page():
    commands = typer.main.get_command(app).commands
    rows = Counter(row(one) for command in commands.values() for one in command.params if is_option(one))
    shared = [line for line, count in rows.items() if count >= SHARED_BY]
    sections = [section(name, command, shared) for name, command in commands.items()]
    return "\n".join([OPENING, *sections, "## Shared options", "", *TABLE_HEAD, *shared, ""])


def section(name, command, shared):
    arguments = [one for one in command.params if not is_option(one)]
    usage = " ".join(spelling(one) if one.required else f"[{spelling(one)}]" for one in arguments)
    lines = [f"## icl {name}", "", f"`{f'icl {name} {usage}'.strip()}`", "", inspect.cleandoc(command.help)]
    lines.append(f"[Read more]({GUIDES[name]}).")
    if own := [row(one) for one in command.params if row(one) not in shared]:
        lines += ["", *TABLE_HEAD, *own]
    if others := [f"`{one.opts[-1]}`" for one in command.params if row(one) in shared]:
        lines += ["", f"[Shared options](#shared-options): {', '.join(others)}."]
    return "\n".join(lines) + "\n"


def row(parameter):
    assert parameter.help, f"{spelling(parameter)} has no help."
    return f"| `{spelling(parameter)}` | {default(parameter)} | {parameter.help} |"


def is_option(parameter):
    return parameter.param_type_name != "argument"


def spelling(parameter):
    if not is_option(parameter):
        return (parameter.metavar or parameter.name).upper()
    value = "" if parameter.is_flag else parameter.metavar or parameter.name.upper()
    return f"{', '.join(parameter.opts)} {value}".strip()


def default(parameter):
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    return "" if parameter.default is None or parameter.default is False else f"`{parameter.default}`"


if __name__ == "__main__":
    PAGE.write_text(page())
