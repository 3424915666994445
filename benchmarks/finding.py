"""Hunts for a rare class, the estimate of how many are left, and candidates for a new class."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

import icl
from benchmarks import sets
from benchmarks.measuring import size
from benchmarks.results import print_row, stored
from benchmarks.samples import draw, unlabelled
from benchmarks.trials import Trials
from icl.bank.quality.clusters import unfit_rows
from icl.bank.quality.finding import rough_count
from icl.learners.hybrid.names import class_directions
from icl.selection.find import Find
from icl.selection.loop import initial_state, propose

#: These showed the need for random picks, and had a say in how soon those start.
TARGETS = size(
    [("sms_spam", "spam"), ("counterfactual", "counterfactual"), ("counterfactual", "described")],
    [("sms_spam", "spam")],
)
#: A model wrote it. The class `described` is `counterfactual` with this description.
DESCRIPTION = "I wish it had been different. It would have been better if it were otherwise."
#: The constants were chosen on the training rows of these.
OTHERS = size(
    [
        ("trec", "ENTY"),
        ("trec", "LOC"),
        ("sst5", "very negative"),
        ("sst5", "very positive"),
        ("customer_reviews", "negative"),
        ("politeness_llm", "impolite"),
        ("scicite", "method"),
        ("scicite", "result comparison"),
        ("tweet_offensive", "offensive"),
        ("ag_news", "Business"),
        ("dbpedia", "Athlete"),
        ("yahoo_answers", "Business & Finance"),
    ],
    [],
)
WITHOUT_TOPICS = ["banking77", "sst5", "customer_reviews", "sms_spam", "scicite", "tweet_offensive"]
FALSE_ALARMS = ["Listed: random labels", "with a tenth skipped", "adaptive's picks", "a hunt's labels"]
LABELS, ROUNDS, DRAWS = size(100, 30), size((10, 50), (15,)), size(5, 1)
trials = cache(Trials)


def hunts():
    """How many of a class at 4% are found, and how far off the rough count of the rest is."""
    print_row("Set", "Class", "In the pool", *(f"Found, in rounds of {step}" for step in ROUNDS), "By chance")
    counts = []
    for name, label in TARGETS + OTHERS:
        seeds = range(DRAWS if (name, label) in TARGETS else 1)
        cells = []
        for step in ROUNDS:
            runs = [
                stored(f"finding/{name}-{label}-{step}-{seed}", partial(_hunt, name, label, step, seed))
                for seed in seeds
            ]
            found = [run["found"] for run in runs]
            cells.append(f"{np.mean(found):.0f}" + f" ({min(found)} to {max(found)})" * (len(found) > 1))
            counts += [pair for run in runs for pair in run["left"]]
        print_row(
            name, label, runs[0]["positives"], *cells, round(LABELS * runs[0]["positives"] / runs[0]["rows"])
        )
    rough, true = np.array(counts).reshape(-1, 2).T
    for title, part in (("10 or more", true >= 10), ("under 10", true < 10)):
        if part.any():
            is_close = (rough[part] <= 2 * true[part]) & (rough[part] >= true[part] / 2)
            errors = np.quantile((rough - true)[part], [0.1, 0.5, 0.9]).round()
            print(
                f"With {title} left, in {part.sum()} cases: within a factor of 2 in {is_close.mean():.0%};",
                f"the error is {errors} at 10, 50 and 90%",
            )


def _hunt(name, label, step, seed):
    task, rows = sets._files(name)[:2] if (name, label) in TARGETS else sets.load(name)[:2]
    if label == "described":
        label, task = name, icl.Task(classes=list(task.classes), descriptions={name: DESCRIPTION})
    rows = list({row.example.key: row for row in rows}.values())
    negatives = [row for row in rows if row.output != label][: size(1440, 72)]
    positives = draw([row for row in rows if row.output == label], len(negatives) // 24, seed)
    pool = draw(negatives + positives, None, seed)
    selector, left = Find(label), []
    state = initial_state(unlabelled(task, pool, seed, trials().embedder), selector, None)
    while len(state.labels) < LABELS:
        labels = state.labels | {row: pool[row].output for row in propose(selector, state, step)}
        state = replace(state, labelled=list(labels), labels=labels)
        found = list(labels.values()).count(label)
        if len(labels) in (LABELS // 2, LABELS) and (rough := rough_count(state, label)) is not None:
            left.append((rough, len(positives) - found))
    return {"found": found, "positives": len(positives), "rows": len(pool), "left": left}


def new_classes():
    """How often a class that the task lacks is listed first, and how often anything is if it lacks none."""
    print_row("Set", "Its texts are skipped", "They came after the labels", *FALSE_ALARMS)
    for name in size(["ag_news", "snips", "dbpedia", "yahoo_answers", "trec", *WITHOUT_TOPICS], ["ag_news"]):
        print_row(name, *stored(f"finding/clusters-{name}", partial(_clusters, name)))


def _clusters(name):
    """A cluster is that of the hidden class if most of its texts are."""
    task, rows, _ = sets.load(name)
    start = unlabelled(task, rows, 0, trials().embedder)
    gold = np.empty(len(start.pool.sample), object)
    gold[start.pool.sample.texts.rows_of([row.example for row in rows])] = [row.output for row in rows]

    def listed(task, fitted, skipped=()):
        examples = ([row.example for row in part] for part in (fitted, skipped))
        return unfit_rows(replace(start, task=task), *examples)

    found, alarms = [], []
    for seed, hidden in enumerate([] if name in WITHOUT_TOPICS else list(task.classes)[: size(7, 1)]):
        others = {label: word for label, word in task.classes.items() if label != hidden}
        smaller, order = icl.Task(classes=others), draw(rows, None, seed)
        skipped = [row for row in order[:LABELS] if row.output == hidden]
        fitted = [row for row in order if row.output != hidden][:LABELS]
        lists = listed(smaller, fitted[: LABELS - len(skipped)], skipped), listed(smaller, fitted)
        found.append([bool(clusters) and np.mean(gold[clusters[0]] == hidden) > 0.5 for clusters in lists])
    cosines = start.pool.vectors @ class_directions(task, start.pool.embedder, start.pool.vectors).T
    for seed in range(size(3, 1)):
        order = draw(rows, LABELS, seed)
        picked = trials().picks(name, "adaptive", seed)[0]
        # What a hunt would label, without its cost.
        hunted = [rows[row] for row in np.argsort(-cosines[:, seed % len(task.classes)])[:LABELS]]
        cases = [order], [order[LABELS // 10 :], order[: LABELS // 10]], [picked], [hunted]
        alarms.append([bool(listed(task, *case)) for case in cases])
    cells = [
        f"{sum(column)} of {len(column)}" for table in (found, alarms) for column in zip(*table, strict=True)
    ]
    return [""] * (6 - len(cells)) + cells
