"""`hybrid` beside SetFit, on the same embedder, random labels and test rows. It resumes from runs/setfit.

SetFit has its paper's recipe (20 pairs of each kind for each example, one epoch, batches of 16) and its
examples made from the classes' words: 8 a class with no labels, as in its guide, and else its default of 2.
Name the sets to run as arguments.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from samples import MINILM, SIX_TASKS, draw, fit, percent_right, predict, read_rows, unlabelled

from icl.tasks.loading import load_task

BUDGETS = [100, 0]
SETS = sys.argv[1:] or SIX_TASKS
POOL_ROWS, TEST_ROWS = 3000, 1000


def run_setfit(task, labels, test):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments, get_templated_dataset

    classes = list(task.classes)
    columns = {
        "text": [row.example.text for row in labels],
        "label": [classes.index(row.output) for row in labels],
    }
    dataset = get_templated_dataset(
        Dataset.from_dict(columns) if labels else None,
        candidate_labels=list(task.classes.values()),
        sample_size=2 if labels else 8,
    )
    model = SetFitModel.from_pretrained(MINILM)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder, num_iterations=20, report_to="none", save_strategy="no", show_progress_bar=False
        )
        trainer = Trainer(model=model, args=arguments, train_dataset=dataset)
        start = time.process_time()
        trainer.train()
        seconds = time.process_time() - start
    numbers = model.predict([row.example.text for row in test]).tolist()
    right = [100.0 * (classes[number] == row.output) for number, row in zip(numbers, test, strict=True)]
    return {"right": right, "seconds": seconds}


def run_hybrid(task, pool, labels, test):
    start = unlabelled(task, pool)
    _ = start.pool.vectors
    began = time.process_time()
    predictor = fit("hybrid", start, labels)
    seconds = time.process_time() - began
    return {"right": percent_right(predict(predictor, test), test), "seconds": seconds}


def measure(name, budget):
    task = load_task(name)
    pool, test = draw(read_rows(task, "train"), POOL_ROWS, 0), read_rows(task, "test")[:TEST_ROWS]
    path = Path("runs", "setfit", f"{name}-{budget}.json")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run_setfit(task, pool[:budget], test)))
    return json.loads(path.read_text()), run_hybrid(task, pool, pool[:budget], test)


if __name__ == "__main__":
    for budget in BUDGETS:
        pairs = [measure(name, budget) for name in SETS]
        for model, results in zip(["SetFit", "hybrid"], zip(*pairs, strict=True), strict=True):
            accuracies = [np.mean(result["right"]) for result in results]
            seconds = np.mean([result["seconds"] for result in results])
            cells = " | ".join(f"{value:.1f}" for value in [*accuracies, np.mean(accuracies), seconds])
            print(f"| {budget} | {model} | {cells} |")
        gaps = [np.subtract(ours["right"], theirs["right"]) for theirs, ours in pairs]
        mean = np.mean([gap.mean() for gap in gaps])
        margin = 1.96 * np.sqrt(sum(gap.var(ddof=1) / len(gap) for gap in gaps)) / len(gaps)
        print(
            f"hybrid less SetFit, over test rows: {mean:+.1f} ({mean - margin:+.1f} to {mean + margin:+.1f})"
        )
