"""Where IDEAL's picks lie: how many rows count each among their 10 nearest. The pool's mean is 10."""

import gzip
import json
from itertools import islice

import numpy as np
from pipelines import DATA, MINILM

import icl
from icl.embedding.embedder import Embedder
from icl.tasks.loading import load_task

TASKS = ["trec", "ag_news", "sst5", "dbpedia", "yahoo_answers", "banking77"]
METHODS = [
    ("random", {}),
    ("ideal", {}),
    ("ideal", {"cascades": 100}),
    ("fast-votek", {"k": 50}),
    ("auto", {}),
]


def pool_vectors(name, embedder):
    task = load_task(name)
    with gzip.open(DATA / name / "train.jsonl.gz") as file:
        texts = [task.example(json.loads(line)).text for line in islice(file, 3000)]
    vectors = embedder.embed(texts)
    vectors = vectors - vectors.mean(axis=0)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def in_degrees(vectors):
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, -2)
    return np.bincount(np.argpartition(-cosines, 10)[:, :10].ravel(), minlength=len(vectors))


if __name__ == "__main__":
    embedder = Embedder(MINILM)
    pools = [pool_vectors(name, embedder) for name in TASKS]
    degrees = list(map(in_degrees, pools))
    for method, settings in METHODS:
        picked = [
            pool_degrees[icl.select(vectors, 18, method, seed=seed, **settings)]
            for vectors, pool_degrees in zip(pools, degrees, strict=True)
            for seed in range(3)
        ]
        print(f"{method} {settings}: {np.mean(picked):.1f}")
