"""The accuracy of `hybrid` and `adaptive` where their assumptions fail, and with a language model."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

import icl
from benchmarks import samples
from benchmarks.measuring import size
from benchmarks.results import (
    over_rows,
    over_trials,
    print_row,
)
from benchmarks.samples import (
    DISTILGPT2,
    PLAIN,
    SIX_TASKS,
    draw,
    fit,
    percent_right,
    pick,
    predict,
    read_json,
    read_rows,
    unlabelled,
)
from icl.core.yaml_reader import read_yaml
from icl.tasks.loading import load_task

SEEDS = range(size(3, 2))
POOL_ROWS, TEST_ROWS = size(3000, 120), 1000


def _pool_and_test(task, seed):
    return draw(read_rows(task, "train"), POOL_ROWS, seed), read_rows(task, "test")[:TEST_ROWS]


# Where the assumptions fail


def shuffled():
    compared = [("hybrid, random", "knn, random"), ("hybrid, adaptive", "knn, auto")]
    _print_trials(_shuffled_trial, SIX_TASKS, compared)


def skewed():
    compared = [
        (f"hybrid, {ours}, 100, {metric}", f"knn, {theirs}, 100, {metric}")
        for ours, theirs in (("random", "random"), ("adaptive", "auto"))
        for metric in ("accuracy", "macro-F1")
    ]
    # banking77's classes are too small to fill a skewed pool.
    _print_trials(_skewed_trial, SIX_TASKS[:5], compared)


def described():
    compared = [(f"descriptions, {budget}", f"names, {budget}") for budget in (0, 100)]
    _print_trials(_described_trial, SIX_TASKS[:5], compared)


def pairs():
    _print_trials(_pairs_trial, size(["mrpc", "rte", "mnli"], ["mrpc"]), [("hybrid", "knn")])


def _print_trials(trial, names, compared):
    """Intervals are over the seeds' means of the sets."""
    scores = defaultdict(lambda: np.zeros((len(names), len(SEEDS))))
    for position, name in enumerate(names):
        for seed in SEEDS:
            for setting, score in trial(load_task(name), seed).items():
                scores[setting][position, seed] = score
    print_row("", *names, "Mean")
    for setting, values in scores.items():
        print_row(setting, *values.mean(axis=1), values.mean())
    for one, other in compared:
        print(f"{one} less {other}:", over_trials((scores[one] - scores[other]).mean(axis=0)))


def _shuffled_trial(task, seed):
    order = [str(label) for label in np.random.default_rng(seed).permutation(list(task.classes))]
    # A cycle, so that no class keeps its name.
    wrong = dict(zip(order, order[1:] + order[:1], strict=True))
    pool, test = (
        [replace(row, output=wrong[row.output]) for row in rows] for rows in _pool_and_test(task, seed)
    )
    start = unlabelled(task, pool, seed)
    predictors = {
        "hybrid, random": fit("hybrid", start, pool[:100]),
        "knn, random": fit("knn", start, pool[:100], smooth=True),
        "hybrid, adaptive": fit("hybrid", start, pick("adaptive", start, pool, 100)),
        "knn, auto": fit("knn", start, pick("auto", start, pool, 100), smooth=True),
    }
    return {setting: samples.accuracy(predictor, test) for setting, predictor in predictors.items()}


def _with_majority(rows, majority, count, seed):
    """Up to `count` rows, of which 90% have the class `majority`."""
    large = draw([row for row in rows if row.output == majority], count * 9 // 10, seed)
    others = draw([row for row in rows if row.output != majority], len(large) // 9, seed)
    return draw(large + others, count, seed)


def _fit_plain(model, start, labels):
    return fit(model, start, labels, **({"smooth": False} if model == "knn" else {}))


def _skewed_trial(task, seed):
    train = read_rows(task, "train")
    common = [label for label in task.classes if sum(row.output == label for row in train) >= size(400, 55)]
    majority = str(np.random.default_rng(0).permutation(common)[seed])
    pool = _with_majority(train, majority, POOL_ROWS, seed)
    test = _with_majority(read_rows(task, "test"), majority, TEST_ROWS, seed)
    start, golds, scores = unlabelled(task, pool, seed), [row.output for row in test], {}
    adaptive = pick("adaptive", start, pool, 100)
    settings = {(0, "hybrid", "none"): []}
    for budget in 18, 100:
        settings |= {(budget, model, "random"): pool[:budget] for model in ("hybrid", "knn")}
        settings[budget, "hybrid", "adaptive"] = adaptive[:budget]
        settings[budget, "knn", "auto"] = pick("auto", start, pool, budget)
    for (budget, model, method), labels in settings.items():
        predictions = predict(_fit_plain(model, start, labels), test)
        outputs = [prediction.output for prediction in predictions]
        scores[f"{model}, {method}, {budget}, accuracy"] = percent_right(predictions, test).mean()
        scores[f"{model}, {method}, {budget}, macro-F1"] = 100 * f1_score(golds, outputs, average="macro")
    return scores


def _described_trial(task, seed):
    descriptions = read_yaml(Path(__file__).with_name("descriptions.yaml"))[task.name]
    pool, test = _pool_and_test(task, seed)
    start = unlabelled(task, pool, seed)
    starts = {"descriptions": replace(start, task=task.updated(descriptions=descriptions)), "names": start}
    return {
        f"{kind}, {budget}": samples.accuracy(fit("hybrid", starts[kind], pool[:budget]), test)
        for kind in starts
        for budget in (0, 100)
    }


def _pairs_trial(task, seed):
    pool, test = draw(read_rows(task, "train")[: size(800, 30)], 800, seed), read_rows(task, "test")[:300]
    start = unlabelled(task, pool, seed)
    return {
        model: samples.accuracy(_fit_plain(model, start, pool[:100]), test) for model in ("hybrid", "knn")
    }


# With a language model

LLM_TASKS = {
    "banking77_llm": load_task("banking77").updated(inputs=["text"], output="label"),
    "politeness_llm": icl.Task(classes=["polite", "impolite"]),
}


class _Replay(icl.Learner):
    """Returns the label that GPT gave each text. It has no probabilities."""

    def __init__(self, name):
        rows = read_json(name, "train") + read_json(name, "test")
        task = LLM_TASKS[name]
        self.replies = {task.example(row).key: task.output_type.find_class(row["llm_label"]) for row in rows}

    def fit(self, labelled):
        return _Replaying(labelled, self.replies)


class _Replaying(icl.Predictor):
    def __init__(self, labelled, replies):
        super().__init__(labelled)
        self.replies = replies

    def answer(self, queries, left_out):
        outputs = [self.replies[query.key] for query in queries]
        return [icl.Prediction(output, "ok" if output else "invalid", reply="") for output in outputs]


def llm_replayed():
    for name in LLM_TASKS:
        _compare_with_llm(name, _Replay(name), SEEDS, 1500)


def llm_local():
    for name in size(LLM_TASKS, ["politeness_llm"]):
        _compare_with_llm(name, icl.FewShot(DISTILGPT2, max_context=160, **PLAIN), [0], size(200, 4))


def _compare_with_llm(name, llm, seeds, test_rows):
    task = LLM_TASKS[name]
    train, test = read_rows(task, "train", name), read_rows(task, "test", name)[:test_rows]
    right, asked = defaultdict(list), []
    for seed in seeds:
        pool = draw(train, min(size(3000, 16), len(train) * 9 // 10), seed)
        start = unlabelled(task, pool, seed)
        labels = pick("adaptive", start, pool, size(100, 8))
        predictors = {
            "language model": fit(llm, start, labels),
            "embeddings": fit("hybrid", start, labels),
            "both": fit("hybrid", start, labels, llm=llm),
            "half": fit("hybrid", start, labels, llm=llm, llm_share=0.5),
        }
        predictions = {setting: predict(predictor, test) for setting, predictor in predictors.items()}
        for setting, made in predictions.items():
            right[setting].append(percent_right(made, test))
        asked.append(
            np.mean([one.reply is not None or one.prompt is not None for one in predictions["half"]])
        )
    by_row = {setting: np.mean(trials, axis=0) for setting, trials in right.items()}
    better = max(by_row["language model"], by_row["embeddings"], key=np.mean)
    print(f"{name}: llm_share=0.5 asked about {np.mean(asked):.0%} of {len(test)} rows")
    for setting, rows in by_row.items():
        print(f"  {setting}: {rows.mean():.1f}, {over_rows([rows - better])}")
