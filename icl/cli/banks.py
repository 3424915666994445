"""The commands that start a bank and label it."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import icl
from icl.cli.options import (
    BankFolder,
    EmbedOnRay,
    Encoding,
    Json,
    ModelOptions,
    column_names,
    names,
    settings,
    with_model_options,
)
from icl.cli.terminal import print_result
from icl.core import progress

ByModel = Annotated[
    str | None, typer.Option(metavar="NAME", help="The labels are this model's, and not people's.")
]
ConfidenceColumn = Annotated[
    str | None,
    typer.Option(
        metavar="COL",
        help="With --by-model: the column that says how sure it was.",
        show_default="confidence, or X_confidence beside X or X_label",
    ),
]


def init(
    bank: BankFolder,
    pool: Annotated[
        str, typer.Option(metavar="FILE", help="The texts: a table, a folder or hf:ID.", show_default=False)
    ],
    task: Annotated[str | None, typer.Option(metavar="TASK", help="A built-in task or a task file.")] = None,
    from_run: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN", help="Take this run's task and best setting. In a suite, --task says which."
        ),
    ] = None,
    text: Annotated[
        str | None, typer.Option(metavar="COL[,COL]", help="Without --task: the columns that hold the texts.")
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="With --text: the classes. Without them, answers are free text."),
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
    by_model: ByModel = None,
    confidence_column: ConfidenceColumn = None,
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
            show_default="intfloat/e5-small-v2 + sentence-transformers/all-MiniLM-L6-v2",
        ),
    ] = None,
    ray: EmbedOnRay = None,
    as_json: Json = False,
) -> None:
    """Start a bank from a pool of texts."""
    if ignore_labels and label_column:
        raise typer.BadParameter("Give --label-column or --ignore-labels, not both.")
    options = settings(
        embedder=embedder,
        from_run=from_run,
        ray=ray,
        by_model=by_model,
        confidence_column=confidence_column,
        multi_label=multi_label,
        schema=schema,
        open_classes=open_classes,
        keep=column_names(keep, pool, encoding),
        encoding=encoding,
        label_column="" if ignore_labels else label_column,
    )
    with progress.displayed():
        created = icl.Bank.create(
            bank,
            pool,
            task=task,
            text=column_names(text, pool, encoding),
            classes=names(classes),
            id_column=id_column,
            **options,
        )
    rows = created.pool_size
    labelled = len(created.demonstrations)
    hint = "" if labelled or ignore_labels or label_column else " (--label-column names a column of labels)"
    # A fifth of a small pool, so that the first round leaves something to pick.
    suggested_count, folder = min(100, rows // 5 + 1), shlex.quote(str(bank))
    content: dict[str, object] = {"bank": bank, "pool": rows, "labelled": labelled}
    if from_run:
        from icl.bank.from_run import read_best_setting

        content["from_run"] = read_best_setting(from_run, task).model_dump(mode="json", exclude={"task"})
    print_result(
        as_json,
        content,
        f"{bank} has a pool of {rows:,} rows, {labelled:,} of them labelled{hint}.{_model_counts(created)}\n"
        f"Next, label in the browser: icl serve {folder}\n"
        f"Or in a sheet: icl select {folder} -n {suggested_count} (with --holdout first, to get a score)",
    )


@with_model_options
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
            show_default="the bank's, or adaptive; without classes, auto",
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
    find: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Pick the texts likeliest to have this class or tag.")
    ] = None,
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
    *,
    model_options: ModelOptions,
    ray: EmbedOnRay = None,
    as_json: Json = False,
) -> None:
    """Pick the next examples to label, and write them as a sheet."""
    from icl.bank.quality.finding import describe_left

    options = settings(method_setting, model=model, pool=pool, seed=seed, holdout=holdout, find=find, ray=ray)
    options |= settings(
        annotators=names(annotators), overlap=overlap, encoding=encoding, max_cost=model_options.max_cost
    )
    opened = icl.Bank.open(bank, embedder=model_options.embedder)
    with progress.displayed():
        picked = opened.select(n, method, model_settings=model_options.settings, **options)
    folder = shlex.quote(str(bank))
    sheet = bank / "rounds" / picked.sheet.name
    lines = [
        f"Round {picked.number}: {len(picked.examples)} examples by {picked.method}, in {sheet}",
        f"{opened.task.output_type.sheet_advice}, then: icl label {folder} --from {shlex.quote(str(sheet))}",
        f"Or label them in the terminal: icl label {folder}",
    ]
    sheets = {name: sheet.with_name(path.name) for name, path in picked.sheets.items()}
    if sheets:
        lines[1:] = [
            *(f"  For {name}: {path}" for name, path in sheets.items()),
            f"{opened.task.output_type.sheet_advice}, then for each sheet: icl label {folder} --from SHEET",
            f"Or each labels in the terminal: icl label {folder} --annotator NAME",
        ]
    if picked.remaining:
        lines.append(
            f"{picked.method} works in stages. Label these, "
            f"then select again for the other {picked.remaining}."
        )
    if find is not None:
        lines.insert(1, describe_left(picked.left))
    content = {
        "round": picked.number,
        "method": picked.method,
        "sheet": sheet,
        "holdout": picked.holdout,
        "ids": [example.id for example in picked.examples],
        "remaining": picked.remaining,
        "sheets": sheets,
        "left": picked.left,
    }
    print_result(as_json, content, "\n".join(lines))


def label(
    bank: BankFolder,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="A sheet, or another tool's export.")
    ] = None,
    new_class: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Add this class.")] = None,
    annotator: Annotated[str | None, typer.Option(metavar="NAME", help="Who gives the labels.")] = None,
    by_model: ByModel = None,
    confidence_column: ConfidenceColumn = None,
    ruling: Annotated[bool, typer.Option("--ruling", help="These labels settle conflicts.")] = False,
    checked: Annotated[
        bool, typer.Option("--checked", help="People have checked every row of the file as it is now.")
    ] = False,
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
    from icl.cli.labelling import Labeller

    opened = icl.Bank.open(bank)
    if not source and (add_rows or label_column or confidence_column or encoding or by_model or checked):
        raise typer.BadParameter(
            "--by-model, --checked, --add-rows, --label-column, --confidence-column and --encoding "
            "are for a file. Name one with --from."
        )
    options = settings(
        annotator=annotator,
        by_model=by_model,
        label_column=label_column,
        confidence_column=confidence_column,
        encoding=encoding,
    )
    recorded = opened.label(
        source or {},
        new_classes=new_class or (),
        ruling=ruling,
        checked=checked,
        add_rows=add_rows,
        **options,
    )
    counts = asdict(recorded) | ({} if source else Labeller(opened, annotator, ruling=ruling).run())
    totals = {"labelled": len(opened.demonstrations), "pending": len(opened.pending)}
    changes = ", ".join(f"{count} {what}" for what, count in counts.items() if count or what == "added")
    text = f"{changes}. The bank has {totals['labelled']} labels to learn from, "
    held_out = len(store_of(opened).state.labelled(holdout=True))
    text += f"{held_out} in the hold-out, and {totals['pending']} pending.{_model_counts(opened)}"
    if conflicts := len(opened.conflicts):
        text += f" Annotators differ on {conflicts}: icl conflicts {shlex.quote(str(bank))}"
    print_result(as_json, counts | totals | {"conflicts": conflicts}, text)


@with_model_options
def status(
    bank: BankFolder,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC", help="The model to score on the hold-out.", show_default="the bank's, or hybrid"
        ),
    ] = None,
    *,
    model_options: ModelOptions,
    as_json: Json = False,
) -> None:
    """Show whether the model is good enough, and what to do next."""
    from icl.cli.status_printing import print_status
    from icl.core.errors import notify

    opened = icl.Bank.open(bank, embedder=model_options.embedder)
    picture = None
    with progress.displayed():
        bank_status = opened.status(model, max_cost=model_options.max_cost, **model_options.settings)
        try:
            picture = opened.picture()
        except icl.IclError as error:
            notify(f"There is no picture. {error}")
    print_status(bank_status, bank, picture, as_json)


def _model_counts(bank: "icl.Bank") -> str:
    return "".join(f" {model} has labelled {len(labels):,}." for model, labels in bank.model_labels.items())
