"""Scoring 14 labels after a 900-token prompt on GPT-2, against a bare prefill and lm-evaluation-harness."""

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from timing import median_seconds, print_ratios
from transformers import AutoModelForCausalLM, AutoTokenizer

import icl
from icl.demo import STUDY
from icl.engines.onednn import is_faster_with_onednn, use_onednn
from icl.tasks.loading import load_task

NAME = "openai-community/gpt2"


@torch.inference_mode()
def main():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    ids = tokenizer((STUDY.parent / "pool.csv").read_text()[:6000], verbose=False)["input_ids"][:899]
    prompt = tokenizer.decode(ids) + ":"
    # The class names, not their one-token words: choices of several tokens are the harder case.
    choices = [f" {label}" for label in load_task("dbpedia").classes]
    tokens = torch.tensor([tokenizer(prompt)["input_ids"]])
    stock = AutoModelForCausalLM.from_pretrained(NAME).eval()
    fused = AutoModelForCausalLM.from_pretrained(NAME, activation_function="gelu_pytorch_tanh").eval()
    if is_faster_with_onednn(fused):
        use_onednn(fused)
    engine = icl.load_model(f"hf:{NAME}", device="cpu", prefix_cache_gb=0)
    print(f"{tokens.shape[1]} prompt tokens, {len(tokenizer(''.join(choices))['input_ids'])} label tokens")

    baseline = "bare prefill, same kernels as ours"
    contenders = {
        baseline: lambda: fused(tokens, logits_to_keep=1, use_cache=False),
        "bare prefill, stock model": lambda: stock(tokens, logits_to_keep=1, use_cache=False),
        "icl": lambda: engine.score([prompt], [choices]),
    }
    seconds = median_seconds(contenders, 9)

    harness = HFLM(NAME, device="cpu", dtype="float32")
    requests = [Instance("loglikelihood", {}, (prompt, choice), i) for i, choice in enumerate(choices)]
    theirs = []
    seconds |= median_seconds(
        {"lm-evaluation-harness": lambda: theirs.append(harness.loglikelihood(requests, disable_tqdm=True))},
        1,
    )
    print_ratios(seconds, baseline)
    ours = engine.score([prompt], [choices])[0]
    gap = max(abs(score.logprob - other) for score, (other, _) in zip(ours, theirs[0], strict=True))
    print(f"  largest difference from the harness's scores: {gap:.1e}")


if __name__ == "__main__":
    main()
