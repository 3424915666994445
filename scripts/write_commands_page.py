"""Writes docs/commands.md from the command line's own help. A test checks that the page is up to date."""

import inspect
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
    "serve": "serving.md",
    "export": "labelling.md#take-the-labels-out",
    "classes": "teams.md#classes-that-change",
    "conflicts": "teams.md#annotators",
    "merge": "teams.md#two-copies-of-a-bank",
    "extend": "shipping.md#learning-from-production",
    "embedder": "embedders.md#moving-a-bank",
    "demo": "benchmarks.md#the-demo",
    "run": "guide-budgets.md",
    "report": "report.md",
    "list": "methods.md",
}


def page():
    commands = typer.main.get_command(app).commands
    return "\n".join([OPENING, *(section(name, command) for name, command in commands.items())])


def section(name, command):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    usage = " ".join(spelling(one) if one.required else f"[{spelling(one)}]" for one in arguments)
    lines = [f"## icl {name}", "", f"`{f'icl {name} {usage}'.strip()}`", "", inspect.cleandoc(command.help)]
    lines += [f"[Read more]({GUIDES[name]}).", "", "| Argument | Default | Meaning |", "|---|---|---|"]
    for one in command.params:
        assert one.help, f"icl {name} {spelling(one)} has no help."
        lines.append(f"| `{spelling(one)}` | {default(one)} | {one.help} |")
    return "\n".join(lines) + "\n"


def spelling(parameter):
    if parameter.param_type_name == "argument":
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
