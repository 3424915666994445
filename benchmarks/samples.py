"""The data sets' rows, the demo's messages, and models that are fitted outside a study."""

import csv
import gzip
import itertools
import json
import sys
from dataclasses import replace
from functools import cache

import numpy as np

import icl
from benchmarks.measuring import QUICK, ROOT, command, size
from icl.data.rows import cell_text
from icl.demo import STUDY
from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner
from icl.selection.loop import initial_state, selection_rounds
from icl.selection.registry import load_selector

DATA = ROOT / "benchmarks" / "data"
DEMO = STUDY.parent
SIX_TASKS = size(["trec", "ag_news", "sst5", "dbpedia", "yahoo_answers", "banking77"], ["trec", "sst5"])

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "onnx:Xenova/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
DISTILGPT2 = "hf:distilbert/distilgpt2"
#: A language model without post-processing, as in the papers.
PLAIN = {"smooth": False, "calibrate": False, "blend": 0}

#: The floor for a command that embeds with PyTorch.
first_vector = command(
    sys.executable,
    "-c",
    f"import sentence_transformers as s; s.SentenceTransformer({MINILM!r}).encode(['a text'])",
)


@cache
def minilm():
    return Embedder(MINILM)


def cpu_dtype():
    """bfloat16 is twice as fast where the processor has it, and far slower elsewhere."""
    import torch

    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() and not QUICK else "float32"


def data_files(name):
    """A study's `data`."""
    return {split: str(DATA / name / f"{split}.jsonl.gz") for split in ("train", "test")}


def read_json(name, split):
    with gzip.open(DATA / name / f"{split}.jsonl.gz") as file:
        return list(map(json.loads, itertools.islice(file, size(None, 40 if split == "test" else 320))))


def read_rows(task, split, name=None):
    """Each row as a demonstration."""
    rows = []
    for number, cells in enumerate(read_json(name or task.name, split)):
        example = icl.Example(str(number), task.example(cells).fields)
        rows.append(
            icl.Demonstration(example, task.output_type.read_cell(cell_text(cells[task.output]), example))
        )
    return rows


def draw(rows, count, seed):
    return [rows[row] for row in np.random.default_rng(seed).permutation(len(rows))[:count]]


def numbered_copies(rows, start, stop):
    """For a pool that is larger than its data set: the rows again and again, each with a number added."""
    originals = ((number, rows[number % len(rows)]) for number in range(start, stop))
    return [
        icl.Demonstration(icl.Example(str(number), {"text": f"{row.example.text} #{number}"}), row.output)
        for number, row in originals
    ]


def demo_rows():
    with (DEMO / "pool.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def messages(count):
    """Any number of distinct messages with their labels, made from the demo's."""
    rows = itertools.islice(itertools.cycle(demo_rows()), count)
    return [(f"{row['text']} #{number}", row["label"]) for number, row in enumerate(rows)]


def write_table(path, texts_and_labels):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *texts_and_labels])
    return path


def bank_of_messages(folder, count):
    """All of its pool is labelled."""
    pool, task = write_table(folder / "pool.csv", messages(count)), DEMO / "task.yaml"
    return icl.Bank.create(folder / "bank", pool, task=task, label_column="label", embedder=MINILM)


def unlabelled(task, rows, seed=0, embedder=None):
    return LabelledSet(task, TextPool([row.example for row in rows], embedder or minilm()), (), seed)


def pick(method, start, rows, count):
    """The rows that a method picks in a study. `start` is their `unlabelled` set."""
    selector = load_selector(method)
    gold = [row.output for row in rows]
    rounds = selection_rounds(selector, initial_state(start, selector, None), count, gold_labels=gold)
    return [rows[row] for picked in rounds for row in picked]


def fit(model, start, labels, **settings):
    return load_learner(model, **settings).fit(replace(start, demonstrations=labels))


def predict(predictor, rows):
    return predictor.predict([row.example for row in rows], leave_out_same=True)


def percent_right(predictions, rows):
    """100 for each row that is right, and 0 for each that is not."""
    return np.array([100.0 * (one.output == row.output) for one, row in zip(predictions, rows, strict=True)])


def accuracy(predictor, rows):
    return percent_right(predict(predictor, rows), rows).mean()
