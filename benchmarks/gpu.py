"""Every GPU test and benchmark, on models with random weights, so that no network is needed.

Each rate stands beside that of plain PyTorch on the same work. `--tiny` runs it all at a toy size on any
machine, which checks the script and measures nothing. Other arguments name the parts to run.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}

import numpy as np
import torch
from random_models import SHAPES, TINY_SHAPES, random_text, save_model
from timing import median_seconds
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import icl
from icl.embedding.approximate import best_search
from icl.embedding.geometry import l2_normalize
from icl.learners.labelled_set import LabelledSet
from icl.learners.model_loading import load_learner

TINY = "--tiny" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = "bfloat16" if DEVICE == "cuda" else "float32"
PROMPTS, PROMPT_TOKENS, PLAIN_BATCH, REPEATS = (4, 200, 2, 1) if TINY else (64, 1000, 8, 3)
CHOICES = [f" w{number} w{number + 1}" for number in range(0, 28, 2)]


def print_rates(title, amount, unit, contenders):
    """The first contender is plain PyTorch. Each must wait for its result, which waits for the GPU."""
    seconds = median_seconds(contenders, REPEATS)
    plain = next(iter(seconds.values()))
    print(title)
    for name, value in seconds.items():
        print(f"  {name:36} {amount / value:14,.0f} {unit} a second {plain / value:7.0%}", flush=True)


def saved(kind, folder, dtype=DTYPE):
    return save_model(kind, (TINY_SHAPES if TINY else SHAPES)[kind], folder / kind, DEVICE, dtype)


def language_model(kind, folder):
    model, tokenizer = saved(kind, folder), AutoTokenizer.from_pretrained(folder / kind)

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
        print_rates(
            f"{kind}, {PROMPTS} prompts of {PROMPT_TOKENS} tokens", PROMPTS * PROMPT_TOKENS, "tokens", every
        )
        engine.close()


def training(folder):
    saved("roberta", folder, "float32")
    path, task = folder / "roberta", icl.Task(classes=["w1", "w2"])
    rows, tokens, batch_rows = (16, 20, 8) if TINY else (512, 120, 8)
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
    print_rates(
        f"Training RoBERTa on {rows} texts, with loading; ours also saves", rows * tokens, "tokens", every
    )


def neighbour_search(folder):
    queries, targets = (50, 500) if TINY else (1000, 20_000)
    vectors = l2_normalize(np.random.default_rng(0).standard_normal((targets, 384), dtype=np.float32))
    search = best_search()

    def plain():
        on_device = torch.as_tensor(vectors, device=DEVICE)
        (on_device[:queries] @ on_device.T).topk(151).indices.cpu()

    every = {
        "plain product and top-k": plain,
        "icl-kit's search": lambda: search(vectors[:queries], vectors, 151),
    }
    print_rates("Neighbours, in the blocks of a large pool's graph", queries * targets, "pairs", every)


def tests(folder):
    file = Path(__file__).parents[1] / "tests" / "test_gpu.py"
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "not slow", file], check=True)


PARTS = {
    "tests": tests,
    "opt": lambda folder: language_model("opt", folder),
    "gptj": lambda folder: language_model("gptj", folder),
    "training": training,
    "search": neighbour_search,
}


def main():
    if DEVICE == "cpu" and not TINY:
        sys.exit("This needs a CUDA GPU with 40 GB, and 20 GB of disk. --tiny runs anywhere.")
    warnings.simplefilter("ignore", icl.Notice)
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU")
    failed = []
    for name in [word for word in sys.argv[1:] if word != "--tiny"] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["ICL_CACHE"] = folder
            try:
                PARTS[name](Path(folder))
            except (icl.IclError, RuntimeError, subprocess.CalledProcessError) as error:
                # Time on a GPU is dear, so the other parts still run.
                print(f"{name} failed: {error}", flush=True)
                failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
