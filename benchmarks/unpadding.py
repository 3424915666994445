"""The processor time of fine-tuning steps, with and without the hooks that skip padding in linear layers."""

import csv
import statistics
import time

import torch
from timing import print_ratios

from icl.core.hashing import generator
from icl.demo import STUDY
from icl.learners.masked import unpadding
from icl.learners.masked.backbone import Backbone
from icl.learners.masked.runner import ModelRunner
from icl.learners.masked.settings import FineTuning
from icl.learners.masked.trainer import MaskedTrainer
from icl.tasks.loading import load_task

NAME = "distilbert/distilroberta-base"
STEPS, REPEATS = 8, 4
# No batch is all padding, so a threshold of 1 turns the hooks off.
THRESHOLDS = {"without the hooks": 1, "with the hooks": unpadding.LEAST_PADDING}


def measure(texts):
    task, settings = load_task(STUDY.parent / "task.yaml"), FineTuning(epochs=1, min_steps=0, device="cpu")
    trainer = MaskedTrainer(Backbone(NAME, None), settings, task, "")
    runner = ModelRunner(trainer.untrained(), torch.device("cpu"), mixed_precision=False)
    seconds = {name: [] for name in THRESHOLDS}
    # The contenders take turns on the same batches. The first turn is a warm-up.
    for repeat in range(REPEATS + 1):
        rows = generator(repeat, "texts").permutation(len(texts))[: STEPS * settings.batch_size]
        items = [trainer.inputs.encode(task.example(texts[row])) for row in rows]
        targets = (rows % len(task.classes)).tolist()
        for name, threshold in THRESHOLDS.items():
            unpadding.LEAST_PADDING = threshold
            start = time.process_time()
            runner.train(items, targets, settings, generator(repeat, "batches"))
            seconds[name].append((time.process_time() - start) / STEPS)
    print(f"A training step of {NAME} on {settings.batch_size} texts:")
    print_ratios({name: statistics.mean(times[1:]) for name, times in seconds.items()}, "without the hooks")


if __name__ == "__main__":
    with (STUDY.parent / "pool.csv").open(encoding="utf-8-sig") as file:
        measure([row["text"] for row in csv.DictReader(file)])
