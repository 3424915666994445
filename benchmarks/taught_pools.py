"""Pools of training rows with a teacher's labels, GPT's or simulated, and people's checks of them."""

from dataclasses import replace

import numpy as np

from benchmarks import sets
from benchmarks.hybrid import LLM_TASKS
from benchmarks.measuring import size
from benchmarks.samples import read_json, read_rows, unlabelled
from benchmarks.trials import Trials
from icl.learners.labelled_set import ModelLabel
from icl.selection.adaptive import Adaptive
from icl.selection.loop import initial_state, propose

POOL_ROWS = {"banking77_llm": 601, "politeness_llm": 1500}


def taught_pool(name, teacher):
    """The `unlabelled` set, its rows, the teacher's label for each, and other training rows to score on."""
    count = size(POOL_ROWS.get(name, 700), 80)
    if name in LLM_TASKS:
        task = LLM_TASKS[name]
        rows = read_rows(task, "train", name)
        others = read_rows(task, "train", "banking77") if name == "banking77_llm" else rows[count:]
    else:
        task, rows, _ = sets.load(name)
        others = rows[count:]
    kept = list({row.example.key: at for at, row in enumerate(rows[:count])}.values())
    pool = [rows[at] for at in kept]
    if teacher == "GPT":
        cells = read_json(name, "train")
        given = [(cells[at]["llm_label"], cells[at].get("llm_confidence")) for at in kept]
    else:
        given = [(label, None) for label in _simulated(teacher, list(task.classes), pool)]
    labels = [ModelLabel(row.example, *answer) for row, answer in zip(pool, given, strict=True)]
    keys = {row.example.key for row in pool}
    others = [row for row in others[: size(1100, 20)] if row.example.key not in keys]
    return unlabelled(task, pool, 0, Trials().embedder), pool, labels, others


def _simulated(teacher, names, rows):
    """A "noisy" one guesses 12% of its labels. A "biased" one also mistakes most of the commonest class."""
    rng, golds = np.random.default_rng(0), np.array([names.index(row.output) for row in rows])
    guesses = rng.random(len(rows)) < (1 if teacher == "useless" else 0.12)
    given = np.where(guesses, rng.integers(len(names), size=len(rows)), golds)
    if teacher == "biased":
        first, second = np.argsort(-np.bincount(golds))[:2]
        given[(golds == first) & (rng.random(len(rows)) < 0.75)] = second
    return [names[number] for number in given]


def with_teacher(start, labels):
    return replace(start, model_labels={"teacher": labels})


def next_checks(taught, pool, labelled, count, excluded=()):
    """The `labelled` rows, and one more round of the default picks."""
    state = initial_state(taught, Adaptive(), None)
    labels = {row: pool[row].output for row in labelled}
    state = replace(state, labelled=labelled, labels=labels, excluded=excluded)
    return [*labelled, *propose(Adaptive(), state, count)]
