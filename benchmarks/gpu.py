"""Every GPU test and benchmark, on models with random weights, so that no network is needed.

Each rate stands beside that of plain PyTorch on the same work. `--quick` runs on any machine.
"""

import importlib.util
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import icl
from benchmarks.measuring import QUICK, ROOT, empty_cache, median_seconds, size
from benchmarks.random_models import SHAPES, TINY_SHAPES, random_text, save_model
from icl.embedding.approximate import best_search
from icl.embedding.geometry import l2_normalize
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = "bfloat16" if DEVICE == "cuda" else "float32"
PROMPTS, PROMPT_TOKENS, PLAIN_BATCH = size((64, 1000, 8), (4, 200, 2))
CHOICES = [f" w{number} w{number + 1}" for number in range(0, 28, 2)]


def tests():
    with _workspace():
        words = "-m", "pytest", "-q", "-m", "not slow", ROOT / "tests" / "test_gpu.py"
        subprocess.run([sys.executable, *words], check=True)


def opt():
    with _workspace() as folder:
        _language_model("opt", folder)


def gptj():
    with _workspace() as folder:
        _language_model("gptj", folder)


def training():
    with _workspace() as folder:
        _training(folder)


def search():
    with _workspace():
        _neighbour_search()


@contextmanager
def _workspace():
    if DEVICE == "cpu" and not QUICK:
        sys.exit("This needs a CUDA GPU with 40 GB, and 20 GB of disk. --quick runs anywhere.")
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU")
    with empty_cache() as folder:
        yield folder


def _print_rates(title, amount, unit, contenders):
    """The first contender is plain PyTorch. Each must wait for its result, which waits for the GPU."""
    seconds = median_seconds(contenders, 3)
    plain = next(iter(seconds.values()))
    print(title)
    for name, value in seconds.items():
        print(f"  {name:36} {amount / value:14,.0f} {unit} a second {plain / value:7.0%}")


def _saved(kind, folder, dtype=DTYPE):
    return save_model(kind, size(SHAPES, TINY_SHAPES)[kind], folder / kind, DEVICE, dtype)


def _language_model(kind, folder):
    model, tokenizer = _saved(kind, folder), AutoTokenizer.from_pretrained(folder / kind)

    def prompts(shared=0):
        prefix = random_text(shared)
        return [f"{prefix} {random_text(PROMPT_TOKENS - shared)}".strip() for _ in range(PROMPTS)]

    @torch.inference_mode()
    def plain():
        for batch in torch.tensor(tokenizer(prompts())["input_ids"], device=DEVICE).split(PLAIN_BATCH):
            logits = model(batch, logits_to_keep=1, use_cache=False).logits
        logits.sum().item()

    def contenders(scheme, engine):
        return {
            f"{scheme} scoring 14 labels": lambda: engine.score(prompts(), [CHOICES] * PROMPTS),
            f"{scheme} the same, 90% shared": lambda: engine.score(
                prompts(PROMPT_TOKENS * 9 // 10), [CHOICES] * PROMPTS
            ),
            f"{scheme} generating 8 tokens": lambda: engine.generate(prompts(), 8),
        }

    engines = {"hf:": {}}
    if importlib.util.find_spec("vllm") and DEVICE == "cuda":
        engines["vllm:"] = {"gpu_memory_utilization": 0.5, "engine_args": {"enforce_eager": True}}
    for scheme, settings in engines.items():
        engine = icl.load_model(
            f"{scheme}{folder / kind}", dtype=DTYPE, max_context=PROMPT_TOKENS + 24, **settings
        )
        every = {"plain batched forward pass": plain} | contenders(scheme, engine)
        _print_rates(
            f"{kind}, {PROMPTS} prompts of {PROMPT_TOKENS} tokens", PROMPTS * PROMPT_TOKENS, "tokens", every
        )
        engine.close()


def _training(folder):
    _saved("roberta", folder, "float32")
    path, task = folder / "roberta", icl.Task(classes=["w1", "w2"])
    rows, tokens, batch_rows = size((512, 120, 8), (16, 20, 8))
    tokenizer = AutoTokenizer.from_pretrained(path)

    def plain():
        model = AutoModelForSequenceClassification.from_pretrained(path).to(DEVICE).train()
        optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)
        ids = torch.tensor(tokenizer([random_text(tokens) for _ in range(rows)])["input_ids"], device=DEVICE)
        for batch in ids.split(batch_rows):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                loss = model(batch, labels=batch[:, 0] % 2).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()

    def ours(scheme):
        examples = [icl.Example(str(row), {"text": random_text(tokens)}) for row in range(rows)]
        labels = [icl.Demonstration(example, f"w{1 + row % 2}") for row, example in enumerate(examples)]
        learner = load_learner(f"{scheme}{path}", epochs=1, min_steps=0, batch_size=batch_rows)
        learner.fit(LabelledSet(task, None, labels)).predict(examples[:1])

    every = {"plain training loop": plain} | {
        name: lambda name=name: ours(name) for name in ("finetune:", "promptal:")
    }
    _print_rates(
        f"Training RoBERTa on {rows} texts, with loading; ours also saves", rows * tokens, "tokens", every
    )


def _neighbour_search():
    queries, targets = size((1000, 20_000), (50, 500))
    vectors = l2_normalize(np.random.default_rng(0).standard_normal((targets, 384), dtype=np.float32))
    our_search = best_search()

    def plain():
        on_device = torch.as_tensor(vectors, device=DEVICE)
        (on_device[:queries] @ on_device.T).topk(151).indices.cpu()

    every = {
        "plain product and top-k": plain,
        "icl-kit's search": lambda: our_search(vectors[:queries], vectors, 151),
    }
    _print_rates("Neighbours, in the blocks of a large pool's graph", queries * targets, "pairs", every)
