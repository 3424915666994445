"""Every method that needs no model, and the default pipeline, with `knn` on six data sets.

With the argument `mpnet`, it uses that embedder and fewer rows.
"""

import gzip
import sys
import tempfile
from itertools import islice
from pathlib import Path

from pipelines import DATA, MINILM, print_table, run_study

TASKS = ["trec", "ag_news", "sst5", "dbpedia", "yahoo_answers", "banking77"]
METHODS = ["fast-votek", "auto", "random", "mfl", "diversity", "kmeans", "typiclust", "ideal"]
ON_EMBEDDINGS = ["coreset", "bert-km"]
BUDGETS = [18, 100]
MPNET = {"embedder": "sentence-transformers/all-mpnet-base-v2", "test_size": 500}
MPNET_TRAIN_ROWS = 4000


def measure(task, name, folder):
    keys = {
        "embedder": MINILM,
        "pool_size": 3000,
        "test_size": 2000,
        "budgets": BUDGETS,
        "seeds": [*range(5)],
    }
    if name == "mpnet":
        with gzip.open(DATA / task / "train.jsonl.gz") as file:
            (train := Path(folder, "train.jsonl")).write_bytes(b"".join(islice(file, MPNET_TRAIN_ROWS)))
        keys |= MPNET | {"data": {"train": str(train), "test": str(DATA / task / "test.jsonl.gz")}}
    methods = [*METHODS, *({"name": method, "features": "embedder"} for method in ON_EMBEDDINGS)]
    smooth = {"model": "knn", "smooth": True, "as": "smooth"}
    plain = run_study(f"default_{name}", task, methods=methods, models=["knn"], **keys)
    return plain | run_study(f"default_{name}", task, methods=METHODS[:3], models=[smooth], **keys)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        by_set = {task: measure(task, "mpnet" if "mpnet" in sys.argv else "minilm", folder) for task in TASKS}
    rows = {f"`{method}`": ("knn", method) for method in [*METHODS, *ON_EMBEDDINGS]}
    rows |= {f"`{method}` with `smooth`": ("smooth", method) for method in METHODS[:3]}
    for budget in BUDGETS:
        print_table(by_set, rows, budget, ("knn", "fast-votek"))
