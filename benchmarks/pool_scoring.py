"""Scoring a pool of 1,000 TREC questions, against the bare encoder passes and against small-text."""

from pathlib import Path

import numpy as np
import torch
from small_text import (
    PredictionEntropy,
    TransformerBasedClassification,
    TransformerModelArguments,
    TransformersDataset,
)
from timing import median_seconds, print_ratios
from transformers import AutoModel, AutoTokenizer

from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.eval.stages.sample import sample_dataset
from icl.eval.suite import read_suite
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner
from icl.selection.acquisition import AcquisitionModel
from icl.selection.loop import propose
from icl.selection.registry import load_selector
from icl.selection.state import SelectionState

NAME = "distilbert/distilroberta-base"
STUDY = Path(__file__).parent / "studies" / "promptal_small.yaml"
LABELLED, BATCH, SOFT_TOKENS, REPEATS = 32, 32, 5, 3


def bare_passes(tokenizer, *kinds_of_text):
    """The encoder alone, on texts that are already tokenised and in batches of like length."""
    model, batches = AutoModel.from_pretrained(NAME, add_pooling_layer=False).eval(), []
    for texts in kinds_of_text:
        rows = sorted(tokenizer(texts)["input_ids"], key=len)
        parts = (rows[start : start + 64] for start in range(0, len(rows), 64))
        batches += [tokenizer.pad({"input_ids": part}, return_tensors="pt") for part in parts]

    @torch.inference_mode()
    def run():
        for batch in batches:
            model(**batch)

    return run


def small_text_round(tokenizer, texts, classes):
    """At its best: the texts are tokenised and the model loaded, and padding is to the longest text only."""
    longest = max(map(len, tokenizer(texts)["input_ids"]))
    labels = np.arange(len(texts)) % classes
    data = TransformersDataset.from_arrays(texts, labels, tokenizer, np.arange(classes), longest)
    arguments = TransformerModelArguments(NAME, predict_batch_size=32, show_progress_bar=False)
    model = TransformerBasedClassification(arguments, classes, device="cpu", cache_dir=None)
    model.initialize()
    known, rest = np.split(np.arange(len(texts)), [LABELLED])
    return lambda: PredictionEntropy().query(model, data, rest, known, labels[known], n=BATCH)


def main():
    study = read_suite(STUDY).studies[""]
    dataset, tokenizer = sample_dataset(study, STUDY.parent), AutoTokenizer.from_pretrained(NAME)
    rows = dataset.pools[0]
    pool = TextPool([row.example for row in rows], Embedder(study.embedder))
    labelled = LabelledSet(dataset.task, pool, rows[:LABELLED])
    texts = [example.text for example in pool.examples]
    # The time of a pass does not depend on how long the model was trained.
    soft, head = (
        load_learner(f"{scheme}:{NAME}", epochs=1, min_steps=0, device="cpu")
        for scheme in ("promptal", "finetune")
    )
    predictors = {learner: learner.fit(labelled) for learner in (soft, head)}

    def our_round(method, learner):
        labels = {row: rows[row].output for row in range(LABELLED)}
        state = SelectionState(pool, list(labels), labels, 0, AcquisitionModel(learner, labelled))
        return lambda: propose(load_selector(method), state, BATCH)

    prompts = [f"{tokenizer.mask_token * SOFT_TOKENS}Question: {text}\nAnswer type:<mask>." for text in texts]
    print("promptal:, which needs a pass of the previous model and one of the prompted model")
    contenders = {
        "bare passes": bare_passes(tokenizer, texts, prompts),
        "probabilities and features": lambda: predictors[soft].model_outputs(pool.examples),
        "opening the model, and a promptal batch": our_round("promptal", soft),
    }
    print_ratios(median_seconds(contenders, REPEATS), "bare passes")
    print("finetune:")
    contenders = {
        "bare pass": bare_passes(tokenizer, texts),
        "probabilities and features": lambda: predictors[head].model_outputs(pool.examples),
        "opening the model, and an entropy batch": our_round("entropy", head),
        "small-text's entropy batch": small_text_round(tokenizer, texts, len(dataset.task.classes)),
    }
    print_ratios(median_seconds(contenders, REPEATS), "bare pass")


if __name__ == "__main__":
    main()
