"""Retrievers, tags and JSON, and every built-in task."""

import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from json import dumps, loads
from unittest.mock import Mock, patch

import numpy as np

import icl
from benchmarks.measuring import scratch, size, timed
from benchmarks.results import over_trials, print_row, reported, run_study
from benchmarks.samples import DATA, DISTILGPT2, MINILM, PLAIN, data_files, read_json
from icl.eval.stages.sample import sample_dataset
from icl.eval.suite import read_suite
from icl.prompts.render import Renderer, parse_reply
from icl.tasks.loading import built_in_tasks

# Retrievers

SETS = size(["sst2", "sst5", "trec", "ag_news"], ["trec"])


def retrievers():
    models = [
        {"model": model, "max_context": 256, "max_shots": size(4, 1), **PLAIN}
        for model in size(["hf:google/flan-t5-small", DISTILGPT2], [DISTILGPT2])
    ]
    retrieval = [
        *("similar", "random", "fixed", "bm25", "fused", "mmr", "dpp", "rerank", "cached"),
        {"name": "similar", "order": "reversed", "as": "reversed"},
        {"name": "similar", "balance": True, "as": "balanced"},
        {"name": "cone", "nearest": size(10, 2)},
    ]
    design = {"models": models, "retrieval": retrieval, "replicates": 10, "test_size": 100}
    _print_retrievers({name: _run_retrievers("retrievers", name, **design) for name in SETS})


def cached_on_server(server):
    """The server is vLLM's, started with --enable-prompt-tokens-details."""
    model = _served_model(server) | {"max_context": 1024, "cache": False, **PLAIN}
    for retriever in "similar", "cached":
        start = time.perf_counter()
        design = {"models": [model], "retrieval": [retriever], "seeds": [0], "test_size": 40}
        results = _run_retrievers(f"server_{retriever}", "trec", **design)
        spent, (cell,) = results.spending, results.cells
        print(
            f"{retriever}: the server computed {spent['input_tokens'] - spent['cached_tokens']:,} of",
            f"{spent['input_tokens']:,} tokens, in {time.perf_counter() - start:.0f} s.",
            f"The report expects {cell['input_tokens'] - cell['cached_tokens']:,}.",
        )


def _served_model(server):
    url, name = server
    return {"model": f"openai:{name}", "base_url": url, "concurrency": 2}


def _run_retrievers(folder, name, **keys):
    study = {
        "task": name,
        "data": {"train": read_json(name, "train")[:1500], "test": read_json(name, "test")},
        "embedder": MINILM,
        "pool_size": 1000,
        "methods": ["auto"],
        "budgets": [100],
        "diagnostics": False,
    }
    # Processor seconds, which other work on the machine does not change.
    with patch("icl.eval.stages.trial.time", Mock(perf_counter=time.process_time)):
        return run_study(study | keys, f"{folder}/{name}")


def _print_retrievers(results_by_set):
    """Differences are from `similar`, paired over the replicates' means of the sets."""
    scores, totals = defaultdict(lambda: defaultdict(list)), defaultdict(lambda: np.zeros(4))
    for name, results in results_by_set.items():
        for row in sorted(results.rows, key=lambda row: row["seed"]):
            if row["metric"] == "accuracy":
                scores[row["model"], row["retrieval"]][name].append(100 * row["value"])
        for cell in results.cells:
            computed = cell["input_tokens"] - (cell["cached_tokens"] or 0)
            counts = cell["n"], cell["input_tokens"], computed, cell["seconds"]
            totals[cell["model"], cell["retrieval"]] += counts
    print_row("Model", "Retriever", *results_by_set, "Mean", "Difference", "Tokens", "Computed", "Seconds")
    for (model, retriever), by_set in scores.items():
        means = np.mean(list(by_set.values()), axis=0)
        difference = over_trials(means - np.mean(list(scores[model, "similar"].values()), axis=0))
        rows, tokens, computed, seconds = totals[model, retriever]
        costs = f"{tokens / rows:.0f}", f"{computed / rows:.0f}", f"{seconds / rows:.2f}"
        print_row(model, retriever, *map(np.mean, by_set.values()), means.mean(), difference, *costs)


# Tags and JSON

FIELDS = ["people", "time", "date", "first_name", "last_name"]
BOOKING = {
    "name": "restaurant8k",
    "inputs": ["asked", "text"],
    "output": "booking",
    "schema": {"properties": {name: {"type": "string"} for name in FIELDS}},
    "max_new_tokens": size(48, 12),
}


def tags():
    design = {
        "methods": ["random", "adaptive", "auto"],
        "seeds": [0, 1, 2, 3, 4],
        "pool_size": 1400,
        "test_size": 500,
    }
    _run_structured(
        "tags", tagging_task(), budgets=[0, 18, 100], models=["hybrid", "knn", "linear"], **design
    )
    described = tagging_task() | {"descriptions": _intents()}
    _run_structured("tags_described", described, budgets=[0, 100], models=["hybrid"], **design)


def json():
    from icl.engines.hf_grammar import GrammarCompiler, TokenMask

    budgets = size([0, 18, 100], [18])
    design = {"methods": ["auto"], "budgets": budgets, "seeds": [0], "pool_size": 1000, "test_size": 60}
    weak = {"model": DISTILGPT2, "max_shots": size(4, 1)}
    _print_counts(_run_structured("json_weak", BOOKING, models=[weak], **design))
    name = f"hf:HuggingFaceTB/SmolLM2-{size(360, 135)}M-Instruct"
    smol = weak | {"model": name, "chat": True, "reasoning_tokens": 0}
    models = [smol | {"constrain": False, "as": "free"}, smol | {"as": "constrained"}]
    start = time.process_time()
    with (
        _timing(TokenMask, "__call__") as masking,
        _timing(GrammarCompiler, "compile") as compiling,
        _timing(GrammarCompiler, "__init__") as preparing,
    ):
        _print_counts(_run_structured("json", BOOKING, models=models, **design))
    print(
        f"Processor seconds: {time.process_time() - start:.0f} in all, "
        f"{sum(masking):.1f} for {len(masking)} masks, "
        f"{sum(compiling):.2f} to compile, {sum(preparing):.1f} to read the vocabulary"
    )


def structured_on_server(server):
    model = _served_model(server) | {"max_shots": 4, "reasoning_tokens": 0}
    models = [model | {"chat": True, "as": "chat"}, model | {"chat": False, "as": "plain"}]
    design = {"methods": ["auto"], "budgets": [18], "seeds": [0], "pool_size": 300, "test_size": 20}
    for task in tagging_task(), BOOKING:
        _print_counts(_run_structured(f"server_{task['name']}", task, models=models, **design))


def _intents():
    """Each tag's description."""
    return loads((DATA / "nlupp" / "labels.json").read_text())


def tagging_task():
    return {"name": "nlupp", "output": "intents", "classes": list(_intents()), "multi_label": True}


def _run_structured(name, task, **keys):
    data = {split: read_json(task["name"], split) for split in ("train", "test")}
    results = run_study({"task": task, "data": data, "embedder": MINILM, "diagnostics": False} | keys, name)
    tables = [
        ("mean", results.scores, "mean"),
        ("against random", results.comparisons, "gap"),
        ("against the first model", results.model_gaps, "gap"),
    ]
    for title, rows, value in tables:
        for row in rows:
            if row["metric"] == results.metrics[0].name:
                print(name, row["model"], row["method"], row["budget"], title, reported(row, value))
    return results


def _print_counts(results):
    counted = "n", "invalid", "failed", "cut_off", "asked_again", "output_tokens", "seconds"
    totals = defaultdict(Counter)
    for cell in results.cells:
        totals[cell["model"], cell["budget"]].update({key: cell[key] for key in counted})
    for setting, counts in totals.items():
        print(*setting, {key: round(value) for key, value in counts.items()})


@contextmanager
def _timing(owner, name):
    """Yields a list that gets the processor seconds of each call of the method."""
    method, seconds = getattr(owner, name), []

    def timed_method(*arguments):
        result, spent = timed(method, *arguments, clock=time.process_time)
        seconds.append(spent)
        return result

    with patch.object(owner, name, timed_method):
        yield seconds


# Every task


def tasks(only=None):
    """On their real rows: the gold outputs through parsing and metric, and then a real model."""
    model = {"model": "hf:HuggingFaceTB/SmolLM2-135M", "max_context": 1024, "max_shots": 2, **PLAIN}
    design = {"methods": ["random"], "budgets": [18], "seeds": [0], "pool_size": 30, "models": [model]}
    for task in only or size(built_in_tasks(), ["trec"]):
        data = data_files("hatexplain" if task == "civilcomments" else task)
        study = design | {"task": task, "data": data, "embedder": MINILM}
        with scratch() as folder:
            (path := folder / "study.yaml").write_text(dumps(study | {"test_size": 10**6}))
            gold, rows = _gold_score(path)
            results = icl.run(study | {"test_size": size(10, 2)}, folder / "run", progress=False)
        first, cell = results.rows[0], results.cells[0]
        print(
            f"{task:20} gold {gold:.2%} on {rows:5,}   model {first['metric']} {first['value']:.2f}",
            f"on {first['n']}, {cell['invalid']} invalid, {cell['mean_shots']} shots",
        )


def _gold_score(study):
    dataset = sample_dataset(read_suite(study).studies[""], study.parent)
    task, rows = dataset.task, dataset.tests["test"].rows
    renderer = Renderer(task, chat=True, generating=True)
    earned = 0
    for row in rows:
        # The reply is what a demonstration of this row shows.
        output = parse_reply(task, renderer.render([row], row.example)[1]["content"], row.example)
        if dataset.verifier:
            earned += dataset.verifier.agree(output, row.output)
        else:
            earned += task.example_scores([output], [row.output])[0]
    return earned / len(rows), len(rows)
