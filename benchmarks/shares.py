"""How often the interval of a share covers the truth, and how wide it is."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache, partial

import numpy as np

from benchmarks import sets
from benchmarks.measuring import size
from benchmarks.results import print_row, stored
from benchmarks.samples import draw, pick, unlabelled
from benchmarks.taught_pools import next_checks, taught_pool
from benchmarks.taught_pools import with_teacher as taught_by
from benchmarks.trials import Trials
from icl.bank.quality.shares import cross_validated
from icl.learners.embedding_predictor import target_matrix
from icl.metrics.intervals import wilson_interval
from icl.metrics.shares import (
    Labelled,
    Scored,
    adjusted_counts,
    is_taught_alike,
    rectified_counts,
    with_teacher,
)

SETS = [name for name in sets.ALL_SETS if name not in sets.FEWER_ROWS][: size(None, 1)]
DRAWS, TABLE_DRAWS = size(200, 2), size(40, 1)
LABELS, HOLDOUT, TABLE_ROWS = size(100, 8), size(100, 10), 500
RARE_SHARE = 0.04
TAUGHT_SEEDS = size(4, 1)


@cache
def _scored_pool(name, rare):
    """The probabilities and classes of a pool after `LABELS` picks, and its rare class.

    If `rare`, that is the smallest class with at least 7% of the rows, cut down to 4%.
    """
    task, train, test = sets.load(name)
    rows = list({row.example.key: row for row in sets.draw_pool(train, 0) + test}.values())
    counts = Counter(row.output for row in rows)
    smallest = min((one for one in counts if counts[one] >= 0.07 * len(rows)), key=counts.get, default=None)
    if rare:
        if smallest is None:
            return None
        others = [row for row in rows if row.output != smallest]
        kept = [row for row in rows if row.output == smallest][: round(len(others) / (1 / RARE_SHARE - 1))]
        rows = others + kept
    rows = draw(rows, len(rows), 0)
    start = unlabelled(task, rows, 0, Trials().embedder)
    probabilities = _probabilities(replace(start, demonstrations=pick("adaptive", start, rows, LABELS)), rows)
    targets = np.array([[row.output == one for one in task.classes] for row in rows], float)
    return probabilities, targets, list(task.classes).index(smallest) if rare else None


def _probabilities(labelled, rows):
    model, unseen = cross_validated(labelled)
    probabilities = model.probabilities([row.example for row in rows], labelled.space).astype(float)
    for at, row in enumerate(rows):
        probabilities[at] = unseen.get(row.example.key, probabilities[at])
    return probabilities


def _covered(table, truth):
    return (table[:, 1] - 1e-9 <= truth) & (truth <= table[:, 2] + 1e-9)


def _pool_row(name, rare):
    if not (scored := _scored_pool(name, rare)):
        return None
    (probabilities, targets, rare_class), rng = scored, np.random.default_rng(0)
    rows, truth = len(targets), targets.mean(axis=0)
    ones, hits, widths = np.ones(rows), [], []
    for _ in range(DRAWS):
        held = rng.choice(rows, HOLDOUT, replace=False)
        holdout = Labelled(probabilities[held], targets[held])
        counts = rectified_counts(Scored(probabilities, ones, ones), holdout, ones[held], HOLDOUT / rows, rng)
        table = counts.shares(targets[held].sum(axis=0), rows - HOLDOUT, rows, exclusive=True)
        hits.append(_covered(table, truth))
        widths.append(table[:, 2] - table[:, 1])
    shown = [rare_class] if rare else slice(None)
    coverage, width = np.mean(hits, axis=0)[shown], np.mean(widths, axis=0)[shown].mean()
    of_twice_the_labels = np.mean([np.ptp(wilson_interval(share, 2 * HOLDOUT)) for share in truth[shown]])
    accuracy = np.mean(probabilities.argmax(axis=1) == targets.argmax(axis=1))
    percent = [100 * float(one) for one in (accuracy, coverage.mean(), coverage.min(), width)]
    return [*percent, f"{width / of_twice_the_labels:.2f}"]


def _table_row(name):
    (probabilities, targets, _), rng = _scored_pool(name, False), np.random.default_rng(0)
    ones, results = np.ones(TABLE_ROWS), []
    for _ in range(TABLE_DRAWS):
        held, rest = np.split(rng.permutation(len(targets)), [HOLDOUT])
        chances = targets[rest] @ (
            rng.dirichlet(np.ones(targets.shape[1])) / targets[rest].sum(axis=0).clip(1)
        )
        rows = rng.choice(rest, TABLE_ROWS, p=chances / chances.sum())
        truth, holdout = targets[rows].mean(axis=0), Labelled(probabilities[held], targets[held])
        counts = adjusted_counts(Scored(probabilities[rows], ones, ones), holdout, rng, exclusive=True)
        table = counts.shares(np.zeros_like(truth), TABLE_ROWS, TABLE_ROWS, exclusive=True)
        counted = np.bincount(probabilities[rows].argmax(axis=1), minlength=len(truth)) / TABLE_ROWS
        errors = abs(table[:, 0] - truth), abs(counted - truth)
        results.append([_covered(table, truth), table[:, 2] - table[:, 1], *errors])
    return (100 * np.mean(results, axis=(0, 2))).tolist()


def pool_shares():
    """Shares of a pool: coverage over draws of the hold-out, and width against twice its labels alone."""
    print_row("Set", "Classes", "Accuracy", "Coverage", "Of the worst class", "Width", "Against 200 labels")
    for rare, classes in enumerate(["own shares", "one at 4%"]):
        for name in SETS:
            if row := stored(
                f"shares/pool-{name}-{rare}", lambda name=name, rare=rare: _pool_row(name, rare)
            ):
                print_row(name, classes, *row)


def table_shares():
    """Shares of another table, whose mix of the classes is drawn at random."""
    print_row("Set", "Coverage", "Width", "Error", "Error of counting predictions")
    for name in SETS:
        print_row(name, *stored(f"shares/table-{name}", lambda name=name: _table_row(name)))


def _taught_rows(teacher, is_partial):
    """Half of the pool is kept from the teacher's student and from the picks, and gives the hold-outs.

    A partial teacher has labelled the hold-out, and of the other texts those that it calls impolite.
    """
    (start, pool, labels, _), results = taught_pool("politeness_llm", teacher), defaultdict(list)
    targets, own = (target_matrix(start.task, rows).toarray() for rows in (pool, labels))
    rows, truth = len(pool), targets.mean(axis=0)
    ones = np.ones(rows)
    # Every seventh of the others, so that it has given both classes.
    is_taught = (own[:, 1] == 1) | (np.arange(rows) % 7 == 0) | (not is_partial)
    for seed in range(TAUGHT_SEEDS):
        rng = np.random.default_rng(seed)
        reserve, others = np.array_split(rng.permutation(rows), 2)
        taught = taught_by(start, [labels[row] for row in others if is_taught[row]])
        checks = [pool[row] for row in next_checks(taught, pool, [], LABELS, reserve.tolist())]
        alone, student = (
            _probabilities(replace(one, demonstrations=checks), pool) for one in (start, taught)
        )
        for _ in range(DRAWS // 2):
            held = rng.choice(reserve, HOLDOUT, replace=False)
            given = np.where((is_taught | np.isin(np.arange(rows), held))[:, None], own, np.nan)
            ways = {
                way: (Scored(one, ones, ones), Labelled(one[held], targets[held]))
                for way, one in (("people alone", alone), ("student", student))
            }
            ways["own labels, always"] = with_teacher(*ways["student"], given, given[held])
            is_alike = is_taught_alike(np.isnan(given[:, 0]).mean(), 0, HOLDOUT)
            ways["icl shares"] = ways["own labels, always" if is_alike else "student"]
            for way, parts in ways.items():
                counts = rectified_counts(*parts, ones[held], HOLDOUT / rows, rng)
                table = counts.shares(targets[held].sum(axis=0), rows - HOLDOUT, rows, exclusive=True)
                results[way].append([_covered(table, truth).mean(), np.mean(table[:, 2] - table[:, 1])])
    return {way: (100 * np.mean(found, axis=0)).tolist() for way, found in results.items()}


def taught_shares():
    """On politeness_llm's training rows, with 100 checks and a hold-out of 100."""
    print_row("Teacher", "Estimate", "Coverage", "Width")
    for teacher, is_partial in (
        ("GPT", False),
        ("noisy", False),
        ("biased", False),
        ("useless", False),
        ("noisy", True),
    ):
        name = f"{teacher}{', partial' * is_partial}"
        for way, row in stored(f"shares/taught-{name}", partial(_taught_rows, teacher, is_partial)).items():
            print_row(name, way, *row)
