"""Two rounds of a bank, beside 200 random labels. The data set's labels fill the sheets."""

import csv
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import icl

DATA = Path(__file__).absolute().parent / "data" / "banking77"


def gold(split):
    with gzip.open(DATA / f"{split}.jsonl.gz", "rt", encoding="utf-8") as file:
        return {row["text"].strip(): row["label_text"] for row in map(json.loads, file)}


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def follow_guide(folder, train, test):
    def command(*arguments):
        print("$ icl", *(f"{word:.40}" for word in arguments), flush=True)
        subprocess.run([sys.executable, "-m", "icl", *arguments], cwd=folder, check=True)

    command(
        "init",
        "bank",
        "--pool",
        "tickets.csv",
        "--text",
        "text",
        "--labels",
        ",".join(sorted({*train.values()})),
    )
    for number, options in enumerate([(), (), ("--holdout",)], 1):
        command("select", "bank", "-n", "100", *options)
        sheet = f"bank/rounds/{number:03}.csv"
        filled = [(row["id"], row["text"], train[row["text"]]) for row in read(folder / sheet)]
        write(folder / sheet, ["id", "text", "label"], filled)
        command("label", "bank", "--from", sheet)
    command("status", "bank")
    command("predict", "bank", "test.csv", "--model", "knn", "-o", "predictions.csv")
    return statistics.mean(row["output"] == test[row["text"]] for row in read(folder / "predictions.csv"))


def other_bank(folder, train, test, method, seed):
    bank = icl.Bank.create(
        folder / f"{method}-{seed}", folder / "tickets.csv", text="text", labels=sorted({*train.values()})
    )
    for _ in range(2):
        bank.label({one.id: train[one.text] for one in bank.select(100, method, seed=seed).examples})
    predictions = bank.predictor().predict(list(test))
    accuracy = statistics.mean(
        made.output == label for made, label in zip(predictions, test.values(), strict=True)
    )
    return f"{accuracy:.1%}, {len({shown.output for shown in bank.demonstrations})} classes"


if __name__ == "__main__":
    train, test = gold("train"), gold("test")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder / "tickets.csv", ["text"], zip(train))
        write(folder / "test.csv", ["text"], zip(test))
        print(f"The guide: {follow_guide(folder, train, test):.1%} on {len(test)} rows", flush=True)
        for method, seed in ("random", 0), ("random", 1), ("random", 2), ("fast-votek", 0), ("mfl", 0):
            print(f"{method}, seed {seed}: {other_bank(folder, train, test, method, seed)}", flush=True)
