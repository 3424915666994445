"""The command that has a language model label the pool."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import icl
from icl.cli.options import BankFolder, Json, ModelOptions, with_model_options
from icl.cli.terminal import print_result
from icl.core import progress


@with_model_options
def teach(
    bank: BankFolder,
    model: Annotated[
        str,
        typer.Option(metavar="SPEC", help="The teacher, such as hf:ID or openai:NAME.", show_default=False),
    ],
    n: Annotated[
        int | None,
        typer.Option(
            "-n",
            metavar="N",
            min=1,
            help="How many texts the model is asked about in all, with those of earlier runs.",
            show_default="1,000, or enough for all of people's texts; with --max-cost, the whole pool",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The model's name in the bank.", show_default="its spec"),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Forecast requests and cost. Sends no completion.")
    ] = False,
    *,
    model_options: ModelOptions,
    as_json: Json = False,
) -> None:
    """Have a language model label the pool, for hybrid and tuned to learn from.

    Up to half of the texts are those that people label, on which the model is judged.
    If it is stopped, the same command goes on from there.
    """
    from icl.cli.prediction_printing import describe_forecast

    options = model_options.settings
    if taken := options.keys() & {"name", "dry_run"}:
        raise typer.BadParameter(f"{min(taken)} is not a setting. See --help for its option.")
    opened = icl.Bank.open(bank, embedder=model_options.embedder)
    with progress.displayed():
        taught = opened.teach(
            model, n, max_cost=model_options.max_cost, name=name, dry_run=dry_run, **options
        )
    if taught.forecast:
        lines = [describe_forecast(taught.forecast), "Nothing was recorded. Next: the same without --dry-run"]
    else:
        lines = [*_describe(taught), _next_step(opened, bank)]
    print_result(as_json, asdict(taught), "\n".join(lines))


def _describe(taught: "icl.Taught") -> list[str]:
    paid = f", for ${taught.cost:,.4f}" if taught.cost else ""
    lines = [f"{taught.model} labelled {taught.added:,} texts{paid}. It has {taught.labels:,} labels in all."]
    if taught.invalid:
        lines.append(f"{taught.invalid:,} replies were invalid or refused. Those texts are not asked again.")
    if taught.failed:
        lines.append(f"{taught.failed:,} texts failed, or were too long. The same command tries them again.")
    if taught.remaining:
        lines.append(
            f"It stopped at the cost limit, with {taught.remaining:,} texts to go. "
            "The same command goes on, and may spend as much again."
        )
    elif taught.uncompared and not taught.failed:
        lines.append(
            f"It has not seen {taught.uncompared:,} of people's texts, on which it is judged. "
            f"-n {taught.n_to_catch_up} takes those in."
        )
    elif not (taught.added or taught.invalid or taught.failed):
        lines.append(
            f"It has been asked about {taught.asked:,} texts, which reaches -n or the end of the pool."
        )
    return lines


def _next_step(opened: "icl.Bank", bank: Path) -> str:
    from icl.bank.bank import store_of

    folder = shlex.quote(str(bank))
    if opened.pending:
        return f"Next, label the {len(opened.pending):,} pending texts: icl label {folder}"
    if not store_of(opened).state.holdout:
        return f"Next, draw a hold-out to measure the model on: icl select {folder} -n 100 --holdout"
    return (
        f"Next, have people check its labels: icl select {folder} -n 40\n"
        f"Or see the scores: icl status {folder}"
    )
