"""Every method that needs no model, with `knn` on six data sets and mpnet's embeddings."""

import gzip
import tempfile
from itertools import islice
from pathlib import Path

from pipelines import DATA, print_table, run_study

TASKS = ["trec", "ag_news", "sst5", "dbpedia", "yahoo_answers", "banking77"]
METHODS = ["fast-votek", "auto", "random", "mfl", "diversity", "kmeans", "typiclust", "ideal"]
ON_EMBEDDINGS = ["coreset", "bert-km"]
BUDGETS = [18, 100]
MPNET = "sentence-transformers/all-mpnet-base-v2"
TRAIN_ROWS = 4000


def measure(task, folder):
    with gzip.open(DATA / task / "train.jsonl.gz") as file:
        (train := Path(folder, "train.jsonl")).write_bytes(b"".join(islice(file, TRAIN_ROWS)))
    return run_study(
        "default_mpnet",
        task,
        data={"train": str(train), "test": str(DATA / task / "test.jsonl.gz")},
        embedder=MPNET,
        pool_size=3000,
        test_size=500,
        budgets=BUDGETS,
        seeds=[*range(5)],
        methods=[*METHODS, *({"name": method, "features": "embedder"} for method in ON_EMBEDDINGS)],
        models=["knn"],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        by_set = {task: measure(task, folder) for task in TASKS}
    rows = {f"`{method}`": ("knn", method) for method in [*METHODS, *ON_EMBEDDINGS]}
    for budget in BUDGETS:
        print_table(by_set, rows, budget, ("knn", "fast-votek"))
