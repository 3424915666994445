"""What the approximate path costs: 20,000 real embeddings, treated as a million rows would be."""

import gzip
import json
import sys
from unittest.mock import patch

import numpy as np
from pipelines import DATA, MINILM, gap

import icl
from icl.embedding import approximate, graph
from icl.embedding.embedder import Embedder
from icl.embedding.geometry import centre, pool_mean
from icl.selection import auto

SOURCES = {
    "ag_news": ("text", "label"),
    "dbpedia": ("content", "label"),
    "yahoo_answers": ("question_title", "topic"),
    "banking77": ("text", "label"),
}
POOL, SCORED, PICKS, SEEDS = 20_000, 4000, 100, range(20)
FRACTION = POOL / 1_000_000


def embedded():
    """No one set has 20,000 rows, so these are the training rows of four, and their 105 classes."""
    texts, labels = [], []
    for name, (text, label) in SOURCES.items():
        with gzip.open(DATA / name / "train.jsonl.gz") as file:
            for row in list(map(json.loads, file))[:7500]:
                texts.append(row[text].strip())
                labels.append(f"{name} {row[label]}")
    return Embedder(MINILM).embed(texts), np.unique(labels, return_inverse=True)[1]


def forced(raw, method, seed):
    """Each row searches the same share of the pool as in a million. `auto` gets its smallest sample."""
    if method == "auto":
        with patch.object(auto, "SAMPLE_ROWS", 0):
            return icl.select(raw, PICKS, method, seed=seed)
    with (
        patch.object(graph, "EXACT_ROWS", 0),
        patch.object(approximate, "SEARCHED_ROWS", round(approximate.SEARCHED_ROWS * FRACTION)),
    ):
        return icl.select(raw, PICKS, method, seed=seed)


def main():
    raw, classes = embedded()
    order = np.random.default_rng(0).permutation(len(raw))
    scored, rest = order[:SCORED], order[SCORED:]
    for method in sys.argv[1:] or ["auto", "fast-votek", "mfl"]:
        cosines, right = {"exact": [], "forced": []}, {"exact": [], "forced": []}
        for seed in SEEDS:
            rows = np.random.default_rng(seed).permutation(rest)[:POOL]
            pool, queries = (centre(raw[part], pool_mean(raw[rows])) for part in (rows, scored))
            both = icl.select(raw[rows], PICKS, method, seed=seed), forced(raw[rows], method, seed)
            for path, picks in zip(cosines, both, strict=True):
                cosines[path].append((pool @ pool[picks].T).max(axis=1).mean())
                votes = (
                    np.exp(queries @ pool[picks].T / 0.07) @ np.eye(classes.max() + 1)[classes[rows][picks]]
                )
                right[path].append(100 * (votes.argmax(axis=1) == classes[scored]))
        shares = np.divide(cosines["forced"], cosines["exact"])
        right = {path: np.array(seeds) for path, seeds in right.items()}
        print(
            f"{method}: cosine {np.mean(cosines['exact']):.4f} exact, {shares.mean():.1%} of it forced "
            f"(worst seed {shares.min():.1%}); accuracy {right['exact'].mean():.1f}, "
            f"forced {gap([right], 'forced', 'exact')}"
        )


if __name__ == "__main__":
    main()
