"""The command `icl serve`."""

import os
import signal
from typing import Annotated, Any

import typer

import icl
from icl.cli.options import (
    BankOrModel,
    BaseUrl,
    Confidence,
    MaxContext,
    MaxCost,
    MaxShots,
    Model,
    ModelSettings,
    OwnEmbedder,
    Precision,
    open_bank_or_model,
    settings,
)


def serve(
    bank: BankOrModel,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. Beyond this machine, clients need a token."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="The port. With 0 it takes any free one.")] = 8000,
    model: Model = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Only predict. It needs no pool.")] = False,
    precision: Precision = None,
    confidence: Confidence = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What picks the texts. It must not need a language model.",
            show_default="the bank's",
        ),
    ] = None,
    holdout_share: Annotated[
        float,
        typer.Option(metavar="SHARE", help="The share of new texts that are for the hold-out, up to 0.5."),
    ] = 0.25,
    overlap: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of texts that go to a second annotator too.")
    ] = 0.0,
    max_context: MaxContext = None,
    max_shots: MaxShots = None,
    max_cost: MaxCost = None,
    base_url: BaseUrl = None,
    model_setting: ModelSettings = None,
    embedder: OwnEmbedder = None,
) -> None:
    """Serve a page to label in, and predictions at POST /predict.

    A saved model only predicts. A request may name its own precision.
    --max-cost counts over the server's whole life.
    """
    # A container is stopped with this signal.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    own: dict[str, Any] = {
        "host": host,
        "port": port,
        "token": os.getenv("ICL_TOKEN"),
        "read_only": read_only,
        "precision": precision,
        "confidence": confidence,
        "max_cost": max_cost,
        "method": method,
        "holdout_share": holdout_share,
        "overlap": overlap,
    }
    options = settings(model_setting, max_context=max_context, max_shots=max_shots, base_url=base_url)
    if taken := options.keys() & {*own, "bank"}:
        raise typer.BadParameter(f"{min(taken)} is not a setting. See --help for its option.")
    opened = open_bank_or_model(bank, embedder, model, options)
    if isinstance(opened, icl.Bank):
        icl.serve(opened, model, **(options | own))
    else:
        icl.serve(opened, **own)
