"""A student that learns from a model's labels and from 100 of people's, beside each source alone.

The constants were chosen on training rows of banking77_llm, politeness_llm, trec and ag_news.
"""

import resource
import time
from dataclasses import replace
from functools import cache, partial

import numpy as np

import icl
from benchmarks import sets
from benchmarks.hybrid import LLM_TASKS
from benchmarks.measuring import size, timed
from benchmarks.prompting import tagging_task
from benchmarks.results import over_rows, print_row, stored
from benchmarks.samples import (
    DISTILGPT2,
    PLAIN,
    cpu_dtype,
    draw,
    fit,
    numbered_copies,
    percent_right,
    pick,
    predict,
    read_json,
    read_rows,
    unlabelled,
)
from benchmarks.scale import NoisyCopies
from benchmarks.trials import Trials
from icl.embedding.embedder import Embedder
from icl.learners.labelled_set import ModelLabel
from icl.learners.scoring import Scoring

LABELS, SEEDS = size(100, 8), range(size(3, 1))
SOURCES = "model", "people", "both"
trials = cache(Trials)


def _trial(task, pool, labels, test, seed, model="hybrid"):
    """The test rows that each of the `SOURCES` gets right, and the checks' errors over the pool's."""
    start = unlabelled(task, pool, seed, trials().embedder)
    taught = replace(start, model_labels={"teacher": [labels[row.example.id] for row in pool]})
    checks = pick("adaptive", taught, pool, LABELS)
    fits = (taught, []), (start, pick("adaptive", start, pool, LABELS)), (taught, checks)
    result = {
        source: percent_right(predict(fit(model, *given), test), test).tolist()
        for source, given in zip(SOURCES, fits, strict=True)
    }
    found, in_all = (
        np.mean([labels[row.example.id].output != row.output for row in rows]) for rows in (checks, pool)
    )
    return result | {"errors": found / in_all if in_all else 1.0}


def _heading():
    titles = "Its labels alone", "People's alone", "Both", "Against the better", "Errors among the checks"
    print_row("Set", "Teacher", *titles)


def _print(name, teacher, results):
    right = {source: np.mean([one[source] for one in results], axis=0) for source in SOURCES}
    difference = right["both"] - max(right["model"], right["people"], key=np.mean)
    errors = f"{np.mean([one['errors'] for one in results]):.2f}"
    print_row(name, teacher, *(rows.mean() for rows in right.values()), over_rows([difference]), errors)


def _replay(name, seed, model="hybrid"):
    task = LLM_TASKS[name]
    rows, test = (read_rows(task, split, name) for split in ("train", "test"))
    labels = {
        row.example.id: ModelLabel(row.example, cells["llm_label"], cells.get("llm_confidence"))
        for row, cells in zip(rows, read_json(name, "train"), strict=True)
    }
    trial = partial(_trial, task, draw(rows, size(2000, 60), seed), labels, test, seed, model)
    return stored(f"teaching/{name}-{model}-{seed}", trial)


def replayed():
    """GPT's stored labels."""
    _heading()
    for name in LLM_TASKS:
        gpt = 100 * np.mean([row["llm_label"] == row["label"] for row in read_json(name, "test")])
        _print(name, gpt, [_replay(name, seed) for seed in SEEDS])


def tuned():
    _heading()
    for model in "hybrid", "tuned":
        _print("politeness_llm", model, [_replay("politeness_llm", 0, model)])


def real_teacher():
    """Flan-T5-base with no demonstrations, on sets that had no say in the constants."""
    _heading()
    for name in size(["customer_reviews", "snips", "scicite"], ["snips"]):
        task, rows, test = sets.load(name)
        outputs = stored(f"teaching/{name}-flan", partial(_zero_shot, task, rows + test))
        labels = {
            row.example.id: ModelLabel(row.example, *one) for row, one in zip(rows, outputs, strict=False)
        }
        right = [output == row.output for (output, _), row in zip(outputs[len(rows) :], test, strict=True)]
        results = [
            stored(
                f"teaching/{name}-{seed}",
                partial(_trial, task, sets.draw_pool(rows, seed), labels, test, seed),
            )
            for seed in SEEDS
        ]
        _print(name, 100 * np.mean(right), results)


def _zero_shot(task, rows):
    asked = task.updated(instruction=f"Which fits the text best: {', '.join(task.classes)}?")
    model = size("hf:google/flan-t5-base", DISTILGPT2)
    predictor = fit(model, unlabelled(asked, rows, 0, trials().embedder), [], dtype=cpu_dtype(), **PLAIN)
    return [(one.output, one.probability) for one in predict(predictor, rows)]


def simulated():
    """Each teacher but the first is wrong at random on a tenth of the texts, besides its bias."""
    _heading()
    for name in size(["snips", "scicite", "sst5", "tweet_offensive"], ["snips"]):
        task, rows, test = sets.load(name)
        for kind in "right", "noisy", "confuses two classes", "wrong on one topic", "useless", "reversed":

            def trial(seed, kind=kind, task=task, rows=rows, test=test):
                pool = sets.draw_pool(rows, seed)
                return _trial(task, pool, _simulate(kind, task, pool, seed), test, seed)

            _print(
                name, kind, [stored(f"teaching/{name}-{kind}-{seed}", partial(trial, seed)) for seed in SEEDS]
            )


def _simulate(kind, task, pool, seed):
    names, rng = list(task.classes), np.random.default_rng(seed)
    gold = np.array([names.index(row.output) for row in pool])
    is_random = rng.random(len(pool)) < {"right": 0, "useless": 1}.get(kind, 0.1)
    given, (first, second, *_) = (
        np.where(is_random, rng.integers(len(names), size=len(pool)), gold),
        np.argsort(-np.bincount(gold)),
    )
    if kind == "confuses two classes":
        given[(gold == first) & (rng.random(len(pool)) < 0.6)] = second
    elif kind == "wrong on one topic":
        vectors = unlabelled(task, pool, seed, trials().embedder).pool.vectors
        given[np.argsort(-vectors @ vectors[0])[: len(pool) // 4]] = second
    elif kind == "reversed":
        given = (given + 1) % len(names)
    return {row.example.id: ModelLabel(row.example, names[one]) for row, one in zip(pool, given, strict=True)}


def tags():
    """Micro-F1 on nlupp. Each teacher misses a fifth of the tags, and two give some or all at random."""
    task, rng = icl.Task(**tagging_task()), np.random.default_rng(0)
    pool, test = read_rows(task, "train")[:1000], read_rows(task, "test")
    start, others = unlabelled(task, pool, 0, trials().embedder), draw(pool, None, 1)
    print_row("Teacher", "Its labels alone", "People's alone", "Both")
    own = pick("adaptive", start, pool, LABELS)
    for kind, shuffled in ("noisy", []), ("half useless", list(task.classes)[::2]), ("useless", task.classes):
        labels = [
            ModelLabel(
                row.example,
                [
                    tag
                    for tag in task.classes
                    if tag in (other if tag in shuffled else row).output and rng.random() > 0.2
                ],
            )
            for row, other in zip(pool, others, strict=True)
        ]
        taught = replace(start, model_labels={"teacher": labels})
        fits = (taught, []), (start, own), (taught, pick("adaptive", taught, pool, LABELS))
        outputs = ([one.output for one in predict(fit("hybrid", *given), test)] for given in fits)
        scorings = (Scoring(task, one, [row.output for row in test]) for one in outputs)
        print_row(kind, *(100 * one.score("micro_f1")["value"] for one in scorings))


def large():
    """50,000 labels, on banking77's texts with a number added and noise on their vectors. Run it alone."""
    task = LLM_TASKS["banking77_llm"]
    rows = read_rows(task, "train", "banking77")[:1100]
    pool = numbered_copies(rows, 0, size(50_000, 400))
    start = unlabelled(task, pool, embedder=Embedder(NoisyCopies()))
    start.pool.mean = start.pool.embedder.embed([row.example.text for row in pool[:10_000]]).mean(axis=0)
    taught = replace(start, model_labels={"teacher": [ModelLabel(row.example, row.output) for row in pool]})
    for title, labels in ("The first fit", LABELS), ("After more of people's labels", 2 * LABELS):
        began = time.process_time()
        seconds = timed(fit, "hybrid", taught, pool[:labels])[1]
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{title}: {seconds:.1f} s, {time.process_time() - began:.1f} processor s, {gigabytes:.2f} GB")
