"""Hunts for a rare class, the estimate of how many are left, and candidates for a new class."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from benchmarks import sets
from benchmarks.measuring import size
from benchmarks.results import print_row, stored
from benchmarks.samples import draw, unlabelled
from benchmarks.trials import Trials
from icl.bank.quality.finding import rough_count
from icl.selection.find import Find
from icl.selection.loop import initial_state, propose

#: Nothing but the need to explore was learnt from these.
TARGETS = size([("sms_spam", "spam"), ("counterfactual", "counterfactual")], [("sms_spam", "spam")])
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
            print(
                f"With {title} left, in {part.sum()} cases: within a factor of 2 in {is_close.mean():.0%};",
                f"the error is {np.quantile((rough - true)[part], [0.1, 0.5, 0.9]).round()} at 10, 50 and 90%",
            )


def _hunt(name, label, step, seed):
    task, rows = sets._files(name)[:2] if (name, label) in TARGETS else sets.load(name)[:2]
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
