"""Whether a promised precision holds or abstains on texts from elsewhere, and how often a recall holds."""

import time
import warnings
from dataclasses import replace
from functools import cache, partial

import numpy as np

import icl
from benchmarks import sets
from benchmarks.measuring import size, timed
from benchmarks.results import print_row, stored
from benchmarks.samples import pick, predict, unlabelled
from benchmarks.trials import Trials
from icl.embedding.sample import text_hashes
from icl.learners.holdout import Batches, Holdout
from icl.learners.recall import ClassScores, RecallTarget
from icl.learners.validated import fit_predictor
from icl.metrics.thresholds import PrecisionTarget

TARGET = size(PrecisionTarget(0.95, 0.9), PrecisionTarget(0.6, 0.6))
SEEDS = range(size(3, 1))
HOLDOUT_ROWS, LABELS, ADDED_ROWS = size((200, 100, 300), (20, 8, 20))
FOREIGN = size([name for name in sets.ALL_SETS if name != "sms_spam"], ["trec"])
_trials = cache(Trials)


def shifted():
    """From sms_spam to each other set, whose texts are all not spam. Percentages, as means over the seeds."""
    print_row("Queries", "Pool", "Unusual", "Wrong, plain", "Answered", "Wrong", "Wrong, worst seed")
    for name in "sms_spam", *FOREIGN:
        for case in ("as it was", "extended", "extended and held out")[: 1 if name == "sms_spam" else 3]:
            # Each extended pool costs a fit.
            seeds = SEEDS if case == "as it was" else SEEDS[:1]
            figures = np.array(
                [stored(f"drift/{name}-{case}-{seed}", partial(_shifted, name, case, seed)) for seed in seeds]
            )
            print_row(name, case, *100 * figures.mean(axis=0), 100 * figures[:, -1].max())


def _shifted(name, case, seed):
    predictor = _spam_model(seed) if case == "as it was" else _extended(name, seed, case != "extended")
    rows = sets.load(name)[2] if name == "sms_spam" else _not_spam(sets.load(name)[2])
    with warnings.catch_warnings(action="ignore", category=icl.Notice):
        made = predictor.with_precision(TARGET).predict([row.example for row in rows])
    is_wrong = np.array(
        [(one.output or one.best_guess) != row.output for one, row in zip(made, rows, strict=True)]
    )
    is_answered = np.array([one.status == "ok" for one in made])
    return [
        np.mean(flags)
        for flags in ([one.unusual for one in made], is_wrong, is_answered, is_wrong & is_answered)
    ]


@cache
def _spam_labels(seed):
    """The pool, its hold-out, and the picks from the rest."""
    task, rows, _ = sets.load("sms_spam")
    pool = _distinct(sets.draw_pool(rows, seed))
    rest = pool[HOLDOUT_ROWS:]
    return (
        pool,
        pool[:HOLDOUT_ROWS],
        pick("adaptive", unlabelled(task, rest, seed, _trials().embedder), rest, LABELS),
    )


@cache
def _spam_model(seed):
    return _fitted(*_spam_labels(seed), Batches())


def _extended(name, seed, is_held_out):
    """The other set's training rows join the pool. No demonstration is among them."""
    pool, held_out, labels = _spam_labels(seed)
    added = _distinct(_not_spam(sets.load(name)[1][:ADDED_ROWS]))
    hashes = text_hashes([row.example for row in pool + added])
    order = np.argsort(hashes)
    batches = Batches(hashes[order], (order >= len(pool)).astype(np.intp))
    more = added[: len(added) * HOLDOUT_ROWS // len(pool)] if is_held_out else []
    return _fitted(pool + added, held_out + more, labels, batches)


def _fitted(pool, held_out, labels, batches):
    start = unlabelled(sets.load("sms_spam")[0], pool, 0, _trials().embedder)
    holdout = Holdout([(row.example, row.output) for row in held_out], batches=batches)
    labelled = replace(start, demonstrations=labels)
    return fit_predictor("hybrid", {}, labelled, holdout=holdout, sample=start.pool.sample.texts)


def _not_spam(rows):
    (label,) = set(sets.load("sms_spam")[0].classes) - {"spam"}
    return [icl.Demonstration(icl.Example("", {"text": row.example.text}), label) for row in rows]


def _distinct(rows):
    return list({row.example.key: row for row in rows}.values())


def cost():
    """The processor time that `unusual` takes, on texts whose vectors are cached."""

    def measure():
        predictor = _fitted(*_spam_labels(0), Batches())
        queries = [row.example for row in sets.load("sms_spam")[2]]
        seconds = partial(timed, clock=time.process_time)
        figures = {"ms to fit": 1000 * seconds(lambda: predictor.novelty)[1]}
        for name, model in ("without", predictor.inner), ("with", predictor):
            model.predict(queries)
            figures[f"queries a second {name}"] = len(queries) / seconds(model.predict, queries)[1]
            singly = sum(seconds(model.predict, [query])[1] for query in queries[:100])
            figures[f"ms for a lone query {name}"] = 1000 * singly / len(queries[:100])
        return figures

    for name, value in stored("drift/cost", measure).items():
        print_row(name, value)


def recall():
    """A recall of 0.9 for each set's rarest class, at a confidence of 0.9, over hold-outs of 300 rows."""
    print_row("Set", "Class", "Draws with enough rows", "It holds", "Recall", "Precision")
    for name in size(
        ["sms_spam", "counterfactual", "tweet_offensive", "customer_reviews", "ag_news"], ["sms_spam"]
    ):
        print_row(name, *stored(f"drift/recall-{name}", partial(_recall, name)))


def _recall(name):
    """Hold-outs are drawn with replacement from the rows that have no label, so the truth is known."""
    task, _, test = sets.load(name)
    start, pool = _trials().start(name, 0)
    rows = pool[LABELS:] + test
    made = predict(fit_predictor("hybrid", {}, replace(start, demonstrations=pool[:LABELS])), rows)
    scores = ClassScores.of(task, made, [row.output for row in rows])
    column = int(scores.is_gold.sum(axis=0).argmin())
    label, is_gold = list(task.classes)[column], scores.is_gold[:, column]
    target, figures = RecallTarget({label: 0.9}, 0.9), []
    for seed in range(size(1000, 5)):
        drawn = np.random.default_rng(seed).integers(len(rows), size=300)
        try:
            cutoff = ClassScores(*(part[drawn] for part in vars(scores).values())).cutoff(task, label, target)
        except icl.IclError:
            continue
        is_given = scores.probabilities[:, column] >= cutoff.threshold
        figures.append([is_given[is_gold].mean() >= 0.9, is_given[is_gold].mean(), is_gold[is_given].mean()])
    return [label, len(figures), *(100 * np.mean(figures, axis=0) if figures else [])]
