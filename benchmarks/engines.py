"""How long local models take on a CPU, beside bare passes of the same networks."""

import itertools
import statistics
import time
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import icl
from benchmarks.measuring import median_seconds, print_ratios, size, timed
from benchmarks.results import STUDIES
from benchmarks.samples import DEMO, PLAIN, demo_rows, fit, unlabelled
from icl.core.hashing import generator
from icl.embedding.embedder import Embedder
from icl.engines.devices import is_faster_with_onednn, use_onednn
from icl.eval.stages.sample import sample_dataset
from icl.eval.suite import read_suite
from icl.learners.masked import networks
from icl.learners.model_loading import load_learner
from icl.learners.network.training import ModelRunner, NetworkTrainer
from icl.selection.loop import propose
from icl.selection.registry import load_selector
from icl.selection.state import AcquisitionModel
from icl.tasks.loading import load_task

DISTILGPT2, GPT2 = "distilbert/distilgpt2", "openai-community/gpt2"
DISTILROBERTA = "distilbert/distilroberta-base"


def _first_trial(path):
    """A study file's data, its first pool's rows, and their `unlabelled` set."""
    study = read_suite(path).studies[""]
    data = sample_dataset(study, path.parent)
    rows = data.pools[0][: size(None, 70)]
    return data, rows, unlabelled(data.task, rows, embedder=Embedder(study.embedder))


# Language models


def _with_our_kernels(name):
    model = AutoModelForCausalLM.from_pretrained(name, activation_function="gelu_pytorch_tanh").eval()
    if is_faster_with_onednn(model):
        use_onednn(model)
    return model


def _some_tokens(tokenizer):
    return tokenizer((DEMO / "pool.csv").read_text()[:9000], verbose=False)["input_ids"]


@torch.inference_mode()
def prefixes():
    """One `score` call on 24 prompts that share 700 tokens, and on a single prompt."""
    tokenizer, model = AutoTokenizer.from_pretrained(DISTILGPT2), _with_our_kernels(DISTILGPT2)
    engine = icl.load_model(f"hf:{DISTILGPT2}", device="cpu")
    choices = [" delivery", " billing", " a return", " login"]
    ids, calls, many = _some_tokens(tokenizer), itertools.count(), size(24, 3)

    def prompts(count):
        """Each call's prefix is new, so the engine has to compute it."""
        prefix = f"{next(calls)}\n{tokenizer.decode(ids[: size(698, 40)])}\n"
        return [f"{prefix}{row} {tokenizer.decode(ids[700 + 28 * row :][:27])}:" for row in range(count)]

    tokens = torch.tensor([tokenizer(prompts(1)[0])["input_ids"]])
    contenders = {
        f"bare prefill of {tokens.shape[1]} tokens": lambda: model(tokens, logits_to_keep=1, use_cache=False),
        "one prompt": lambda: engine.score(prompts(1), [choices]),
        f"{many} prompts": lambda: engine.score(prompts(many), [choices] * many),
    }
    print_ratios(median_seconds(contenders, 9))

    texts, differences = prompts(many), []
    for text, scores in list(zip(texts, engine.score(texts, [choices] * many), strict=True))[::6]:
        for choice, score in zip(choices, scores, strict=True):
            whole = torch.tensor([tokenizer(text + choice)["input_ids"]])
            steps = model(whole, logits_to_keep=score.tokens + 1).logits[0, :-1].log_softmax(-1)
            differences.append(abs(steps.gather(1, whole[:, -score.tokens :].T).sum().item() - score.logprob))
    print(f"  largest difference from a plain pass: {max(differences):.1e}")


@torch.inference_mode()
def scoring():
    """The processor time of 14 labels after a prompt of 900 tokens."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    prompt = tokenizer.decode(_some_tokens(tokenizer)[: size(899, 20)]) + ":"
    # The class names, not their one-token words: choices of several tokens are the harder case.
    choices = [f" {label}" for label in load_task("dbpedia").classes]
    tokens = torch.tensor([tokenizer(prompt)["input_ids"]])
    stock, fused = AutoModelForCausalLM.from_pretrained(GPT2).eval(), _with_our_kernels(GPT2)
    engine = icl.load_model(f"hf:{GPT2}", device="cpu", prefix_cache_gb=0)
    print(f"{tokens.shape[1]} prompt tokens, {len(tokenizer(''.join(choices))['input_ids'])} label tokens")
    print(f"  linear layers: {'oneDNN' if is_faster_with_onednn(stock) else 'the usual kernel'}")

    contenders = {
        "bare prefill, same kernels as ours": lambda: fused(tokens, logits_to_keep=1, use_cache=False),
        "bare prefill, stock model": lambda: stock(tokens, logits_to_keep=1, use_cache=False),
        "icl": lambda: engine.score([prompt], [choices]),
    }
    seconds = median_seconds(contenders, 9, time.process_time)

    harness, theirs = HFLM(GPT2, device="cpu", dtype="float32"), []
    requests = [Instance("loglikelihood", {}, (prompt, choice), i) for i, choice in enumerate(choices)]
    peer = {
        "lm-evaluation-harness": lambda: theirs.append(harness.loglikelihood(requests, disable_tqdm=True))
    }
    print_ratios(seconds | median_seconds(peer, 1, time.process_time))
    ours = engine.score([prompt], [choices])[0]
    difference = max(abs(score.logprob - other) for score, (other, _) in zip(ours, theirs[0], strict=True))
    print(f"  largest difference from the harness's scores: {difference:.1e}")


def cell():
    """The share of a cell's time that goes to everything but the model and the embedder."""
    data, rows, start = _first_trial(DEMO / "study.yaml")
    queries = data.tests["test"].queries[:50]
    start.space.embed(queries)  # A study embeds its test rows once, for all cells.
    for context, count in size([(256, 50), (1024, 15)], [(64, 2)]):
        _time_cell(start, rows[:100], queries[:count], context)


def _time_cell(start, labels, queries, context):
    learner = icl.FewShot(f"hf:{GPT2}", max_context=context, cache=False, **PLAIN)
    fit(learner, start, labels).predict(queries[:1])
    score, in_model = learner.engine.score, []

    def timed_score(*arguments):
        scores, seconds = timed(score, *arguments)
        in_model.append(seconds)
        return scores

    learner.engine.score = timed_score
    _, total = timed(lambda: fit(learner, start, labels).predict(queries))
    share = 1 - sum(in_model) / total
    print(f"context {context}, {len(queries)} queries, {total:.1f} s: retrieval and packing {share:.1%}")


# Masked models

LABELLED, BATCH, SOFT_TOKENS = 32, 32, 5


def pool_scoring():
    """A pool of 1,000 TREC questions."""
    data, rows, start = _first_trial(STUDIES / "promptal_small.yaml")
    tokenizer, examples = AutoTokenizer.from_pretrained(DISTILROBERTA), start.pool.examples
    texts = [example.text for example in examples]
    # The time of a pass does not depend on how long the model was trained.
    soft, head = (
        load_learner(f"{scheme}:{DISTILROBERTA}", epochs=1, min_steps=0, device="cpu")
        for scheme in ("promptal", "finetune")
    )
    predictors = {learner: fit(learner, start, rows[:LABELLED]) for learner in (soft, head)}

    def our_round(method, learner):
        labels = {row: rows[row].output for row in range(LABELLED)}
        state = icl.SelectionState(start.pool, list(labels), labels, 0, AcquisitionModel(learner, start))
        return lambda: propose(load_selector(method), state, BATCH)

    prompts = [f"{tokenizer.mask_token * SOFT_TOKENS}Question: {text}\nAnswer type:<mask>." for text in texts]
    print("promptal:, which needs a pass of the previous model and one of the prompted model")
    contenders = {
        "bare passes": _bare_passes(tokenizer, texts, prompts),
        "probabilities and features": lambda: predictors[soft].model_outputs(examples),
        "opening the model, and a promptal batch": our_round("promptal", soft),
    }
    print_ratios(median_seconds(contenders, 3))
    print("finetune:")
    contenders = {
        "bare pass": _bare_passes(tokenizer, texts),
        "probabilities and features": lambda: predictors[head].model_outputs(examples),
        "opening the model, and an entropy batch": our_round("entropy", head),
        "small-text's entropy batch": _small_text_round(tokenizer, texts, len(data.task.classes)),
    }
    print_ratios(median_seconds(contenders, 3))


def _bare_passes(tokenizer, *kinds_of_text):
    """The encoder alone, on texts that are already tokenised and in batches of like length."""
    model, batches = AutoModel.from_pretrained(DISTILROBERTA, add_pooling_layer=False).eval(), []
    for texts in kinds_of_text:
        rows = sorted(tokenizer(texts)["input_ids"], key=len)
        parts = (rows[start : start + 64] for start in range(0, len(rows), 64))
        batches += [tokenizer.pad({"input_ids": part}, return_tensors="pt") for part in parts]

    @torch.inference_mode()
    def run():
        for batch in batches:
            model(**batch)

    return run


def _small_text_round(tokenizer, texts, classes):
    """At its best: the texts are tokenised and the model loaded, and padding is to the longest text only."""
    from small_text import (
        PredictionEntropy,
        TransformerBasedClassification,
        TransformerModelArguments,
        TransformersDataset,
    )

    longest = max(map(len, tokenizer(texts)["input_ids"]))
    labels = np.arange(len(texts)) % classes
    data = TransformersDataset.from_arrays(texts, labels, tokenizer, np.arange(classes), longest)
    arguments = TransformerModelArguments(DISTILROBERTA, predict_batch_size=32, show_progress_bar=False)
    model = TransformerBasedClassification(arguments, classes, device="cpu", cache_dir=None)
    model.initialize()
    known, rest = np.split(np.arange(len(texts)), [LABELLED])
    return lambda: PredictionEntropy().query(model, data, rest, known, labels[known], n=BATCH)


def unpadding():
    """The processor time of fine-tuning steps, with and without the hooks that skip padding."""
    texts, task = [row["text"] for row in demo_rows()], load_task(DEMO / "task.yaml")
    learner = load_learner(f"finetune:{DISTILROBERTA}", epochs=1, min_steps=0, device="cpu")
    start, settings = unlabelled(task, []), learner.settings
    inputs = NetworkTrainer(learner, start).inputs
    runner = ModelRunner(learner.network(start), inputs, torch.device("cpu"))
    # No batch is all padding, so a threshold of 1 turns the hooks off.
    thresholds = {"without the hooks": 1, "with the hooks": networks.LEAST_PADDING}
    steps, seconds = size(8, 1), {name: [] for name in thresholds}
    # The contenders take turns on the same batches. The first turn is a warm-up.
    for repeat in range(size(5, 2)):
        rows = generator(repeat, "texts").permutation(len(texts))[: steps * settings.batch_size]
        items = [inputs.encode(task.example(texts[row])) for row in rows]
        targets = (rows % len(task.classes)).tolist()
        for name, threshold in thresholds.items():
            with patch.object(networks, "LEAST_PADDING", threshold):
                arguments = items, targets, settings, learner.loss, generator(repeat, "batches")
                _, spent = timed(runner.train, *arguments, clock=time.process_time)
            seconds[name].append(spent / steps)
    print(f"A training step of {DISTILROBERTA} on {settings.batch_size} texts:")
    print_ratios({name: statistics.mean(times[1:]) for name, times in seconds.items()})
