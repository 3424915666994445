"""Labelled rows of the data sets, and models fitted to them outside a study."""

import gzip
import json
from pathlib import Path

import numpy as np

import icl
from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner
from icl.selection.loop import initial_state, selection_rounds
from icl.selection.registry import load_selector

DATA = Path(__file__).absolute().parent / "data"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SIX_TASKS = ["trec", "ag_news", "sst5", "dbpedia", "yahoo_answers", "banking77"]
EMBEDDER = Embedder(MINILM)


def read_json(name, split):
    with gzip.open(DATA / name / f"{split}.jsonl.gz") as file:
        return list(map(json.loads, file))


def read_rows(task, split, name=None):
    """Each row as a demonstration."""
    rows = []
    for number, cells in enumerate(read_json(name or task.name, split)):
        example = icl.Example(str(number), task.example(cells).fields)
        rows.append(icl.Demonstration(example, task.output_type.read_cell(str(cells[task.output]), example)))
    return rows


def draw(rows, count, seed):
    return [rows[row] for row in np.random.default_rng(seed).permutation(len(rows))[:count]]


def unlabelled(task, rows, seed=0, embedder=EMBEDDER):
    return LabelledSet(task, TextPool([row.example for row in rows], embedder), (), seed)


def pick(method, start, rows, count):
    """The rows that a method picks in a study. `start` is their `unlabelled` set."""
    selector = load_selector(method)
    gold = [row.output for row in rows]
    rounds = selection_rounds(selector, initial_state(start, selector, None), count, gold_labels=gold)
    return [rows[row] for picked in rounds for row in picked]


def fit(model, start, labels, **settings):
    learner = load_learner(model, **settings)
    return learner.fit(LabelledSet(start.task, start.pool, labels, start.seed))


def predict(predictor, rows):
    return predictor.predict([row.example for row in rows], leave_out_same=True)


def percent_right(predictions, rows):
    """100 for each row that is right, and 0 for each that is not."""
    return np.array([100.0 * (one.output == row.output) for one, row in zip(predictions, rows, strict=True)])
