"""Tags on nlupp, and JSON on restaurant8k.

The arguments are `tags`; `json`, which runs local models; or `server URL NAME`, which asks a server for both.
"""

import json
import os
import sys
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from samples import DATA, MINILM, read_json

import icl
from icl.engines.hf_grammar import GrammarCompiler, TokenMask

INTENTS = json.loads((DATA / "nlupp" / "labels.json").read_text())
TAGS = {"name": "nlupp", "output": "intents", "classes": list(INTENTS), "multi_label": True}
FIELDS = ["people", "time", "date", "first_name", "last_name"]
BOOKING = {
    "name": "restaurant8k",
    "inputs": ["asked", "text"],
    "output": "booking",
    "schema": {"properties": {name: {"type": "string"} for name in FIELDS}},
    "max_new_tokens": 48,
}
SMOL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"


def run(name, task, **keys):
    data = {split: read_json(task["name"], split) for split in ("train", "test")}
    study = {"task": task, "data": data, "embedder": MINILM, "diagnostics": False} | keys
    results = icl.run(study, Path("runs", name), progress=False)
    metric = results.metrics[0].name
    for rows, value in (results.scores, "mean"), (results.comparisons, "gap"), (results.model_gaps, "gap"):
        for row in rows:
            if row["metric"] == metric:
                interval = (
                    "" if row["low"] is None else f" ({100 * row['low']:.1f} to {100 * row['high']:.1f})"
                )
                print(
                    name,
                    row["model"],
                    row["method"],
                    row["budget"],
                    f"{value} {100 * row[value]:.1f}{interval}",
                )
    return results


def print_counts(results):
    totals = {}
    for cell in results.cells:
        counts = {
            key: cell[key]
            for key in ("n", "invalid", "failed", "cut_off", "asked_again", "output_tokens", "seconds")
        }
        totals.setdefault((cell["model"], cell["budget"]), Counter()).update(counts)
    for setting, counts in totals.items():
        print(*setting, {key: round(value) for key, value in counts.items()}, flush=True)


@contextmanager
def timing(owner, name):
    """Yields a list that gets the processor seconds of each call of the method."""
    method, seconds = getattr(owner, name), []

    def timed(*arguments):
        start = time.process_time()
        result = method(*arguments)
        seconds.append(time.process_time() - start)
        return result

    with patch.object(owner, name, timed):
        yield seconds


def tags():
    design = {
        "methods": ["random", "adaptive", "auto"],
        "seeds": [0, 1, 2, 3, 4],
        "pool_size": 1400,
        "test_size": 500,
    }
    run("tags", TAGS, budgets=[0, 18, 100], models=["hybrid", "knn", "linear"], **design)
    run("tags_described", TAGS | {"descriptions": INTENTS}, budgets=[0, 100], models=["hybrid"], **design)


def local_models():
    design = {"methods": ["auto"], "budgets": [0, 18, 100], "seeds": [0], "pool_size": 1000}
    weak = [{"model": "hf:distilbert/distilgpt2", "max_shots": 4}]
    print_counts(run("json_weak", BOOKING, models=weak, test_size=60, **design))
    smol = {"model": SMOL, "chat": True, "max_shots": 4, "reasoning_tokens": 0}
    models = [smol | {"constrain": False, "as": "free"}, smol | {"as": "constrained"}]
    start = time.process_time()
    with (
        timing(TokenMask, "__call__") as masking,
        timing(GrammarCompiler, "compile") as compiling,
        timing(GrammarCompiler, "__init__") as preparing,
    ):
        print_counts(run("json", BOOKING, models=models, test_size=60, **design))
    print(
        f"Processor seconds: {time.process_time() - start:.0f} in all, "
        f"{sum(masking):.1f} for {len(masking)} masks, "
        f"{sum(compiling):.2f} to compile, {sum(preparing):.1f} to read the vocabulary"
    )


def server(url, name):
    model = {
        "model": f"openai:{name}",
        "base_url": url,
        "max_shots": 4,
        "concurrency": 2,
        "reasoning_tokens": 0,
    }
    models = [model | {"chat": chat, "as": label} for label, chat in (("chat", True), ("plain", False))]
    design = {"methods": ["auto"], "budgets": [18], "seeds": [0], "pool_size": 300, "test_size": 20}
    for task in TAGS, BOOKING:
        print_counts(run(f"server_{task['name']}", task, models=models, **design))


if __name__ == "__main__":
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    warnings.simplefilter("ignore", icl.Notice)
    {"tags": tags, "json": local_models, "server": server}[sys.argv[1]](*sys.argv[2:])
