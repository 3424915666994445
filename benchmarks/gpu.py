"""Scoring 14 labels after 64 prompts of about 900 tokens on a GPU, with hf: and, if installed, vllm:."""

import importlib.util
import itertools
import sys

import torch
from timing import median_seconds, print_ratios
from transformers import AutoModelForCausalLM, AutoTokenizer

import icl
from icl.tasks.loading import load_task

NAME = "HuggingFaceTB/SmolLM2-135M"
CHOICES = [f" {label}" for label in load_task("dbpedia").labels]
_numbers = itertools.count()


def fresh_prompts():
    """New each time, so that no prefix cache knows them."""
    return [f"{next(_numbers)}. " + "The river runs past the old mill. " * 110 for _ in range(64)]


@torch.inference_mode()
def main():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype="bfloat16").cuda().eval()

    def prefill():
        for ids in tokenizer(fresh_prompts())["input_ids"]:
            model(torch.tensor([ids], device="cuda"), logits_to_keep=1, use_cache=False)
        torch.cuda.synchronize()

    def scoring(spec, **settings):
        engine = icl.load_model(spec, dtype="bfloat16", max_context=1024, **settings)
        return lambda: engine.score(fresh_prompts(), [CHOICES] * 64)

    contenders = {"bare prefills": prefill, "hf:": scoring(f"hf:{NAME}")}
    if importlib.util.find_spec("vllm"):
        contenders["vllm:"] = scoring(f"vllm:{NAME}", gpu_memory_utilization=0.5)
    print(torch.cuda.get_device_name())
    print_ratios(median_seconds(contenders, 5), "bare prefills")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: this benchmark needs a GPU.")
        sys.exit()
    main()
