"""How time and memory grow with the pool and with the labels."""

import csv
import json
import random
import resource
import statistics
import sys
import time
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations, islice
from multiprocessing import get_context

import numpy as np

import icl
from benchmarks.measuring import ICL, empty_cache, scratch, seconds_and_megabytes, size, timed
from benchmarks.results import print_row
from benchmarks.samples import (
    bank_of_messages,
    draw,
    fit,
    messages,
    numbered_copies,
    percent_right,
    predict,
    read_rows,
    unlabelled,
    write_table,
)
from icl.embedding.embedder import Embedder
from icl.embedding.encoder_source import EncoderSource
from icl.learners.hybrid import prior
from icl.learners.hybrid.names import texts_to_embed
from icl.selection.loop import initial_state, propose
from icl.selection.registry import load_selector
from icl.tasks.loading import load_task

# The model `hybrid`


def hybrid():
    """The pool is banking77's texts, each many times with a number added and noise on its vector."""
    sizes = [(3000, 100), *((100_000, labels) for labels in (100, 1000, 10_000)), (1_000_000, 100)]
    print_row("Pool", "Labels", "Prepare", "Fit", "1,000 queries", "Pick 100", "GB", "Accuracy")
    # Each size has a process of its own, which does not start at this one's memory.
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as apart:
        for pool_rows, labels in size(sizes, [(400, 20)]):
            print_row(
                f"{pool_rows:,}", f"{labels:,}", *apart.submit(_time_hybrid, pool_rows, labels).result()
            )


class NoisyCopies(EncoderSource):
    """The default embedder, loaded. A text with a number added gets its original's row, with noise."""

    name = "noisy copies"

    def __init__(self):
        self.original, self.rng = Embedder(), np.random.default_rng(0)
        self.reading = self.original.source.reading
        self.original.load()

    def load(self):
        return self

    def encode(self, encoder, texts, prompt):
        rows = self.original.embed_with_layers([text.partition(" #")[0] for text in texts])
        noise = [[0.005 * (" #" in text)] for text in texts] * self.rng.standard_normal(rows.shape)
        return (rows + noise).astype(np.float32)


def _time_hybrid(pool_rows, label_count):
    task = load_task("banking77")
    train, test = draw(read_rows(task, "train"), 3000, 0), read_rows(task, "test")[:1000]
    source = NoisyCopies()
    source.original.embed([row.example.text for row in train + test] + texts_to_embed(task, []))
    pool = train[:pool_rows] + numbered_copies(train, len(train), pool_rows)
    start = unlabelled(task, pool, embedder=Embedder(source))
    # A bank has stored the mean. Finding it, as embedding, is not the model's cost.
    start.pool.mean = start.pool.embedder.embed([row.example.text for row in pool[:10_000]]).mean(axis=0)
    _, preparing = timed(fit, "hybrid", start, [])
    predictor, fitting = timed(fit, "hybrid", start, pool[:label_count])
    predictions, predicting = timed(predict, predictor, test)
    labels = {number: pool[number].output for number in range(label_count)}
    selector = load_selector("adaptive")
    model = initial_state(start, selector, None).acquisition_model
    _, picking = timed(propose, selector, icl.SelectionState(start.pool, list(labels), labels, 0, model), 100)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return preparing, fitting, predicting, picking, gigabytes, percent_right(predictions, test).mean()


def many_classes():
    """A class is two frequent words of banking77's texts. The pool has 3,000 of those, and 100 labels."""
    texts = [row.example.text for row in draw(read_rows(load_task("banking77"), "train"), 3000, 0)]
    words = Counter(word for text in texts for word in text.lower().split() if word.isalpha())
    pairs = combinations([word for word, _ in words.most_common(150)], 2)
    names = [" ".join(pair) for pair in islice(pairs, size(5000, 30))]
    labels = [{"text": text, "label": names[row * 37 % len(names)]} for row, text in enumerate(texts[:100])]
    with empty_cache(), scratch() as folder:
        icl.Bank.create(folder, texts, classes=names).label(labels)
        for title in "The first answer", "The next":
            seconds, peak = seconds_and_megabytes(ICL, "predict", folder, "--query", "Where is my card?")
            print(f"{title}: {seconds:.1f} s, {peak:,.0f} MB")


# A bank

CLASSES = [f"topic {letter * 3}" for letter in "abcdefghijklmnopqrst"]


def bank():
    """The processor seconds of `add`, `select -n 200` and `status`."""
    print_row("Pool", "Labels", "add", "select", "status")
    before = None
    for rows, labels in size([(10_000, 2000), (100_000, 2000), (100_000, 20_000)], [(500, 40)]):
        with empty_cache(), scratch() as folder:
            times = _time_bank(folder, rows, labels)
        print_row(f"{rows:,}", f"{labels:,}", *(f"{value:.3g} s" for value in times))
        if before is not None:
            print_row("", "times the last", *(times / before))
        before = times


class _WordSums:
    """Embeds at almost no cost, so that the times are the bank's own."""

    def __init__(self):
        self.table = np.random.default_rng(0).standard_normal((4096, 384), dtype=np.float32)

    def encode(self, texts):
        return [
            self.table[[zlib.crc32(word.encode()) % 4096 for word in text.split()]].sum(axis=0)
            for text in texts
        ]


def _cold_seconds(function, *arguments):
    """As in a new process, which has not yet prepared the pool."""
    prior._recent.clear()
    return timed(function, *arguments, clock=time.process_time)[1]


def _time_bank(folder, rows, labels):
    rng = np.random.default_rng(0)
    classes = rng.integers(len(CLASSES), size=rows)
    words = np.where(
        rng.random((rows, 12)) < 0.3,
        50 * classes[:, None] + rng.integers(50, size=(rows, 12)),
        rng.integers(3000, size=(rows, 12)),
    )
    texts = [" ".join(f"w{word}" for word in row) for row in words.tolist()]
    pool = {
        "id": range(rows),
        "text": texts,
        "label": [CLASSES[c] if row < labels else None for row, c in enumerate(classes)],
    }
    bank = icl.Bank.create(folder, pool, classes=CLASSES, embedder=_WordSums())
    bank.label([CLASSES[classes[int(example.id)]] for example in bank.select(200, holdout=True).examples])
    # Half of them are in the pool.
    added = [*texts[-20:], *(f"new {number}" for number in range(20))]
    adding = statistics.mean(_cold_seconds(bank.add, text, CLASSES[0]) for text in added)
    return np.array([adding, _cold_seconds(bank.select, 200), _cold_seconds(bank.status)])


def predict_memory():
    """The peak of `icl predict --model knn` on 100,000 rows, over that on 10,000."""
    with scratch() as folder:
        path, peaks = bank_of_messages(folder, size(200, 20)).path, []
        for rows in size([10_000, 100_000], [20]):
            queries = write_table(folder / "queries.csv", messages(rows))
            words = "predict", path, queries, "--model", "knn", "-o", folder / "out.csv"
            peaks.append(seconds_and_megabytes(ICL, *words)[1])
            print(f"{rows:7,} rows: {peaks[-1]:.0f} MB, {peaks[-1] / peaks[0]:.2f} x")


# A million vectors

WIDTH, CLUSTERS, ROWS_AT_ONCE = 384, 200, size(10_000, 500)
SELECT = (
    "import sys, numpy, icl; assert len(set(icl.select(numpy.load(sys.argv[1]), 100, sys.argv[2]))) == 100"
)


def million(only=("auto", "fast-votek", "mfl")):
    """Each selection has a process and an empty cache of its own, and loads the vectors itself."""
    print(f"A blocked 100,000 x 100,000 matrix product: {(product := _product_seconds()):.1f} s")
    with scratch() as folder:
        for rows in size([10_000, 100_000, 1_000_000], [500]):
            _write_vectors(path := folder / "vectors.npy", rows)
            for method in only:
                with empty_cache():
                    seconds, peak = seconds_and_megabytes(sys.executable, "-c", SELECT, path, method)
                print(f"{rows:9,} {method:10} {seconds:6.1f} s {seconds / product:5.2f} x {peak:6,.0f} MB")


def _write_vectors(path, rows):
    """Clusters of unequal sizes."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((CLUSTERS, WIDTH), dtype=np.float32)
    shares = 1 / np.arange(1, CLUSTERS + 1)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(rows // ROWS_AT_ONCE):
            noise = rng.standard_normal((ROWS_AT_ONCE, WIDTH), dtype=np.float32)
            (centres[rng.choice(CLUSTERS, ROWS_AT_ONCE, p=shares / shares.sum())] + 1.5 * noise).tofile(file)


def _product_seconds():
    vectors = np.random.default_rng(0).standard_normal((size(100_000, 1000), WIDTH), dtype=np.float32)
    block = np.ones((1000, len(vectors)), dtype=np.float32)
    start = time.perf_counter()
    for row in range(0, len(vectors), len(block)):
        np.matmul(vectors[row : row + len(block)], vectors.T, out=block)
    return time.perf_counter() - start


# WILDS

IDENTITIES = ["male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white"]
COMMENTS = {"train": 269_038, "val": 45_180, "test": 133_782}
# By split number. The rest of the ten million rows are in no labelled split.
REVIEWS = {0: 245_502, 1: 100_050, 2: 46_950, 3: 100_050, 4: 46_950, -1: 9_577_445}
LOAD = """
import sys, pathlib, icl.eval.runner
from icl.eval.stages.sample import sample_dataset
from icl.eval.suite import read_suite
path = pathlib.Path(sys.argv[1])
sample_dataset(read_suite(path).studies[""], path.parent)
"""


def wilds_memory():
    """Sampling a study from generated folders of the true size. It needs 8 GB of disk."""
    with scratch() as folder:
        _write_comments(folder)
        _time_sampling(folder, "CivilComments, official split", task="civilcomments")
        _time_sampling(
            folder, "CivilComments, by identities", task="civilcomments", shift={"by": "identities"}
        )
    with scratch() as folder:
        _write_reviews(folder)
        _time_sampling(folder, "Amazon, official split", task="amazon")


def _time_sampling(folder, title, **keys):
    study = {"models": ["knn"], "data": {"train": "wilds:.", "test": "wilds:."}, **keys}
    (path := folder / "study.yaml").write_text(json.dumps(study))
    seconds, peak = seconds_and_megabytes(sys.executable, "-c", LOAD, path)
    print(f"{title}: {peak:.0f} MB, {seconds:.0f} s")


def _shuffled(counts):
    splits = [split for split, count in counts.items() for _ in range(size(count, 2000))]
    random.Random(0).shuffle(splits)
    return splits


def _write_comments(folder):
    rng, text = random.Random(0), 'So, "they" said.\nThen ' + "word " * 64
    with (folder / "all_data_with_identities.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["", "comment_text", "split", "toxicity", *IDENTITIES])
        for n, split in enumerate(_shuffled(COMMENTS)):
            writer.writerow(
                [n, f"{text}{n}", split, rng.random() ** 6, *(float(rng.random() < 0.06) for _ in IDENTITIES)]
            )


def _write_reviews(folder):
    (folder / "splits").mkdir()
    text = 'So, ""it"" came.\nThen ' + "word " * 130
    with (folder / "reviews.csv").open("w") as reviews, (folder / "splits/user.csv").open("w") as splits:
        reviews.write('"reviewerID","reviewText","category","overall"\n')
        splits.write("split\n")
        for n, split in enumerate(_shuffled(REVIEWS)):
            reviews.write(f'"A{n % 1334}","{text}{n}","Books",{n % 5 + 1}.0\n')
            splits.write(f"{split}\n")
