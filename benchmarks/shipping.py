"""What a bank says before it is shipped: precision, suspects, agreement, and the gain from more labels.

Name the parts to run as arguments.
"""

import sys
import tempfile
import warnings
from collections import defaultdict

import numpy as np
from nltk.metrics.agreement import AnnotationTask
from samples import (
    DATA,
    MINILM,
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

import icl
from icl.learners.abstention import AnswerScorer, Evidence, are_right, learn_rule
from icl.metrics.thresholds import PrecisionTarget
from icl.tasks.loading import load_task

FOLDER = tempfile.TemporaryDirectory()
TARGET = PrecisionTarget(0.9, 0.9)


def new_bank(pool, **settings):
    return icl.Bank.create(tempfile.mkdtemp(dir=FOLDER.name), pool, embedder=MINILM, **settings)


def precision():
    """Each hold-out is 200 of the pool's unlabelled rows. The test rows stand for the truth."""
    for name in "banking77", "trec", "ag_news":
        task = load_task(name)
        test, shares, misses = read_rows(task, "test"), defaultdict(list), []
        for seed in range(5):
            pool = draw(read_rows(task, "train"), 3000, seed)
            start = unlabelled(task, pool, seed)
            labels = pick("adaptive", start, pool, 100)
            predictor, rest = fit("hybrid", start, labels), [row for row in pool if row not in labels]
            scorer = AnswerScorer(predictor, predictor._labelled_set)

            def judged(rows, predictor=predictor, scorer=scorer):
                predictions = predict(predictor, rows)
                evidence = scorer.evidence([row.example for row in rows], predictions)
                return evidence, are_right(predictions, [row.output for row in rows])

            (of_rest, rest_right), (of_test, test_right) = judged(rest), judged(test)
            for number in range(200):
                rows = np.random.default_rng(number).permutation(len(rest))[:200]
                drawn = Evidence(of_rest.is_scored[rows], of_rest.fit[rows], of_rest.reliability[rows])
                answered = of_test.is_answered(learn_rule(drawn, rest_right[rows], TARGET))
                shares[seed].append(answered.mean())
                misses.append(answered.any() and test_right[answered].mean() < TARGET.precision)
        every = np.array(list(shares.values()))
        print(
            f"{name}: answers {every.mean():.1%} (median {np.median(every):.1%}; by pool "
            f"{every.mean(axis=1).round(2)}),",
            f"nothing in {(every == 0).mean():.1%} of the draws, "
            f"and misses the precision in {np.mean(misses):.1%}",
            f"(by pool {np.reshape(misses, (5, -1)).mean(axis=1).round(2)})",
            flush=True,
        )


def out_of_scope():
    train, test = read_json("mattress", "train"), read_json("mattress", "test")
    gold, figures = {row["text"].strip(): row["label"] for row in train}, []
    for seed in range(5):
        bank = new_bank(list(gold), classes=sorted(set(gold.values())))
        for count, options in (100, {"holdout": True}), (50, {}), (50, {}):
            bank.select(count, seed=seed, **options)
            bank.label([gold[example.text] for example in bank.pending])
        predictions = bank.predictor(precision=0.9).predict([row["text"] for row in test])
        answered, foreign = np.array(
            [[one.status == "ok", row["label"] is None] for one, row in zip(predictions, test, strict=True)]
        ).T
        right = are_right(predictions, [row["label"] for row in test])
        figures.append(
            [1 - answered[foreign].mean(), answered[~foreign].mean(), right.sum() / max(answered.sum(), 1)]
        )
    print(
        "mattress: out of scope stopped, in scope answered, precision",
        np.round(figures, 2),
        np.mean(figures, axis=0).round(3),
    )


def agreement():
    votes = read_json("convabuse", "votes")
    bank = new_bank([{"id": row["id"], "text": row["text"]} for row in votes], open_classes=True)
    bank.label(DATA / "convabuse" / "votes.jsonl.gz")
    by_text = defaultdict(set)
    for row in votes:
        by_text[row["id"]].add(row["label"])
    theirs = AnnotationTask([(row["annotator"], row["id"], row["label"]) for row in votes]).alpha()
    expected = {key for key, labels in by_text.items() if len(labels) > 1}
    print(f"convabuse: alpha {bank.status().agreement['alpha']:.10f}, NLTK's {theirs:.10f}")
    print(
        f"  {len(expected)} conflicts, all listed: {expected == {one.example.id for one in bank.conflicts}}"
    )


def suspects():
    task = load_task("banking77")
    for count in 300, 1000, 3000:
        found = []
        for seed in range(3):
            rng, pool = np.random.default_rng(seed), draw(read_rows(task, "train"), 3000, seed)
            labels = {row.example.id: row.output for row in pool[:count]}
            flipped = list(labels)[::10]
            labels |= {
                key: str(rng.choice([name for name in task.classes if name != labels[key]]))
                for key in flipped
            }
            bank = new_bank([row.example for row in pool], task=task)
            bank.label(
                list(
                    {
                        row.example.key: row.example.as_row() | {"label": labels[row.example.id]}
                        for row in pool[:count]
                    }.values()
                )
            )
            found.append(sum(row["id"] in flipped for row in bank.status().suspects[:20]))
        print(
            f"banking77, {count} labels, a tenth flipped: of the first 20 suspects, {found} are flipped",
            flush=True,
        )


def gain():
    """From 100 labels to 200, as `status` expects it from a hold-out of 200, and on the test rows."""
    for name in SIX_TASKS:
        task = load_task(name)
        pool, test = draw(read_rows(task, "train"), 3000, 0), read_rows(task, "test")[:1000]
        gold, scores = {row.example.id: row.output for row in pool}, []
        bank = new_bank([row.example for row in pool], task=task)
        for count, options in (200, {"holdout": True}), (100, {}), (100, {}):
            if scores:
                expected = bank.status().expected_gain
            bank.select(count, **options)
            bank.label([gold[example.id] for example in bank.pending])
            scores.append(percent_right(predict(bank.predictor(), test), test).mean())
        print(
            f"{name}: expected",
            *(f"{100 * expected[key]:.1f}" for key in ("value", "low", "high")),
            f"true {scores[2] - scores[1]:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    for part in precision, out_of_scope, agreement, suspects, gain:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
