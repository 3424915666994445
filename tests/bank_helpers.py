"""Small banks on the demo's messages."""

import csv

from helpers import MINILM, support_rows

import icl

GOLD = dict(support_rows())
CLASSES = sorted(set(GOLD.values()))


def write_table(path, header, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def make_bank(folder, rows=None, header=("id", "text"), name="bank", **options):
    rows = [(f"m{n}", text) for n, text in enumerate(list(GOLD)[:120])] if rows is None else rows
    pool = write_table(folder / f"{name}-pool.csv", header, rows)
    settings = {"text": "text", "classes": CLASSES, "embedder": MINILM} | options
    return icl.Bank.create(folder / name, pool, **settings)


def label_pending(bank):
    return bank.label({example.id: GOLD[example.text] for example in bank.pending})


def contents(bank):
    """Read afresh from the disk."""
    shown = icl.Bank.open(bank.path).demonstrations
    return [(one.example.id, one.example.text, one.output) for one in shown]
