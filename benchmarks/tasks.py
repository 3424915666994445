"""Every built-in task on its real rows: the gold outputs through parsing and metric, then a real model."""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import icl
from icl.eval.stages.sample import sample_dataset
from icl.eval.suite import read_suite
from icl.prompts.parsing import parse_reply
from icl.prompts.render import Renderer
from icl.tasks.loading import built_in_tasks

DATA = Path(__file__).absolute().parent / "data"
MODEL = {"model": "hf:HuggingFaceTB/SmolLM2-135M", "max_context": 1024, "max_shots": 2}


def write_study(folder, name, **keys):
    rows = DATA / ("hatexplain" if name == "civilcomments" else name)
    data = {"train": str(rows / "train.jsonl.gz"), "test": str(rows / "test.jsonl.gz")}
    grid = {"methods": ["random"], "budgets": [18], "seeds": [0], "pool_size": 30, "models": [MODEL]}
    embedder = "sentence-transformers/all-MiniLM-L6-v2"
    (path := folder / f"{name}.yaml").write_text(
        json.dumps({"task": name, "data": data, "embedder": embedder} | grid | keys)
    )
    return path


def gold_score(study):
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


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for task in sys.argv[1:] or built_in_tasks():
            gold, rows = gold_score(write_study(folder, task, test_size=10**6))
            results = icl.run(write_study(folder, task, test_size=10), folder / task, progress=False)
            first, cell = results.rows[0], results.cells[0]
            model = f"{first['metric']} {first['value']:.2f} on {first['n']}, {cell['invalid']} invalid"
            print(
                f"{task:20} gold {gold:.2%} on {rows:5,}   model {model}, {cell['mean_shots']} shots",
                flush=True,
            )
