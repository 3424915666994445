"""Whether what a bank and a report say is true: precision, agreement and intervals."""

import sys
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import astuple, replace

import numpy as np
import pandas

import icl
from benchmarks.measuring import ROOT, scratch, size
from benchmarks.results import run_study
from benchmarks.samples import (
    DATA,
    DEMO,
    MINILM,
    draw,
    pick,
    read_json,
    read_rows,
    unlabelled,
)
from icl.core.yaml_reader import read_yaml
from icl.learners.abstention import Evidence, are_right, learn_rule
from icl.learners.holdout import Holdout
from icl.learners.validated import fit_predictor
from icl.metrics.thresholds import PrecisionTarget
from icl.tasks.loading import load_task

# Before a bank is shipped

TARGET = PrecisionTarget(0.9, 0.9)
SEEDS = range(size(5, 1))


@contextmanager
def _new_bank(pool, **settings):
    with scratch() as folder:
        yield icl.Bank.create(folder, pool, embedder=MINILM, **settings)


def precision():
    for name in size(["banking77", "trec", "ag_news"], ["trec"]):
        shares, misses = np.array([_precision_draws(load_task(name), seed) for seed in SEEDS]).T
        print(
            f"{name}: answers {shares.mean():.1%} (median {np.median(shares):.1%};",
            f"by pool {shares.mean(axis=0).round(2)}), nothing in {(shares == 0).mean():.1%} of the draws,",
            f"and misses the precision in {misses.mean():.1%} (by pool {misses.mean(axis=0).round(2)})",
        )


def _precision_draws(task, seed):
    """For each hold-out of 200 unlabelled rows: the share of test rows answered, and whether they miss."""
    pool = draw(read_rows(task, "train"), 3000, seed)
    start = unlabelled(task, pool, seed)
    labels = pick("adaptive", start, pool, 100)
    labelled = replace(start, demonstrations=labels)

    def judged(rows):
        """As a hold-out without its labels, which the scope must not see."""
        holdout = Holdout([(row.example, None) for row in rows])
        predictor = fit_predictor("hybrid", {}, labelled, holdout=holdout, sample=start.pool.sample.texts)
        golds = [row.output for row in rows]
        return predictor.validation.evidence, are_right(predictor.holdout_predictions, golds)

    of_rest, rest_right = judged([row for row in pool if row not in labels])
    of_test, test_right = judged(read_rows(task, "test"))
    draws = []
    for number in range(size(200, 3)):
        rows = np.random.default_rng(number).permutation(len(rest_right))[:200]
        drawn = Evidence(*(values[rows] for values in astuple(of_rest)))
        answered = of_test.is_answered(learn_rule(drawn, rest_right[rows], TARGET))
        draws.append((answered.mean(), answered.any() and test_right[answered].mean() < TARGET.precision))
    return draws


def out_of_scope():
    train, test = read_json("mattress", "train"), read_json("mattress", "test")
    gold, figures = {row["text"].strip(): row["label"] for row in train}, []
    is_foreign = np.array([row["label"] is None for row in test])
    for seed in SEEDS:
        with _new_bank(list(gold), classes=sorted(set(gold.values()))) as bank:
            for count, options in (100, {"holdout": True}), (50, {}), (50, {}):
                bank.select(count, seed=seed, **options)
                bank.label([gold[example.text] for example in bank.pending])
            predictions = bank.predictor(precision=0.9).predict([row["text"] for row in test])
        answered = np.array([one.status == "ok" for one in predictions])
        right = are_right(predictions, [row["label"] for row in test])
        stopped = 1 - answered[is_foreign].mean()
        figures.append([stopped, answered[~is_foreign].mean(), right.sum() / max(answered.sum(), 1)])
    print("mattress: out of scope stopped, in scope answered, precision")
    print(np.round(figures, 2), np.mean(figures, axis=0).round(3))


def agreement():
    from nltk.metrics.agreement import AnnotationTask

    votes, by_text = read_json("convabuse", "votes"), defaultdict(set)
    for row in votes:
        by_text[row["id"]].add(row["label"])
    theirs = AnnotationTask([(row["annotator"], row["id"], row["label"]) for row in votes]).alpha()
    expected = {key for key, labels in by_text.items() if len(labels) > 1}
    with _new_bank([{"id": row["id"], "text": row["text"]} for row in votes], open_classes=True) as bank:
        bank.label(size(DATA / "convabuse" / "votes.jsonl.gz", votes))
        print(f"convabuse: alpha {bank.status().agreement['alpha']:.10f}, NLTK's {theirs:.10f}")
        listed = {one.example.id for one in bank.conflicts}
    print(f"  {len(expected)} conflicts, all listed: {expected == listed}")


# A report's intervals


def intervals():
    """The tests' simulations, with more trials."""
    sys.path.append(str(ROOT / "tests"))
    from replicate_simulation import Design, coverage, coverage_over_tasks
    from test_statistics import trials

    designs = {
        "30 replicates of 20 rows": Design(30, 20),
        "30 of 20 rows, in units of 5": Design(30, 20, rows_per_unit=5),
        "5 of 120 rows": Design(5, 120),
        "5 of 20 rows": Design(5, 20),
    }
    for name, design in designs.items():
        shares = [f"{coverage(design, size(10_000, 3), pick_sd=spread):.1%}" for spread in (0, 0.07)]
        print(f"{name}: covered {shares[0]} if the picks do not matter, {shares[1]} if they vary by 7")
    for name in "30 replicates of 20 rows", "5 of 120 rows":
        these, new = coverage_over_tasks(designs[name], size(4000, 3))
        print(f"mean of 6 tasks, {name}: covered {these:.1%} for these tasks, {new:.1%} for a new task")
    for spread in 0, 0.02, 0.04, 0.08:
        equal, better = (trials(difference, size(2000, 3), seed_sd=spread) for difference in (0, 0.1))
        print(
            f"seeds vary by {100 * spread:.0f}: "
            f"covered {np.mean([row.low <= 0.1 <= row.high for row in better]):.1%}, "
            f"equal called different {np.mean([row.verdict != 'inconclusive' for row in equal]):.1%}, "
            f"10 points found {np.mean([row.verdict == 'better' for row in better]):.1%}"
        )


# The demo


def demo_seeds():
    """Shuffled files give every replicate another pool, other picks and other test rows."""
    files = {"train": pandas.read_csv(DEMO / "pool.csv"), "test": pandas.read_csv(DEMO / "test.csv")}
    study = read_yaml(DEMO / "study.yaml") | {"task": str(DEMO / "purpose.yaml")}
    for seed in size(range(1, 7), [1]):
        data = {name: rows.sample(frac=1, random_state=seed) for name, rows in files.items()}
        results = run_study(
            study | {"data": data} | size({}, {"replicates": 2, "test_size": 8}), f"demo/{seed}"
        )
        for table in "comparisons", "retrieval_gaps":
            for row in (
                results.to_frame(table).query("metric == 'accuracy' and budget != 'mean'").itertuples()
            ):
                print(seed, row.model, f"{100 * row.gap:+.1f}", row.verdict)
