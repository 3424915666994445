"""The commands that keep a bank in order as a team works on it."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import icl
from icl.cli.options import BankFolder, Encoding, Json, OwnEmbedder
from icl.cli.terminal import print_result
from icl.core import progress

Pair = tuple[str, str] | None


class OneChangeOfEachKind(TyperCommand):
    """Otherwise only the last of several would be made."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option in "--rename", "--describe", "--reopen":
            if sum(word.partition("=")[0] == option for word in args) > 1:
                raise typer.BadParameter(f"Give {option} once, and run the command again for the next.")
        return super().parse_args(ctx, args)


def classes(
    bank: BankFolder,
    add: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Add this class.")] = None,
    rename: Annotated[
        Pair, typer.Option(metavar="OLD NEW", help="Rename a class. If NEW exists, the two merge.")
    ] = None,
    describe: Annotated[
        Pair, typer.Option(metavar="NAME TEXT", help="Say in a sentence what a class is.")
    ] = None,
    reopen: Annotated[
        str | None, typer.Option(metavar="NAME", help="Send its examples back to be labelled.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the classes, or add, rename, merge, describe or reopen one."""
    from icl.bank.store import BankStore
    from icl.core.errors import notify

    opened = icl.Bank.open(bank)
    opened.label({}, new_classes=add or ())
    if with_comma := [name for name in add or () if "," in name]:
        notify(f"{with_comma[0]!r} is one class. For several, give --add once for each.")
    if rename:
        opened.rename_class(*rename)
    if describe:
        opened.describe_class(*describe)
    pending_before = {example.id for example in opened.pending}
    reopened = opened.reopen_class(reopen).corrected if reopen else 0
    task = opened.task
    counts = Counter(
        name for demo in opened.demonstrations for name in task.output_type.labels_in(demo.output)
    )
    rows = [
        {"class": name, "labelled": counts[name], "description": task.descriptions.get(name, "")}
        for name in task.classes
    ]
    lines = [
        f"{row['labelled']:5} {row['class']}{row['description'] and ': '}{row['description']}" for row in rows
    ]
    if reopened:
        with (store := BankStore(bank)).locked():
            sheet = store.add_sheet(one for one in opened.pending if one.id not in pending_before)
        lines.append(
            f"{reopened} examples are pending again. Fill in {sheet}, or run: "
            f"icl label {shlex.quote(str(bank))}"
        )
    print_result(
        as_json, {"classes": rows, "reopened": reopened}, "\n".join(lines) or "The bank has no classes."
    )


def conflicts(
    bank: BankFolder,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", metavar="FILE", help="Write them as a sheet to rule on (.csv)."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the examples on which annotators differ."""
    from icl.bank.bank import store_of
    from icl.bank.exchange.sheets import has_answers, write_conflict_sheet
    from icl.bank.store import refuse_overwriting
    from icl.core.records import output_text

    opened = icl.Bank.open(bank)
    found, folder = opened.conflicts, shlex.quote(str(bank))
    lines = [
        f"{one.example.id}: {one.example.text:.200}\n  {one.summary}. For now it is {output_text(one.label)}."
        for one in found
        if not out
    ]
    if out:
        if out.suffix.lower() != ".csv":
            raise typer.BadParameter("The sheet's name must end in .csv.")
        refuse_overwriting(bank, out)
        if out.exists() and has_answers(out, opened.task):
            raise typer.BadParameter(f"{out} has answers in it, which would be lost. Use another name.")
        write_conflict_sheet(out, opened.task, store_of(opened).shown_columns, found)
    source = f" --from {shlex.quote(str(out))}" if out else ""
    lines.append(
        f"{len(found)} conflicts."
        + (f" To settle them: icl label {folder} --ruling{source}" if found else "")
    )
    print_result(as_json, [one.as_row() for one in found], "\n".join(lines))


def merge(
    bank: BankFolder,
    other: Annotated[Path, typer.Argument(metavar="COPY", help="Another copy of it.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Add the labels, classes and rounds of another copy of a bank."""
    opened = icl.Bank.open(bank)
    counts = opened.merge(other) | {"conflicts": len(opened.conflicts)}
    text = "{answers} answers and {rounds} rounds were new. Annotators differ on {conflicts} examples."
    print_result(as_json, counts, text.format(**counts))


def extend(
    bank: BankFolder,
    rows: Annotated[str, typer.Argument(metavar="FILE", help="More unlabelled rows.", show_default=False)],
    encoding: Encoding = None,
    embedder: OwnEmbedder = None,
    as_json: Json = False,
) -> None:
    """Add new texts to a bank's pool."""
    opened = icl.Bank.open(bank, embedder=embedder)
    with progress.displayed():
        added = opened.extend(rows, encoding=encoding)
    print_result(
        as_json,
        {"added": added, "pool": opened.pool_size},
        f"{added:,} rows were new. The pool has {opened.pool_size:,}.",
    )


def embedder(
    bank: BankFolder,
    spec: Annotated[
        str | None,
        typer.Argument(help="Another form of the same model, such as onnx:ID.", show_default=False),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a bank's embedder, or move the bank to one that gives the same vectors."""
    opened = icl.Bank.open(bank)
    if spec:
        opened.change_embedder(spec)
    print_result(
        as_json, {"embedder": opened.embedder_name}, f"The bank's embedder is {opened.embedder_name}."
    )
