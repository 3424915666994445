"""Prints a bank's status, and an evaluation."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from rich import box
from rich.columns import Columns
from rich.console import Console
from rich.table import Table
from rich.text import Text

from icl.bank.quality.advice import has_teacher
from icl.bank.quality.evaluation import Evaluation
from icl.bank.quality.label_checks import NEAR_COSINE
from icl.bank.quality.status import Status
from icl.bank.quality.teachers import teacher_text
from icl.cli.terminal import plain_console, printable
from icl.core.records import output_text
from icl.core.spending import describe_spending

ROWS_SHOWN = 10
CONFUSIONS_SHOWN = 5


def print_status(status: Status, bank: Path, picture: Path | None, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(status) | {"picture": picture and str(picture)}))
        return
    console = plain_console()
    whose = " by people" if status.teachers else ""
    console.print(
        f"{status.labelled} labels{whose} to learn from, {status.holdout} in the hold-out, "
        f"{status.pending} pending, {status.skipped} skipped. "
        f"Rounds: {status.rounds}. Pool: {status.pool:,} rows.\n"
    )
    _print_model(console, status)
    _print_labels(console, status)
    if status.next_steps:
        folder = shlex.quote(str(bank))
        steps = (
            re.sub(r"`icl \w+", lambda command: f"{command[0]} {folder}", step) for step in status.next_steps
        )
        advice, *others = steps
        lines = [f"What next: {advice}", *(f"Also: {step}" for step in others)]
        console.print(*map(printable, lines), sep="\n", markup=False)
    if status.spent:
        console.print(describe_spending(status.spent))
    if picture:
        console.print(f"A picture of the pool: {picture}", soft_wrap=True)


def _print_model(console: Console, status: Status) -> None:
    console.print(_estimate_text(status))
    _print_other_scores(console, status.scores)
    for one in status.batches:
        name = (
            f"Batch {one['batch']}, {one['share']:.0%} of the pool"
            if one["batch"]
            else "No longer in the pool"
        )
        console.print(
            f"{name}: " + (f"{_with_interval(one)}, on {one['n']} rows." if one["n"] else "no hold-out row.")
        )
    for row in status.answered:
        outcome = f"it answers {row['share']:.0%} of the rows"
        if not row["share"]:
            needed = row["labels_needed"]
            condition = f"without about {needed} more hold-out labels" if needed else "yet"
            outcome = f"nothing can be promised {condition}"
        console.print(f"At a precision of {row['precision']:.0%}, {outcome}.")
    if gain := status.expected_gain:
        curve = ", ".join(f"{point['value']:.1%} with {point['labels']}" for point in status.learning_curve)
        whose = " by people, and all of the teachers'" if has_teacher(status) else ""
        console.print(
            f"It scores {curve} labels{whose}. "
            f"{gain['labels']} more would probably add {100 * gain['value']:.1f} points "
            f"({100 * gain['low']:.1f} to {100 * gain['high']:.1f})."
        )
    for teacher in status.teachers:
        lines = teacher_text(teacher, status.estimate)
        console.print(printable(f"\nThe teacher {teacher['model']}: {' '.join(lines)}"), markup=False)
    console.print()
    _print_classes(console, status)


def print_evaluation(evaluation: Evaluation) -> None:
    console, estimate = plain_console(), evaluation.estimate
    console.print(
        printable(
            f"The {estimate['metric']} of {estimate['model']} is {_with_interval(estimate)}, "
            f"on {estimate['n']:,} rows."
        )
    )
    _print_other_scores(console, evaluation.scores)
    if answered := evaluation.answered:
        right = f", and {_with_interval(answered)} of those are right" if answered["share"] else ""
        console.print(f"It answers {answered['share']:.0%} of the rows{right}.")
    if evaluation.unusual is not None:
        console.print(f"{evaluation.unusual:.0%} of the rows are unlike the pool, where 5% is usual.")
    console.print()
    _print_classes(console, evaluation)
    if errors := evaluation.errors:
        rows = (
            [row["id"], row["text"][:100], output_text(row["label"]), output_text(row["output"])]
            for row in errors
        )
        _print_table(
            console, f"{len(errors):,} errors, the surest first:", ["id", "text", "label", "output"], rows
        )


def _print_other_scores(console: Console, scores: dict[str, dict[str, Any]]) -> None:
    for position, (metric, score) in enumerate(scores.items()):
        start = f"Its {metric} is {_with_interval(score)}. " if position else ""
        console.print(f"{start}Always giving the commonest label would score {score['majority']:.1%}.")


def _print_classes(console: Console, scored: Status | Evaluation) -> None:
    if scores := scored.class_scores:
        title = (
            f"The weakest {ROWS_SHOWN} of {len(scores)}:"
            if len(scores) > ROWS_SHOWN
            else "The weakest first:"
        )
        rows = (
            [
                row["name"],
                _percent(row["precision"]),
                _percent(row["recall"]),
                f"{row['recall_low']:.0%} to {row['recall_high']:.0%}" if row["support"] else "",
                row["support"],
            ]
            for row in scores
        )
        _print_table(console, title, ["", "precision", "recall", "its 95% interval", "rows"], rows)
    if scored.confusions:
        rows = (
            [row["label"], row["predicted"], row["count"]] for row in scored.confusions[:CONFUSIONS_SHOWN]
        )
        _print_table(console, "The most confused pairs:", ["label", "taken for", "rows"], rows)


def _with_interval(score: dict[str, Any]) -> str:
    return "{value:.1%} (95% interval {low:.1%} to {high:.1%})".format(**score)


def _print_labels(console: Console, status: Status) -> None:
    if seen := Counter({label: count for label, count in status.classes.items() if count}):
        console.print(
            "Demonstrations:",
            Columns([Text(printable(f"{n:4} {label}")) for label, n in seen.most_common()]),
            "",
        )
    if status.missing_classes:
        listed = printable(", ".join(status.missing_classes))
        console.print(f"Classes with no example yet ({len(status.missing_classes)}): {listed}\n")
    if status.coverage:
        console.print(
            f"{status.coverage['near']:.0%} of the pool lies near a labelled example (cosine {NEAR_COSINE} "
            f"or more). The mean cosine to the nearest is {status.coverage['mean_cosine']:.2f}.\n"
        )
    if imported := status.sources.get("import"):
        console.print(f"{imported:,} of the labels were imported.\n")
    for model, count in status.model_labels.items():
        if all(teacher["model"] != model for teacher in status.teachers):
            console.print(printable(f"{count:,} labels by the model {model} are kept apart.\n"))
    if status.clusters:
        rows = (
            [f"{one['share']:.0%}", ", ".join(one["words"]), one["examples"][0]["text"][:100]]
            for one in status.clusters
        )
        _print_table(
            console,
            "No class fits these texts. They may need a new one:",
            ["of the pool", "words", "such as"],
            rows,
        )
    if status.suggestions:
        print("{shown} answers came after a suggestion, and {took} took it.\n".format(**status.suggestions))
    if agreement := status.agreement:
        counts = ", ".join(f"{name} {count}" for name, count in agreement["annotators"].items())
        alpha = (
            ""
            if agreement["alpha"] is None
            else f" Krippendorff's alpha on those is {agreement['alpha']:.2f}."
        )
        console.print(
            printable(f"Answers: {counts}. {agreement['examples']} examples have several.{alpha}\n")
        )
    if status.suspects:
        rows = ([row["id"], row["text"][:100], row["label"], row["model_says"]] for row in status.suspects)
        _print_table(
            console,
            f"{len(status.suspects)} labels may be wrong. Correct them, or confirm them with --checked:",
            ["id", "text", "label", "the model says"],
            rows,
        )
    suspect_ids = {row["id"] for row in status.suspects or ()}
    if others := [row for row in status.disagreements if row["id"] not in suspect_ids]:
        rows = ([row["id"], row["text"][:100], row["label"], row["neighbours_say"]] for row in others)
        title = f"{len(others)} {'other ' if suspect_ids else ''}labels disagree with their neighbours:"
        _print_table(console, title, ["id", "text", "label", "neighbours say"], rows)


def _print_table(
    console: Console, title: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in islice(rows, ROWS_SHOWN):
        table.add_row(*(printable(str(cell)) for cell in row))
    console.print(title, table, "")


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _estimate_text(status: Status) -> str:
    if not (estimate := status.estimate):
        if status.holdout:
            return "No estimate yet: it needs demonstrations, and for free text a --model."
        return "No estimate of accuracy: chosen examples are not a random sample."
    besides = f" and {estimate['demonstrations']} demonstrations" if estimate["demonstrations"] else ""
    text = (
        f"Estimated {estimate['metric']} of {estimate['model']}: {_with_interval(estimate)}, "
        f"on {estimate['n']} random hold-out rows{besides}."
    )
    if estimate["unanswered"]:
        text += f" {estimate['unanswered']} more are pending or skipped; if those are hard, this is too high."
    if estimate["from_earlier_pool"] and not status.batches:
        text += " They were drawn from an earlier pool."
    return f"{text} {estimate['caveat']}" if estimate["caveat"] else text
