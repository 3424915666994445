"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
BankFolder = Annotated[Path, typer.Argument(metavar="BANK", help="The bank's folder.", show_default=False)]
OwnEmbedder = Annotated[
    str | None, typer.Option(help="The bank's embedder, if it is a Python class or a folder that has moved.")
]
MaxContext = Annotated[int | None, typer.Option(help="Pack prompts to this many tokens.")]
MaxShots = Annotated[int | None, typer.Option(help="At most this many demonstrations in a prompt.")]
BaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="The server of an openai: model.")]
ModelSettings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Another setting of the model.")
]


def settings(pairs: list[str] | None, **named: object) -> dict[str, Any]:
    """A value is JSON if it can be, and else text."""
    found: dict[str, Any] = {key: value for key, value in named.items() if value is not None}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"Write {pair!r} as KEY=VALUE.")
        try:
            found[key] = json.loads(value)
        except ValueError:
            found[key] = value
    return found


def names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]
