"""The accuracy of `hybrid` and `adaptive`: on six sets, where their assumptions fail, and beside others."""

import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

import icl
from benchmarks import samples
from benchmarks.measuring import scratch, size, timed
from benchmarks.results import (
    over_rows,
    over_trials,
    predictions_of,
    print_row,
    read_study,
    reported,
    run_study,
    stored,
)
from benchmarks.samples import (
    DISTILGPT2,
    MINILM,
    MPNET,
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
from icl.metrics.savings import labels_to_reach
from icl.tasks.loading import load_task

SEEDS = range(size(3, 2))
POOL_ROWS, TEST_ROWS = size(3000, 120), 1000


def _pool_and_test(task, seed):
    return draw(read_rows(task, "train"), POOL_ROWS, seed), read_rows(task, "test")[:TEST_ROWS]


# Studies


def accuracy():
    study = read_study("hybrid")
    results = run_study(study, "hybrid")
    scores = _print_scores(results)
    _print_calibration(results)
    only_random = study | {"methods": ["random"], "budgets": size([18, 50, 100, 200, 400], [18, 100])}
    by_setting = _accuracies(run_study(only_random, "hybrid_random").scores)
    curve = {budget: row["mean"] for (budget, *_, task), row in by_setting.items() if task == "mean"}
    print("Random labels:", {budget: round(100 * score, 1) for budget, score in curve.items()})
    for budget in 18, 100:
        score = scores[budget, "hybrid", "adaptive", "mean"]["mean"]
        print(f"{budget} adaptive labels are worth", *labels_to_reach(score, curve), "random ones")


def mpnet():
    tasks = [
        {
            "task": name,
            "data": {"train": read_json(name, "train")[:1500], "test": read_json(name, "test")[:500]},
        }
        for name in SIX_TASKS
    ]
    changes = {
        "tasks": tasks,
        "embedder": size(MPNET, MINILM),
        "pool_size": 1400,
        "test_size": 500,
        "seeds": [0, 1, 2],
        "methods": ["random", "adaptive", "auto"],
        "models": ["hybrid", {"model": "knn", "smooth": True}],
    }
    _print_scores(run_study(read_study("hybrid") | changes, "hybrid_mpnet"))


def _accuracies(rows):
    return {
        (row["budget"], row["model"], row["method"], row["task"]): row
        for row in rows
        if row["metric"] == "accuracy"
    }


def _print_scores(results):
    scores, differences = _accuracies(results.scores), _accuracies(results.comparisons)
    tasks = list(dict.fromkeys(task for *_, task in scores if task != "mean"))
    print_row("Labels", "Model", "Method", *tasks, "Mean", "Difference from random")
    for (*setting, task), mean in scores.items():
        if task == "mean":
            by_task = [100 * scores[*setting, name]["mean"] for name in tasks]
            difference = differences.get((*setting, task))
            print_row(*setting, *by_task, reported(mean, "mean"), difference and reported(difference, "gap"))
            if difference:
                print("  on a new task:", reported(difference, "gap", "new_task_"))
                print("  by task:", *(reported(differences[*setting, name], "gap") for name in tasks))
    return scores


def _calibration_error(rows):
    """The mean difference between confidence and accuracy, over ten bins of equal width."""
    confidences = np.array([max(row["probabilities"].values()) for row in rows])
    errors = confidences - [row["output"] == row["gold"] for row in rows]
    return 100 * np.abs(np.bincount(np.minimum(confidences * 10, 9).astype(int), errors)).sum() / len(rows)


def _print_calibration(results):
    errors = defaultdict(lambda: defaultdict(list))
    for cell in results.cells:
        if cell["method"] in ("zero-shot", "random", "adaptive"):
            error = _calibration_error(predictions_of(results, cell))
            errors[cell["budget"], cell["method"]][cell["task"]].append(error)
    for setting, by_task in errors.items():
        means = {name: np.mean(values) for name, values in by_task.items()}
        means["mean"] = np.mean(list(means.values()))
        print("Calibration error", setting, *(f"{name} {value:.1f}" for name, value in means.items()))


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


# Beside SetFit


def setfit(only=SIX_TASKS):
    """Both have the same embedder, random labels and test rows."""
    print_row("Labels", "Model", *only, "Mean", "Processor seconds")
    for budget in size([100, 0], [2]):
        results = {"SetFit": [], "hybrid": []}
        for name in only:
            task = load_task(name)
            pool, test = _pool_and_test(task, 0)
            labels = pool[:budget]
            results["SetFit"].append(stored(f"setfit/{name}-{budget}", partial(_setfit, task, labels, test)))
            results["hybrid"].append(_hybrid(task, pool, labels, test))
        for model, by_set in results.items():
            accuracies = [np.mean(result["right"]) for result in by_set]
            seconds = np.mean([result["seconds"] for result in by_set])
            print_row(budget, model, *accuracies, np.mean(accuracies), seconds)
        both = zip(results["hybrid"], results["SetFit"], strict=True)
        differences = [np.subtract(ours["right"], theirs["right"]) for ours, theirs in both]
        print("hybrid less SetFit, over test rows:", over_rows(differences))


def _setfit(task, labels, test):
    """It has its paper's recipe: 20 pairs of each kind for each example, one epoch, and batches of 16.

    Its examples from the classes' words are 8 a class with no labels, as in its guide, and else its default.
    """
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments, get_templated_dataset

    classes = list(task.classes)
    columns = {
        "text": [row.example.text for row in labels],
        "label": [classes.index(row.output) for row in labels],
    }
    dataset = get_templated_dataset(
        Dataset.from_dict(columns) if labels else None,
        candidate_labels=list(task.classes.values()),
        sample_size=2 if labels else 8,
    )
    model = SetFitModel.from_pretrained(MINILM)
    with scratch() as folder:
        arguments = TrainingArguments(
            str(folder),
            num_iterations=size(20, 1),
            report_to="none",
            save_strategy="no",
            show_progress_bar=False,
        )
        trainer = Trainer(model=model, args=arguments, train_dataset=dataset)
        _, seconds = timed(trainer.train, clock=time.process_time)
    numbers = model.predict([row.example.text for row in test]).tolist()
    right = [100.0 * (classes[number] == row.output) for number, row in zip(numbers, test, strict=True)]
    return {"right": right, "seconds": seconds}


def _hybrid(task, pool, labels, test):
    start = unlabelled(task, pool)
    _ = start.pool.vectors
    predictor, seconds = timed(fit, "hybrid", start, labels, clock=time.process_time)
    return {"right": percent_right(predict(predictor, test), test), "seconds": seconds}
