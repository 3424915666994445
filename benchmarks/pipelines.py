"""Studies on several data sets, and paired gaps between any two of their configurations."""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np

import icl
from icl.metrics.intervals import VarianceComponents

DATA = Path(__file__).absolute().parent / "data"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def run_study(name, task, **keys):
    """By (model, method, budget), which test rows each seed got right. It resumes from runs/NAME."""
    data = {split: str(DATA / task / f"{split}.jsonl.gz") for split in ("train", "test")}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", icl.Notice)
        (path := Path(folder, "study.yaml")).write_text(json.dumps({"task": task, "data": data, **keys}))
        results = icl.run(path, Path("runs", name, task))
    found = {}
    for cell in sorted(results.cells, key=lambda cell: cell["seed"]):
        _, *rows = map(json.loads, (results.folder / "cells" / f"{cell['key']}.jsonl").open())
        right = [row["output"] == row["gold"] for row in rows]
        found.setdefault((cell["model"], cell["method"], cell["budget"]), []).append(right)
    return {setting: 100 * np.array(seeds) for setting, seeds in found.items()}


def gap(sets, one, other):
    """The mean over the sets, with the report's 95% interval, for sets that are independent."""
    rng, parts = np.random.default_rng(0), []
    for scores in sets:
        gaps = scores[one] - scores[other]
        rows = gaps.shape[1]
        weights = np.vstack([np.ones(rows), rng.multinomial(rows, np.full(rows, 1 / rows), 1000)])
        parts.append(VarianceComponents.estimate(gaps @ weights.T / rows, rows))
    variances = (
        np.sum([(part.between_units, part.between_seeds, part.interaction) for part in parts], axis=0)
        / len(parts) ** 2
    )
    # The noisiest set may outweigh the rest, so the degrees of freedom are Satterthwaite's.
    between_seeds = np.array([part.between_seeds for part in parts])
    freedom = between_seeds.sum() ** 2 / (between_seeds**2).sum() * (parts[0].seeds - 1)
    margin = VarianceComponents(*variances, freedom + 1, sum(part.units for part in parts)).margin()
    mean = np.mean([(scores[one] - scores[other]).mean() for scores in sets])
    return f"{mean:+.1f} ({mean - margin:+.1f} to {mean + margin:+.1f})"


def print_table(by_set, rows, budget, baseline):
    """`rows` names pairs of a model and a method."""
    print(f"\n| {budget} labels | {' | '.join(by_set)} | Mean | Against the first |")
    for name, row in rows.items():
        if all((*row, budget) in scores for scores in by_set.values()):
            means = [scores[*row, budget].mean() for scores in by_set.values()]
            against = "" if row == baseline else gap(by_set.values(), (*row, budget), (*baseline, budget))
            print(f"| {name} | {' | '.join(f'{v:.1f}' for v in [*means, np.mean(means)])} | {against} |")
