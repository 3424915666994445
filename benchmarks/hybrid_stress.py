"""`hybrid` where its assumptions fail or change: shuffled names, skewed pools, descriptions, and pairs.

Name the parts to run as arguments. Intervals are 95%, over the seeds' means of the sets.
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from samples import SIX_TASKS, draw, fit, percent_right, pick, predict, read_rows, unlabelled
from scipy.stats import t
from sklearn.metrics import f1_score

import icl
from icl.core.yaml_reader import read_yaml
from icl.tasks.loading import load_task

SEEDS = range(3)
POOL_ROWS, TEST_ROWS = 3000, 1000


def accuracy(predictor, test):
    return percent_right(predict(predictor, test), test).mean()


def shuffled(name, seed):
    task, rng = load_task(name), np.random.default_rng(seed)
    order = [str(label) for label in rng.permutation(list(task.classes))]
    # A cycle, so that no class keeps its name.
    wrong = dict(zip(order, order[1:] + order[:1], strict=True))
    pool, test = (
        [replace(row, output=wrong[row.output]) for row in rows]
        for rows in (draw(read_rows(task, "train"), POOL_ROWS, seed), read_rows(task, "test")[:TEST_ROWS])
    )
    start = unlabelled(task, pool, seed)
    return {
        "hybrid, random": accuracy(fit("hybrid", start, pool[:100]), test),
        "knn, random": accuracy(fit("knn", start, pool[:100], smooth=True), test),
        "hybrid, adaptive": accuracy(fit("hybrid", start, pick("adaptive", start, pool, 100)), test),
        "knn, auto": accuracy(fit("knn", start, pick("auto", start, pool, 100), smooth=True), test),
    }


def with_majority(rows, majority, count, seed):
    """Up to `count` rows, of which 90% have the class `majority`."""
    large = draw([row for row in rows if row.output == majority], count * 9 // 10, seed)
    others = draw([row for row in rows if row.output != majority], len(large) // 9, seed)
    return draw(large + others, count, seed)


def skewed(name, seed):
    task = load_task(name)
    train = read_rows(task, "train")
    common = [label for label in task.classes if sum(row.output == label for row in train) >= 400]
    majority = str(np.random.default_rng(0).permutation(common)[seed])
    pool = with_majority(train, majority, POOL_ROWS, seed)
    test = with_majority(read_rows(task, "test"), majority, TEST_ROWS, seed)
    start, golds, scores = unlabelled(task, pool, seed), [row.output for row in test], {}
    adaptive = pick("adaptive", start, pool, 100)
    settings = {(0, "hybrid", "none"): []}
    for budget in 18, 100:
        settings |= {(budget, model, "random"): pool[:budget] for model in ("hybrid", "knn")}
        settings[budget, "hybrid", "adaptive"] = adaptive[:budget]
        settings[budget, "knn", "auto"] = pick("auto", start, pool, budget)
    for (budget, model, method), labels in settings.items():
        predictions = predict(fit(model, start, labels), test)
        outputs = [prediction.output for prediction in predictions]
        scores[f"{model}, {method}, {budget}, accuracy"] = percent_right(predictions, test).mean()
        scores[f"{model}, {method}, {budget}, macro-F1"] = 100 * f1_score(golds, outputs, average="macro")
    return scores


def described(name, seed):
    plain = load_task(name)
    descriptions = read_yaml(Path(__file__).with_name("descriptions.yaml"))[name]
    pool, test = draw(read_rows(plain, "train"), POOL_ROWS, seed), read_rows(plain, "test")[:TEST_ROWS]
    start = unlabelled(plain, pool, seed)
    return {
        f"{kind}, {budget}": accuracy(fit("hybrid", replace(start, task=task), pool[:budget]), test)
        for kind, task in {"descriptions": plain.updated(descriptions=descriptions), "names": plain}.items()
        for budget in (0, 100)
    }


def pairs(name, seed):
    task = load_task(name)
    pool, test = draw(read_rows(task, "train")[:800], 800, seed), read_rows(task, "test")[:300]
    start = unlabelled(task, pool, seed)
    return {f"{model}, 100": accuracy(fit(model, start, pool[:100]), test) for model in ("hybrid", "knn")}


#: Each part's sets, and the rows whose gap is given. banking77's classes are too small to fill a skewed pool.
PARTS = {
    shuffled: (SIX_TASKS, [("hybrid, random", "knn, random"), ("hybrid, adaptive", "knn, auto")]),
    skewed: (
        SIX_TASKS[:5],
        [
            (f"hybrid, {ours}, 100, {metric}", f"knn, {theirs}, 100, {metric}")
            for ours, theirs in (("random", "random"), ("adaptive", "auto"))
            for metric in ("accuracy", "macro-F1")
        ],
    ),
    described: (SIX_TASKS[:5], [(f"descriptions, {budget}", f"names, {budget}") for budget in (0, 100)]),
    pairs: (["mrpc", "rte", "mnli"], [("hybrid, 100", "knn, 100")]),
}


def report(part, names, gaps):
    scores = defaultdict(lambda: np.zeros((len(names), len(SEEDS))))
    for position, name in enumerate(names):
        for seed in SEEDS:
            for setting, score in part(name, seed).items():
                scores[setting][position, seed] = score
    print(f"\n| {part.__name__} | {' | '.join(names)} | Mean |")
    for setting, values in scores.items():
        print(f"| {setting} | {' | '.join(f'{v:.1f}' for v in [*values.mean(axis=1), values.mean()])} |")
    for one, other in gaps:
        by_seed = (scores[one] - scores[other]).mean(axis=0)
        mean, margin = by_seed.mean(), t.ppf(0.975, len(SEEDS) - 1) * by_seed.std(ddof=1) / len(SEEDS) ** 0.5
        print(f"{one} less {other}: {mean:+.1f} ({mean - margin:+.1f} to {mean + margin:+.1f})", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    for part, (names, gaps) in PARTS.items():
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            report(part, names, gaps)
