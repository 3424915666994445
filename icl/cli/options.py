"""Command-line options that several commands share, and their parsers."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from icl.cli.terminal import printable

if TYPE_CHECKING:
    from icl.bank.bank import Bank
    from icl.learners.validated import ValidatedPredictor

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
BankFolder = Annotated[Path, typer.Argument(metavar="BANK", help="The bank's folder.", show_default=False)]
BankOrModel = Annotated[
    Path, typer.Argument(metavar="BANK", help="The folder of a bank or of a saved model.", show_default=False)
]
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
MaxContext = Annotated[int | None, typer.Option(metavar="N", help="Pack prompts to this many tokens.")]
MaxCost = Annotated[
    float | None,
    typer.Option(metavar="USD", help="Stop before this command has spent so many dollars on a server."),
]
MaxShots = Annotated[
    int | None, typer.Option(metavar="N", help="At most this many demonstrations in a prompt.")
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="SPEC",
        help="The model, such as hybrid, knn, hf:ID or openai:NAME.",
        show_default="hybrid",
    ),
]
Precision = Annotated[
    float | None, typer.Option(metavar="SHARE", help="Abstain, so that this share of the answers is right.")
]
Confidence = Annotated[
    float | None, typer.Option(metavar="SHARE", help="How sure that precision must be.", show_default="0.9")
]
BaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="The server of an openai: model.")]
ModelSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Another setting of the model. VALUE is JSON, or else text."
    ),
]

# These are arguments of the calls that receive the settings, so --set must not supply them.
_RESERVED_KEYS = ("self", "n", "method", "model", "model_settings", "source", "show_prompt", "max_cost")


def print_result(as_json: bool, content: object, text: str) -> None:
    print(json.dumps(content, default=str) if as_json else printable(text))


def settings(pairs: list[str] | None, **named: object) -> dict[str, Any]:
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


def open_bank_or_model(
    folder: Path, embedder: str | None, model: str | None, options: dict[str, Any]
) -> "Bank | ValidatedPredictor":
    """A saved model takes the `model` and the `options` at once. A bank takes them when it is fitted."""
    from icl.bank.bank import Bank
    from icl.learners.saving import is_saved_model, load_model_folder

    if not is_saved_model(folder):
        return Bank.open(folder, embedder=embedder)
    return load_model_folder(folder, **options | settings(None, model=model, embedder=embedder))


def names(listed: str | None) -> list[str] | None:
    """Split a comma-separated list, dropping the byte order mark that text pasted from a file may have."""
    if listed is None:
        return None
    return [name.strip() for name in listed.removeprefix("\ufeff").split(",") if name.strip()]
