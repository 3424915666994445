"""Prints predictions, or writes them to a file."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from icl.cli.terminal import SECOND_REQUESTS, printable
from icl.core import progress
from icl.core.errors import IclError, notify
from icl.core.files import replacing
from icl.core.records import output_text
from icl.core.spending import describe_cached
from icl.data.writers import stream_csv, table_format, write_table
from icl.learners.abstention import REASONS

LABELS_SHOWN = 5
ROWS_PER_LOG_LINE = 10_000


def print_prediction(row: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(row))
        return
    lines = [f"{row['prompt']}\n{'-' * 40}"] if row.get("prompt") else []
    lines += [
        "(no output)" if row["output"] is None else output_text(row["output"]),
        f"Status: {row['status']}",
    ]
    if row["labelled"]:
        lines.append("That is your own label for this text.")
    if row.get("reason"):
        lines += [REASONS[row["reason"]], f"Best guess: {output_text(row['best_guess'])}"]
    if row["unusual"] and not row["labelled"] and row.get("reason") != "unusual":
        lines.append("The text is unusual for this model, so its score may not hold for it.")
    if likeliest := Counter(row["probabilities"]).most_common(LABELS_SHOWN):
        lines.append(f"Probabilities: {', '.join(f'{label} {share:.2f}' for label, share in likeliest)}")
    if row["demonstration_ids"]:
        lines.append(f"Demonstrations: {', '.join(row['demonstration_ids'])}")
    print(printable("\n".join(lines)))


def print_predictions(
    rows: Iterable[dict[str, Any]], columns: Mapping[str, object], out: Path | None, as_json: bool
) -> None:
    """Writes the rows to `out`, or else prints them as CSV or as a JSON array."""
    statuses: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    marks = Counter(unusual=0, labelled=0)

    def counted() -> Iterator[dict[str, Any]]:
        for number, row in enumerate(rows, 1):
            statuses[row["status"]] += 1
            marks.update(name for name in ("unusual", "labelled") if row[name])
            if row["status"] == "abstained":
                reasons[row["reason"]] += 1
            if number % ROWS_PER_LOG_LINE == 0:
                progress.log(f"{number:,} rows")
            yield row

    if out:
        _write_predictions(out, columns, counted())
        summary = {
            "file": str(out),
            "rows": statuses.total(),
            "statuses": statuses,
            "reasons": reasons,
            **marks,
        }
        print(json.dumps(summary) if as_json else f"Wrote {statuses.total():,} predictions to {out}")
    elif as_json:
        for number, row in enumerate(counted()):
            print("," if number else "[", json.dumps(row))
        print("]" if statuses else "[]")
    else:
        stream_csv(sys.stdout, list(columns), counted())
    if failures := [f"{count} {status}" for status, count in statuses.items() if status != "ok"]:
        why = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
        notify(f"Some rows have no output: {', '.join(failures)}.{why and f' The reasons: {why}.'}")


def partial_file(out: Path) -> Path:
    return out.with_suffix(f".partial{out.suffix}")


def _write_predictions(out: Path, columns: Mapping[str, object], rows: Iterable[dict[str, Any]]) -> None:
    """If it is stopped, or a server fails on every row, `out` stays as it was. Any answers go beside it."""
    statuses: Counter[str] = Counter()
    stop: IclError | None = None

    def until_stopped() -> Iterator[dict[str, Any]]:
        nonlocal stop
        try:
            for row in rows:
                statuses[row["status"]] += 1
                yield row
        except IclError as error:
            stop = error

    partial = partial_file(out)
    with replacing(out) as draft:
        write_table(draft, table_format(out), columns, until_stopped())
        if stop and (statuses["ok"] or statuses["abstained"]):
            draft.replace(partial)
            raise IclError(
                f"{stop} {statuses['ok']:,} answers so far are in {partial}. "
                "Run it again to go on: cached replies cost nothing."
            )
        if stop:
            raise stop
        if statuses.keys() == {"error"}:
            raise IclError(f"The server failed on every row, so {out} was not written.")
    partial.unlink(missing_ok=True)


def describe_forecast(forecast: Mapping[str, Any]) -> str:
    if forecast["counting"] is None:
        return f"{forecast['rows']:,} rows. This model asks no language model."
    about = "about " if forecast["counting"] == "estimate" else ""
    cost = (
        "The model has no price" if forecast["cost"] is None else f"That costs up to ${forecast['cost']:,.4f}"
    )
    text = (
        f"{forecast['rows']:,} rows need {forecast['requests']:,} requests that are not cached, with {about}"
        f"{forecast['input_tokens']:,} input and up to {forecast['output_tokens']:,} output tokens. "
        f"{cost}."
    )
    # A model that scores the choices writes no reply.
    text += f"\n{SECOND_REQUESTS}" if forecast["output_tokens"] else ""
    return f"{text}\n{describe_cached(forecast)}" if forecast["cached_tokens"] else text
