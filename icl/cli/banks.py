"""The commands on banks."""

import shlex
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import icl
from icl.cli.options import (
    BankFolder,
    BankOrModel,
    BaseUrl,
    Confidence,
    EmbedOnRay,
    Encoding,
    Json,
    MaxContext,
    MaxCost,
    MaxShots,
    Model,
    ModelSettings,
    OwnEmbedder,
    Precision,
    names,
    open_bank_or_model,
    print_result,
    settings,
)
from icl.core import progress


def init(
    bank: BankFolder,
    pool: Annotated[
        str, typer.Option(metavar="FILE", help="The texts: a table, a folder or hf:ID.", show_default=False)
    ],
    task: Annotated[str | None, typer.Option(metavar="TASK", help="A built-in task or a task file.")] = None,
    text: Annotated[
        str | None, typer.Option(metavar="COL[,COL]", help="Without --task: the columns that hold the texts.")
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(
            "--classes",
            metavar="A,B,C",
            help="With --text: the classes. Without them, answers are free text.",
        ),
    ] = None,
    multi_label: Annotated[
        bool, typer.Option("--multi-label", help="The classes are tags: a text has any number.")
    ] = False,
    schema: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --text: a JSON Schema for the outputs.")
    ] = None,
    id_column: Annotated[
        str | None, typer.Option("--id", metavar="COL", help="The column of ids.", show_default="id")
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of labels that the pool already has.")
    ] = None,
    ignore_labels: Annotated[
        bool, typer.Option("--ignore-labels", help="Take no label from the pool.")
    ] = False,
    open_classes: Annotated[
        bool, typer.Option("--open-classes", help="Add any new class that a label names.")
    ] = False,
    keep: Annotated[
        str | None, typer.Option(metavar="COL[,COL]", help="Other columns to show to people.")
    ] = None,
    encoding: Encoding = None,
    embedder: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="What turns texts into vectors.",
            show_default="sentence-transformers/all-mpnet-base-v2",
        ),
    ] = None,
    ray: EmbedOnRay = None,
    as_json: Json = False,
) -> None:
    """Start a bank from a pool of texts."""
    if ignore_labels and label_column:
        raise typer.BadParameter("Give --label-column or --ignore-labels, not both.")
    options = settings(
        None,
        embedder=embedder,
        ray=ray,
        multi_label=multi_label,
        schema=schema,
        open_classes=open_classes,
        keep=names(keep),
        encoding=encoding,
        label_column="" if ignore_labels else label_column,
    )
    with progress.displayed():
        created = icl.Bank.create(
            bank, pool, task=task, text=names(text), classes=names(classes), id_column=id_column, **options
        )
    rows = created.pool_size
    labelled = len(created.demonstrations)
    hint = "" if labelled or ignore_labels or label_column else " (--label-column names a column of labels)"
    # A fifth of a small pool, so that the first round leaves something to pick.
    suggested_count, folder = min(100, rows // 5 + 1), shlex.quote(str(bank))
    print_result(
        as_json,
        {"bank": bank, "pool": rows, "labelled": labelled},
        f"{bank} has a pool of {rows:,} rows, {labelled:,} of them labelled{hint}.\n"
        f"Next, label in the browser: icl serve {folder}\n"
        f"Or in a sheet: icl select {folder} -n {suggested_count} (with --holdout first, to get a score)",
    )


def select(
    bank: BankFolder,
    n: Annotated[
        int, typer.Option("-n", metavar="N", min=1, help="How many examples to pick.", show_default=False)
    ],
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="How to pick. `icl list` shows the methods.",
            show_default="adaptive; without classes, auto",
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="SPEC", help="The model, for a method that asks one.")
    ] = None,
    pool: Annotated[
        str | None, typer.Option(metavar="FILE", help="A newer pool, to replace the old.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of any random draws.")] = 0,
    holdout: Annotated[
        bool,
        typer.Option("--holdout", help="Draw at random, to measure the model. It never learns from these."),
    ] = False,
    annotators: Annotated[
        str | None, typer.Option(metavar="A,B", help="Split the round between these people.")
    ] = None,
    overlap: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share that two of them get, such as 0.2.")
    ] = None,
    encoding: Encoding = None,
    method_setting: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A setting of the method, such as k=50 for fast-votek."),
    ] = None,
    max_context: MaxContext = None,
    max_cost: MaxCost = None,
    base_url: BaseUrl = None,
    model_setting: ModelSettings = None,
    embedder: OwnEmbedder = None,
    ray: EmbedOnRay = None,
    as_json: Json = False,
) -> None:
    """Pick the next examples to label, and write them as a sheet."""
    from icl.bank.exchange.sheets import how_to_fill_in

    for_model = settings(model_setting, max_context=max_context, base_url=base_url)
    options = settings(method_setting, model=model, pool=pool, seed=seed, holdout=holdout, ray=ray)
    options |= settings(
        None, annotators=names(annotators), overlap=overlap, encoding=encoding, max_cost=max_cost
    )
    opened = icl.Bank.open(bank, embedder=embedder)
    with progress.displayed():
        picked = opened.select(n, method, model_settings=for_model, **options)
    folder = shlex.quote(str(bank))
    sheet = bank / "rounds" / picked.sheet.name
    lines = [
        f"Round {picked.number}: {len(picked.examples)} examples by {picked.method}, in {sheet}",
        f"{how_to_fill_in(opened.task)}, then: icl label {folder} --from {shlex.quote(str(sheet))}",
        f"Or label them in the terminal: icl label {folder}",
    ]
    sheets = {name: sheet.with_name(path.name) for name, path in picked.sheets.items()}
    if sheets:
        lines[1:] = [
            *(f"  For {name}: {path}" for name, path in sheets.items()),
            f"{how_to_fill_in(opened.task)}, then for each sheet: icl label {folder} --from SHEET",
            f"Or each labels in the terminal: icl label {folder} --annotator NAME",
        ]
    if picked.remaining:
        lines.append(
            f"{picked.method} works in stages. Label these, "
            f"then select again for the other {picked.remaining}."
        )
    content: dict[str, object] = {
        "round": picked.number,
        "method": picked.method,
        "sheet": sheet,
        "holdout": picked.holdout,
    }
    ids = [example.id for example in picked.examples]
    print_result(
        as_json, content | {"ids": ids, "remaining": picked.remaining, "sheets": sheets}, "\n".join(lines)
    )


def label(
    bank: BankFolder,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="A sheet, or another tool's export.")
    ] = None,
    new_class: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Add this class.")] = None,
    annotator: Annotated[str | None, typer.Option(metavar="NAME", help="Who gives the labels.")] = None,
    ruling: Annotated[bool, typer.Option("--ruling", help="These labels settle conflicts.")] = False,
    add_rows: Annotated[
        bool, typer.Option("--add-rows", help="Add the file's texts that the bank lacks.")
    ] = False,
    label_column: Annotated[
        str | None, typer.Option(metavar="COL", help="The file's column of labels.")
    ] = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Record labels from a file, or give them in the terminal."""
    from icl.bank.bank import store_of
    from icl.cli.labelling import label_in_terminal

    opened = icl.Bank.open(bank)
    if not source and (add_rows or label_column or encoding):
        raise typer.BadParameter(
            "--add-rows, --label-column and --encoding are for a file. Name one with --from."
        )
    options = settings(None, annotator=annotator, label_column=label_column, encoding=encoding)
    recorded = opened.label(
        source or {}, new_classes=new_class or (), ruling=ruling, add_rows=add_rows, **options
    )
    counts = asdict(recorded) | ({} if source else label_in_terminal(opened, annotator, ruling=ruling))
    totals = {"labelled": len(opened.demonstrations), "pending": len(opened.pending)}
    changes = ", ".join(f"{count} {what}" for what, count in counts.items() if count or what == "added")
    text = f"{changes}. The bank has {totals['labelled']} labels to learn from, "
    held_out = len(store_of(opened).state.labelled(holdout=True))
    text += f"{held_out} in the hold-out, and {totals['pending']} pending."
    if conflicts := len(opened.conflicts):
        text += f" Annotators differ on {conflicts}: icl conflicts {shlex.quote(str(bank))}"
    print_result(as_json, counts | totals | {"conflicts": conflicts}, text)


def status(
    bank: BankFolder,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="The model to score on the hold-out.",
            show_default="hybrid",
        ),
    ] = None,
    max_context: MaxContext = None,
    max_shots: MaxShots = None,
    max_cost: MaxCost = None,
    base_url: BaseUrl = None,
    model_setting: ModelSettings = None,
    embedder: OwnEmbedder = None,
    as_json: Json = False,
) -> None:
    """Show whether the model is good enough, and what to do next."""
    from icl.cli.status_printing import print_status
    from icl.core.errors import notify

    opened = icl.Bank.open(bank, embedder=embedder)
    picture = None
    options = settings(model_setting, max_context=max_context, max_shots=max_shots, base_url=base_url)
    with progress.displayed():
        bank_status = opened.status(model, max_cost=max_cost, **options)
        try:
            picture = opened.picture()
        except icl.IclError as error:
            notify(f"There is no picture. {error}")
    print_status(bank_status, bank, picture, as_json)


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
    max_context: MaxContext = None,
    max_shots: MaxShots = None,
    show_prompt: Annotated[
        bool, typer.Option("--show-prompt", help="Show a language model's prompts too.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Forecast requests and cost. Sends no completion.")
    ] = False,
    precision: Precision = None,
    confidence: Confidence = None,
    encoding: Encoding = None,
    max_cost: MaxCost = None,
    base_url: BaseUrl = None,
    model_setting: ModelSettings = None,
    embedder: OwnEmbedder = None,
    as_json: Json = False,
) -> None:
    """Predict for one query or for a file of them."""
    from icl.bank.predicting import prediction_columns, prediction_rows, read_queries
    from icl.bank.store import refuse_overwriting
    from icl.cli.bank_printing import (
        partial_file,
        print_prediction,
        print_prediction_forecast,
        print_predictions,
    )
    from icl.core.files import with_encoding
    from icl.core.records import Example
    from icl.data.writers import table_format

    if (file is None) == (query is None):
        raise typer.BadParameter("Give either a FILE or --query.")
    if out:
        table_format(out)
        for target in out, partial_file(out):
            refuse_overwriting(bank, target, Path(file or bank))
    options = settings(model_setting, max_context=max_context, max_shots=max_shots, base_url=base_url)
    options |= settings(None, precision=precision, confidence=confidence)
    with progress.displayed():
        opened = open_bank_or_model(bank, embedder, model, options | {"max_cost": max_cost})
        task = opened.task
        if query and len(query) != len(task.inputs):
            raise typer.BadParameter(
                f"Give --query once for each input, in this order: {', '.join(task.inputs)}."
            )
        fields = dict(zip(task.inputs, query, strict=True)) if query else {}
        if isinstance(opened, icl.Bank):
            if dry_run:
                forecast = opened.forecast(file or [fields], model, encoding=file and encoding, **options)
                print_prediction_forecast(forecast, as_json)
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
            print_prediction(row, as_json)
        else:
            columns = prediction_columns(
                task, keep, with_prompt=show_prompt, with_guess=bool(predictor.target)
            )
            print_predictions(rows, columns, out, as_json)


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
    confidence: Confidence = None,
    max_context: MaxContext = None,
    max_shots: MaxShots = None,
    max_cost: MaxCost = None,
    base_url: BaseUrl = None,
    model_setting: ModelSettings = None,
    embedder: OwnEmbedder = None,
    as_json: Json = False,
) -> None:
    """Write the model, the labels, tasks for Label Studio, or the vote graph."""
    from icl.bank.bank import store_of
    from icl.bank.exchange.export import check_export
    from icl.bank.exchange.label_studio import config_file
    from icl.cli.bank_printing import print_saved_model

    opened = icl.Bank.open(bank, embedder=embedder)
    options = settings(model_setting, max_context=max_context, max_shots=max_shots, base_url=base_url)
    options |= settings(None, model=model, precision=precision, confidence=confidence, max_cost=max_cost)
    if kind == "model":
        check_export(store_of(opened), out, kind, only_holdout=holdout, k=k)
        with progress.displayed():
            opened.predictor(**options).save(out, with_demonstrations=with_demonstrations)
        print_saved_model(out, as_json)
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
