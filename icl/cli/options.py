"""Command-line options that several commands share, and their parsers."""

import inspect
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
BankFolder = Annotated[Path, typer.Argument(metavar="BANK", help="The bank's folder.", show_default=False)]
OwnEmbedder = Annotated[
    str | None,
    typer.Option(
        metavar="SPEC", help="The bank's embedder, if it is a Python class or a folder that has moved."
    ),
]
EmbedOnRay = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Embed the pool on Ray: auto, local or HOST:PORT.")
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The file's encoding, such as cp1252 or utf-16.", show_default="utf-8"),
]
MaxCost = Annotated[
    float | None,
    typer.Option(metavar="USD", help="Stop before this command has spent so many dollars on a server."),
]

# These are arguments of the calls that receive the settings, so --set must not supply them.
_RESERVED_KEYS = ("self", "n", "method", "model", "model_settings", "source", "show_prompt", "max_cost")


@dataclass(frozen=True)
class ModelOptions:
    """The options of every command that loads a model. See `with_model_options`."""

    max_context: Annotated[
        int | None, typer.Option(metavar="N", help="Pack prompts to this many tokens.")
    ] = None
    max_shots: Annotated[
        int | None, typer.Option(metavar="N", help="At most this many demonstrations in a prompt.")
    ] = None
    max_cost: MaxCost = None
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="The server of an openai: model.")] = (
        None
    )
    model_setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Another setting of the model. VALUE is JSON, or else text."
        ),
    ] = None
    embedder: OwnEmbedder = None

    @property
    def settings(self) -> dict[str, Any]:
        return settings(
            self.model_setting, max_context=self.max_context, max_shots=self.max_shots, base_url=self.base_url
        )


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so this spells out a command's `model_options` for it."""
    fields = inspect.signature(ModelOptions).parameters
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        group = fields.values() if name == "model_options" else [parameter]
        parameters += [one.replace(kind=one.KEYWORD_ONLY) for one in group]

    @wraps(command)
    def gather(**arguments: Any) -> None:
        model_options = ModelOptions(**{name: arguments.pop(name) for name in fields})
        command(**arguments, model_options=model_options)

    gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gather


def settings(pairs: list[str] | None = None, **named: object) -> dict[str, Any]:
    """Merge KEY=VALUE pairs with the named options that are not None.

    A value is parsed as JSON if possible, and is otherwise kept as text.
    """
    parsed: dict[str, Any] = {key: value for key, value in named.items() if value is not None}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"Write {pair!r} as KEY=VALUE.")
        if key in _RESERVED_KEYS:
            raise typer.BadParameter(f"{key} is not a setting. See --help for its option.")
        try:
            parsed[key] = json.loads(value)
        except ValueError:
            parsed[key] = value
    return parsed


def names(listed: str | None) -> list[str] | None:
    """Split a comma-separated list. A name that has a comma stands in double quotes.

    The byte order mark that text pasted from a file may have is dropped.
    """
    if listed is None:
        return None
    parts = re.findall(r'\s*"([^",]*,[^"]*)"|([^,]+)', listed.removeprefix("\ufeff"))
    return [name for quoted, plain in parts if (name := (quoted or plain).strip())]


def column_names(listed: str | None, table: str, encoding: str | None) -> list[str] | None:
    """As `names`, but a name with commas needs no quotes if the table has that column."""
    from icl.core.errors import IclError
    from icl.core.files import with_encoding
    from icl.data.tables import read_rows

    if listed is None or "," not in listed:
        return names(listed)
    parts = listed.removeprefix("\ufeff").split(",")
    runs = {",".join(parts[start:end]).strip() for start, end in combinations(range(len(parts) + 1), 2)}
    # Reading the table in earnest reports what is wrong with it.
    with suppress(IclError, StopIteration), warnings.catch_warnings(action="ignore"):
        row = next(read_rows(with_encoding(table, encoding), [], sorted(runs - {""})))
        if whole := sorted((name for name in row.cells if "," in name), key=len, reverse=True):
            pattern = rf"(?<![^,\s])(?:{'|'.join(map(re.escape, whole))})(?=\s*(?:,|$))"
            listed = re.sub(pattern, r'"\g<0>"', listed)
    return names(listed)
