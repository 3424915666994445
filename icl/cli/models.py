"""The commands that use a model: a bank's, or a saved one."""

import json
import os
import shlex
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import icl
from icl.cli.options import BankFolder, Encoding, Json, ModelOptions, settings, with_model_options
from icl.cli.terminal import print_result
from icl.core import progress

if TYPE_CHECKING:
    from icl.learners.validated import ValidatedPredictor

BankOrModel = Annotated[
    Path, typer.Argument(metavar="BANK", help="The folder of a bank or of a saved model.", show_default=False)
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="SPEC",
        help="The model, such as hybrid, tuned, knn, hf:ID or openai:NAME.",
        show_default="the bank's, or hybrid",
    ),
]
Precision = Annotated[
    float | None, typer.Option(metavar="SHARE", help="Abstain, so that this share of the answers is right.")
]
Recall = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CLASS=SHARE", help="Set a class's threshold, so that this share of its texts get it."
    ),
]
Confidence = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="How sure that precision or recall must be.", show_default="0.9"),
]


@with_model_options
def predict(
    bank: BankOrModel,
    file: Annotated[str | None, typer.Argument(help="A table of queries.", show_default=False)] = None,
    model: Model = None,
    query: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="One query. Give it once for each input.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", metavar="FILE", help="Write to a .csv, .jsonl or .parquet file."),
    ] = None,
    show_prompt: Annotated[
        bool, typer.Option("--show-prompt", help="Show a language model's prompts too.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Forecast requests and cost. Sends no completion.")
    ] = False,
    precision: Precision = None,
    recall: Recall = None,
    confidence: Confidence = None,
    encoding: Encoding = None,
    *,
    model_options: ModelOptions,
    as_json: Json = False,
) -> None:
    """Predict for one query or for a file of them."""
    from icl.bank.predicting import prediction_columns, prediction_rows, read_queries
    from icl.bank.store import refuse_overwriting
    from icl.cli import prediction_printing as printing
    from icl.core.files import with_encoding
    from icl.core.records import Example
    from icl.data.writers import table_format

    if (file is None) == (query is None):
        raise typer.BadParameter("Give either a FILE or --query.")
    if out:
        table_format(out)
        for target in out, printing.partial_file(out):
            refuse_overwriting(bank, target, Path(file or bank))
    max_cost = model_options.max_cost
    options = model_options.settings | settings(
        precision=precision, recall=read_recall(recall), confidence=confidence
    )
    with progress.displayed():
        opened = open_bank_or_model(bank, model_options.embedder, model, options | {"max_cost": max_cost})
        task = opened.task
        if query and len(query) != len(task.inputs):
            raise typer.BadParameter(
                f"Give --query once for each input, in this order: {', '.join(task.inputs)}."
            )
        fields = dict(zip(task.inputs, query, strict=True)) if query else {}
        if isinstance(opened, icl.Bank):
            if dry_run:
                forecast = opened.forecast(file or [fields], model, encoding=file and encoding, **options)
                print_result(as_json, forecast, printing.describe_forecast(forecast))
                return
            predictor = opened.predictor(model, max_cost=max_cost, **options)
        elif dry_run:
            raise typer.BadParameter(
                "--dry-run needs the bank. For a saved model, cap the cost with --max-cost."
            )
        else:
            predictor = opened
        keep = predictor.provenance.kept_columns if file else ()
        queries: Iterable[Example]
        if file:
            queries = read_queries(with_encoding(file, encoding), task, predictor.provenance.id_column, keep)
        else:
            queries = [Example("1", task.normalize_inputs(fields, "The query"))]
        rows = prediction_rows(predictor, queries, with_prompt=show_prompt)
        if query and not out:
            (row,) = rows
            printing.print_prediction(row, as_json)
        else:
            columns = prediction_columns(
                task, keep, with_prompt=show_prompt, with_guess=bool(predictor.target)
            )
            printing.print_predictions(rows, columns, out, as_json)


@with_model_options
def export(
    bank: BankFolder,
    kind: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="NAME",
            help="One of model, jsonl, csv, parquet, label-studio or graphml.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            "-o",
            "--out",
            metavar="FILE",
            help="The file to write, or the model's folder.",
            show_default=False,
        ),
    ],
    holdout: Annotated[
        bool, typer.Option("--holdout", help="Write the hold-out, and not the demonstrations.")
    ] = False,
    k: Annotated[int | None, typer.Option(metavar="N", help="For graphml: the edges from each text.")] = None,
    model: Model = None,
    with_demonstrations: Annotated[
        bool,
        typer.Option(
            "--with-demonstrations", help="Allow saving a model that prompts, with its labelled texts."
        ),
    ] = False,
    precision: Precision = None,
    recall: Recall = None,
    confidence: Confidence = None,
    *,
    model_options: ModelOptions,
    as_json: Json = False,
) -> None:
    """Write the model, the labels, tasks for Label Studio, or the vote graph."""
    from icl.bank.bank import store_of
    from icl.bank.exchange.export import check_export
    from icl.bank.exchange.label_studio import config_file

    opened = icl.Bank.open(bank, embedder=model_options.embedder)
    options = model_options.settings
    options |= settings(
        model=model,
        precision=precision,
        recall=read_recall(recall),
        confidence=confidence,
        max_cost=model_options.max_cost,
    )
    if kind == "model":
        check_export(store_of(opened), out, kind, only_holdout=holdout, k=k)
        with progress.displayed():
            opened.predictor(**options).save(out, with_demonstrations=with_demonstrations)
        _print_saved_model(out, as_json)
        return
    if options or with_demonstrations:
        raise typer.BadParameter(f"{min(options, default='with_demonstrations')} goes with --format model.")
    with progress.displayed():
        count = opened.export(out, kind, holdout=holdout, k=k)
    content: dict[str, object] = {"file": out, "rows": count}
    text = f"Wrote {count:,} {'nodes' if kind == 'graphml' else 'rows'} to {out}"
    if kind == "label-studio":
        content["config"] = config_file(out)
        text += f"\nIn Label Studio, paste {config_file(out)} as the labelling config, then import {out}."
    print_result(as_json, content, text)


@with_model_options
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
    recall: Recall = None,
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
    *,
    model_options: ModelOptions,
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
        "recall": read_recall(recall),
        "confidence": confidence,
        "max_cost": model_options.max_cost,
        "method": method,
        "holdout_share": holdout_share,
        "overlap": overlap,
    }
    options = model_options.settings
    if taken := options.keys() & {*own, "bank"}:
        raise typer.BadParameter(f"{min(taken)} is not a setting. See --help for its option.")
    opened = open_bank_or_model(bank, model_options.embedder, model, options)
    if isinstance(opened, icl.Bank):
        icl.serve(opened, model, **(options | own))
    else:
        icl.serve(opened, **own)


def read_recall(pairs: list[str] | None) -> dict[str, float] | None:
    recall = {}
    for pair in pairs or ():
        name, _, share = pair.rpartition("=")
        if not name or name in recall or not share.strip().replace(".", "", 1).isdecimal():
            raise typer.BadParameter(f"--recall takes each class once, as in spam=0.9. Got {pair!r:.60}.")
        recall[name] = float(share)
    return recall or None


def open_bank_or_model(
    folder: Path, embedder: str | None, model: str | None, options: dict[str, Any]
) -> "icl.Bank | ValidatedPredictor":
    """A saved model takes the `model` and the `options` at once. A bank takes them when it is fitted."""
    from icl.learners.saving import is_saved_model, load_model_folder

    if not is_saved_model(folder):
        return icl.Bank.open(folder, embedder=embedder)
    return load_model_folder(folder, **options | settings(model=model, embedder=embedder))


def _print_saved_model(folder: Path, as_json: bool) -> None:
    from icl.learners.saving import CARD, MANIFEST

    folder = folder.expanduser()
    card = json.loads((folder / MANIFEST).read_bytes())
    score = "It has not been measured, since the bank has no labelled hold-out."
    if holdout := card["holdout"]:
        score = "On {n} hold-out rows its {metric} is {value:.1%} ({low:.1%} to {high:.1%}).".format(
            **holdout
        )
        usual = ["That is without the thresholds of --recall."] if card["recall"] else []
        score = " ".join([score, *usual, *holdout["caveats"]])
    texts = f"It holds {card['texts']} labelled texts." if card["texts"] else "It holds no text."
    lines = [
        f"Saved {card['model']}, fitted to {card['labels']:,} labels, in {folder}. {texts}",
        score,
        f"Its card is {folder / CARD}. Next: icl predict {shlex.quote(str(folder))} FILE",
    ]
    print_result(as_json, {"file": folder, **card}, "\n".join(lines))
