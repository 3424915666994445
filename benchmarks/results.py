"""Studies and other results that resume from runs/, and the intervals of differences."""

import json
from contextlib import chdir
from pathlib import Path

import numpy as np
from scipy import stats

import icl
from benchmarks.measuring import QUICK, ROOT, size
from icl.core.yaml_reader import read_yaml
from icl.metrics.intervals import VarianceComponents

STUDIES = ROOT / "benchmarks" / "studies"
RUNS = Path(size("runs", "runs/quick")).absolute()


def read_study(name):
    return read_yaml(STUDIES / f"{name}.yaml")


def run_study(study, name):
    """It resumes from runs/NAME. The study's paths start at benchmarks/studies."""
    with chdir(STUDIES):
        return icl.run(_at_toy_size(study) if QUICK else study, RUNS / name, progress=False)


def _at_toy_size(study):
    toy = study | {"pool_size": min(study.get("pool_size", 120), 120), "test_size": 10}
    toy |= {"replicates": 2} if "replicates" in study else {"seeds": study.get("seeds", [0, 1])[:2]}
    return toy | ({"tasks": study["tasks"][:2]} if "tasks" in study else {})


def stored(name, compute):
    """What `compute` returns, which is kept in runs/NAME.json."""
    path = RUNS / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def predictions_of(results, cell):
    _, *rows = (results.folder / "cells" / f"{cell['key']}.jsonl").read_bytes().splitlines()
    return list(map(json.loads, rows))


def print_row(*cells):
    """A line of a Markdown table."""
    print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")


def reported(row, value, bounds=""):
    """A figure of a study's report with its interval, in points. `bounds` may be "new_task_"."""
    low, high = row[f"{bounds}low"], row[f"{bounds}high"]
    return f"{100 * row[value]:.1f}" + ("" if low is None else f" ({100 * low:.1f} to {100 * high:.1f})")


def _with_margin(mean, margin):
    return f"{mean:+.1f} ({mean - margin:+.1f} to {mean + margin:+.1f})"


def over_trials(differences):
    """The mean of one difference for each seed or replicate, with its 95% t interval."""
    margin = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return _with_margin(np.mean(differences), margin)


def over_rows(sets):
    """The mean over some sets, each with one difference for each test row, with its 95% normal interval."""
    margin = 1.96 * np.sqrt(sum(rows.var(ddof=1) / len(rows) for rows in sets)) / len(sets)
    return _with_margin(np.mean([rows.mean() for rows in sets]), margin)


def over_seeds_and_rows(sets):
    """The mean over independent sets, each of seeds x rows differences, with the report's 95% interval."""
    rng, parts = np.random.default_rng(0), []
    for differences in sets:
        rows = differences.shape[1]
        weights = np.vstack([np.ones(rows), rng.multinomial(rows, np.full(rows, 1 / rows), 1000)])
        parts.append(VarianceComponents.estimate(differences @ weights.T / rows, rows))
    variances = (
        np.sum([(part.between_units, part.between_seeds, part.interaction) for part in parts], axis=0)
        / len(parts) ** 2
    )
    # The noisiest set may outweigh the rest, so the degrees of freedom are Satterthwaite's.
    between_seeds = np.array([part.between_seeds for part in parts])
    freedom = between_seeds.sum() ** 2 / (between_seeds**2).sum() * (parts[0].seeds - 1)
    margin = VarianceComponents(*variances, freedom + 1, sum(part.units for part in parts)).margin()
    return _with_margin(np.mean([differences.mean() for differences in sets]), margin)
