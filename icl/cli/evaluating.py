"""The command that scores a model on a labelled file."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import icl
from icl.cli.models import BankOrModel, Confidence, Model, Precision, Recall, open_bank_or_model, read_recall
from icl.cli.options import Encoding, Json, ModelOptions, settings, with_model_options
from icl.core import progress


@with_model_options
def evaluate(
    bank: BankOrModel,
    file: Annotated[str, typer.Argument(help="A table of texts with their labels.", show_default=False)],
    model: Model = None,
    label_column: Annotated[
        str | None, typer.Option(metavar="COL", help="The file's column of labels.", show_default="label")
    ] = None,
    errors: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write all errors to a .csv, .jsonl or .parquet file.")
    ] = None,
    precision: Precision = None,
    recall: Recall = None,
    confidence: Confidence = None,
    encoding: Encoding = None,
    *,
    model_options: ModelOptions,
    as_json: Json = False,
) -> None:
    """Score a bank or a saved model on a labelled file."""
    from icl.bank.quality.evaluation import evaluate_table
    from icl.bank.store import refuse_overwriting
    from icl.cli.status_printing import print_evaluation
    from icl.core.files import with_encoding
    from icl.core.spending import log_spending
    from icl.data.writers import table_format, write_table

    if errors:
        table_format(errors)
        refuse_overwriting(bank, errors, Path(file))
    options = model_options.settings | settings(
        precision=precision, recall=read_recall(recall), confidence=confidence
    )
    options["max_cost"] = model_options.max_cost
    with progress.displayed():
        opened = open_bank_or_model(bank, model_options.embedder, model, options)
        predictor = opened.predictor(model, **options) if isinstance(opened, icl.Bank) else opened
        evaluation = evaluate_table(predictor, with_encoding(file, encoding), label_column)
        log_spending(predictor.cost_tracker)
    if errors:
        label = predictor.task.output_type.sample_cell
        sample_row = {"id": "", "text": "", "label": label, "output": label, "status": "", "probability": 0.0}
        write_table(errors, table_format(errors), sample_row, evaluation.errors)
    if as_json:
        print(json.dumps(asdict(evaluation)))
    else:
        print_evaluation(evaluation)
